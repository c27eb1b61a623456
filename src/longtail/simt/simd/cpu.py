"""The CPU kernel around a routine: building it, and running it on the threads."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longtail.runtime import arguments, entry, host, tiling
from longtail.simt import caps, costs, walks
from longtail.simt.simd import lanes, queues, warps
from longtail.simt.simd.builder import POINTER, WORD, Module
from longtail.simt.tree import WARP, Routine, Statement, Type, types_in_memory

CYCLE_COUNTER = (
    "CNTVCT_EL0, Arm's virtual counter" if host.IS_ARM else "RDTSC, the x86 time-stamp counter"
) + ", which ticks at a fixed rate"

_OPERATION_NS = 0.01  # a rough cost for one lane, to decide whether threads are worth waking
_LONGEST_TILE_NS = 1e6  # by that estimate, so that threads share long loops, and Ctrl-C gets in
_LONGEST_UNTILED_NS = 5e8  # were every input to run a loop to its cap
_WIDEST = 2 * WARP
_LEAST_GROUPED = 8192  # inputs in a tile, since each ends with part warps


class Kernel:
    """A routine compiled for this processor.

    `stored` is a 16-bit float type in which the routine's float32 arguments and result lie in
    memory. `rows` makes a counting build, for one thread: see `lanes.define`.
    """

    def __init__(
        self,
        routine: Routine,
        stored: Type | None = None,
        rows: Mapping[Statement, int] | None = None,
    ) -> None:
        in_memory = types_in_memory(routine, stored)
        self.result_type = in_memory[0]
        self._has_caps, is_grouped = bool(walks.caps(routine)), bool(walks.successors(routine))
        module = Module(WARP if rows else _width(routine))
        align = _LEAST_GROUPED if is_grouped else module.width
        self._item_ns, self._tile, self._most_untiled = _tiling(routine, in_memory, align)
        functions = lanes.define(module, routine, rows)
        body = warps.Warps(module, routine, in_memory)
        if is_grouped:
            queues.Rounds(body, functions).write()
        else:
            body.run_in_order(functions, is_counting=bool(rows))
        warps.define_entry(module, body.builder.function, in_memory, self._has_caps)
        self.ir = str(module)
        self._entry = entry.load_ir(self.ir)

    def run(self, inputs: Sequence[np.ndarray], out: np.ndarray) -> int | None:
        """Each input is contiguous, and has `out`'s size or one element."""
        work: Any = out.size
        if work > self._most_untiled:
            # Tiles are uneven, but a thread that is done takes another's. One queue for all would
            # interleave their small tiles, which took up to 1.7 times as long.
            work = tiling.plan(work, item_ns=self._item_ns, align=self._tile)
        return self._launch(work, inputs, out, None)

    def count(
        self, inputs: Sequence[np.ndarray], out: np.ndarray, counts: np.ndarray
    ) -> int | None:
        return self._launch(tiling.Plan(out.size, self._tile, 1, True), inputs, out, counts)

    def _launch(
        self, work: Any, inputs: Sequence[np.ndarray], out: np.ndarray, counts: np.ndarray | None
    ) -> int | None:
        capped = np.array([caps.NONE]) if self._has_caps else None
        values = _arguments(inputs, out, counts, capped)
        entry.launch(self._entry, work, values, arguments.pack(values)[1])
        return None if capped is None or capped[0] == caps.NONE else int(capped[0])

    def time(
        self, inputs: Sequence[np.ndarray], out: np.ndarray, launches: int
    ) -> tuple[float, float]:
        """The mean counter ticks and seconds of a launch on this thread, with no Python between."""
        values, ticks = _arguments(inputs, out, None, np.array([caps.NONE])), np.zeros(1, np.uint64)
        words = np.frombuffer(arguments.pack(values)[1], np.uint8)
        stopwatch, block = _stopwatch(), arguments.pack((self._entry, words, out.size, ticks))[1]
        began = time.perf_counter()
        arguments.call(stopwatch, block, launches)
        seconds = time.perf_counter() - began
        return int(ticks[0]) / launches, seconds / launches


def _tiling(routine: Routine, in_memory: Sequence[Type], align: int) -> tuple[float, int, float]:
    """An input's rough time, the inputs in a tile, and the most that are run without tiles."""
    operations = sum(costs.cost(stage.body.statements) for stage in walks.stages(routine))
    cap = max((cap.iterations for cap in walks.caps(routine)), default=0)
    doubt = costs.USUAL_ITERATIONS if cap else 1  # Unknown loops: threads early, and small tiles.
    item_ns = 0.1 * doubt + _OPERATION_NS * operations
    cached = host.L2_BYTES // 8 // sum(type.itemsize for type in in_memory)
    # A long loop that can end early may well be short, and tiny tiles would then cost much.
    least = cached // costs.USUAL_ITERATIONS if walks.has_uneven_loop(routine) else 0
    tile = max(least, min(cached // doubt, int(_LONGEST_TILE_NS / item_ns)))
    untiled_ns = min(tiling.MIN_WORKER_NS, _LONGEST_UNTILED_NS * doubt / max(cap, 1))
    return item_ns, align * max(1, tile // align), untiled_ns / item_ns


def _width(routine: Routine) -> int:
    """A loop's turn waits for the last one's results, so it needs four vectors to fill a core."""
    return _WIDEST if host.VECTOR_BYTES == 64 and walks.has_uneven_loop(routine) else WARP


def _arguments(inputs: Sequence[np.ndarray], out: np.ndarray, *notes: Any) -> tuple[Any, ...]:
    """The counts and the cap's note, then an address and a stride in bytes for each array."""
    words: tuple[Any, ...] = *notes, out, out.itemsize
    for values in inputs:
        repeated = values.size != out.size
        words += (values.ravel().repeat(_WIDEST), 0) if repeated else (values, values.itemsize)
    return words


@functools.cache
def _stopwatch() -> int:
    """Takes (entry, its words, size, room for the ticks) and launches it `stop` times."""
    module = Module(WARP)
    b, (block, _, launches, _) = warps.start_function(module, warps.ENTRY, "entry")
    types = [warps.ENTRY.as_pointer(), POINTER, WORD, POINTER]
    code, words, size, room = warps.read_words(b, block, types)
    began = b.intrinsic("llvm.readcyclecounter", WORD)
    with b.counting(launches, 1):
        b.call(code, [words, WORD(0), size, WORD(0)])
    ticks = b.sub(b.intrinsic("llvm.readcyclecounter", WORD), began)
    b.store(ticks, room)
    b.ret_void()
    return entry.load_ir(str(module))
