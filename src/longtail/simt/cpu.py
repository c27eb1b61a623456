"""The CPU kernel round a routine: it loads a warp from each array, runs it, and stores it."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from longtail.runtime import arguments, arrays, entry, halves, host, tiling
from longtail.simt import caps, lanes, tree, vectors
from longtail.simt.tree import BOOL, F32, I32, U16, WARP, Routine, Statement, Type
from longtail.simt.vectors import Builder

CYCLE_COUNTER = (
    "CNTVCT_EL0, Arm's virtual counter" if host.IS_ARM else "RDTSC, the x86 time-stamp counter"
) + ", which ticks at a fixed rate"

_WORD, _BYTE, _POINTER = ir.IntType(64), ir.IntType(8), ir.PointerType()
_ENTRY = ir.FunctionType(ir.VoidType(), [_POINTER, _WORD, _WORD, _WORD])
_BYTES_AHEAD = 2048
_OPERATION_NS = 0.01  # a rough cost for one lane, to decide whether threads are worth waking
_USUAL_ITERATIONS = 16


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
        types = [routine.type, *(parameter.type for parameter in routine.parameters)]
        in_memory = [stored if stored is not None and type == F32 else type for type in types]
        self.result_type = in_memory[0]
        self._item_bytes = sum(type.itemsize for type in in_memory)
        self._item_ns = 0.1 + _OPERATION_NS * sum(
            tree.operations(statement)
            for called in tree.routines(routine)
            for statement in tree.statements(called.body)
        )
        self._has_caps = bool(tree.caps(routine))
        if (
            self._has_caps
        ):  # Nothing says how long its loops run: so threads early, and small tiles.
            self._item_ns *= _USUAL_ITERATIONS
            self._item_bytes *= _USUAL_ITERATIONS
        module = ir.Module()
        warps = _define_warps(module, lanes.define(module, routine, rows), types, in_memory, rows)
        _define_entry(module, warps, in_memory, self._has_caps)
        self.ir = str(module)
        self._entry = entry.load_ir(self.ir)

    def run(self, inputs: Sequence[np.ndarray], out: np.ndarray) -> int | None:
        """Each input is contiguous, and has `out`'s size or one element."""
        work: Any = out.size
        if work * self._item_ns > tiling.MIN_WORKER_NS:  # Branches make tiles uneven: so a queue.
            costs: Any = {"item_ns": self._item_ns, "item_bytes": self._item_bytes}
            work = tiling.plan(out.size, **costs, queued=True, align=WARP)
        return self._launch(work, inputs, out, None)

    def count(
        self, inputs: Sequence[np.ndarray], out: np.ndarray, counts: np.ndarray
    ) -> int | None:
        return self._launch(out.size, inputs, out, counts)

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


def _arguments(inputs: Sequence[np.ndarray], out: np.ndarray, *notes: Any) -> tuple[Any, ...]:
    """The counts and the cap's note, then an address and a stride in bytes for each array."""
    words: tuple[Any, ...] = *notes, out, out.itemsize
    for values in inputs:
        repeated = values.size != out.size
        words += (values.ravel().repeat(WARP), 0) if repeated else (values, values.itemsize)
    return words


def _function(module: Any, signature: Any, name: str) -> tuple[Builder, Any]:
    function = ir.Function(module, signature, name)
    return Builder(function.append_basic_block()), function.args


def _read_words(b: Builder, words: Any, types: Sequence[Any]) -> list[Any]:
    cells = [b.gep(words, [_WORD(k)], source_etype=_WORD) for k in range(len(types))]
    return [b.load(cell, typ=type) for cell, type in zip(cells, types, strict=True)]


def _advance(b: Builder, pointer: Any, items: Any, stride: Any) -> Any:
    return b.gep(pointer, [b.mul(items, stride)], source_etype=_BYTE)


def _memory_type(stored: Type) -> Any:
    if stored == BOOL:
        return ir.VectorType(_BYTE, WARP)
    return vectors.vector(U16 if stored in arrays.HALF_TYPES else stored)


def _prefetch_warp(b: Builder, pointer: Any, stored: Type) -> None:
    read_into_l1 = [ir.IntType(32)(value) for value in (0, 3, 1)]
    for offset in range(0, WARP * stored.itemsize, host.LINE_BYTES):
        line = _advance(b, pointer, _WORD(_BYTES_AHEAD + offset), _WORD(1))
        b.intrinsic("llvm.prefetch.p0", ir.VoidType(), line, *read_into_l1)


def _define_warps(
    module: Any, routine: Any, types: list[Type], in_memory: list[Type], rows: Any
) -> Any:
    """`warps(size, counts, pointer, stride, ...)`, which may touch a whole last warp.

    It stops where a lane reaches a loop's cap, and returns that note or `caps.NONE`.
    """
    signature = ir.FunctionType(_WORD, [_WORD, _POINTER, *[_POINTER, _WORD] * len(types)])
    b, (size, counts, *operands) = _function(module, signature, "warps")
    b.function.linkage = "internal"
    b.function.attributes.add("noinline")  # one copy of the routine serves the tail too
    capped = b.alloca(_WORD)
    capped.type = _POINTER
    b.store(_WORD(caps.NONE), capped)
    with b.counting(size, WARP) as first:
        pairs = zip(operands[::2], operands[1::2], strict=True)
        target, *sources = (_advance(b, pointer, first, stride) for pointer, stride in pairs)
        if host.IS_INTEL_AVX512:  # Its own prefetcher falls behind, which costs an eighth.
            for pointer, stored in zip([target, *sources], in_memory, strict=True):
                _prefetch_warp(b, pointer, stored)
        loaded = []
        for source, type, stored in zip(sources, types[1:], in_memory[1:], strict=True):
            value = b.load(source, typ=_memory_type(stored), align=1)
            if type == BOOL:
                value = b.icmp_unsigned("!=", value, value.type(None))
            loaded.append(value if type == stored else halves.widen(b, value, stored))
        # The spare lanes of a last warp copy its first lane, so only counting needs to mask them.
        mask = vectors.constant(BOOL, True)
        if rows:
            left = b.intrinsic("llvm.smin.i64", _WORD, b.sub(size, first), _WORD(WARP))
            lane = vectors.vector(I32)([*range(WARP)])
            mask = b.icmp_signed("<", lane, b.spread(b.trunc(left, ir.IntType(32))))
        result = b.call(routine, [mask, counts, capped, *loaded])
        with b.if_then(_is_noted(b, note := b.load(capped, typ=_WORD)), likely=False):
            b.ret(_shifted(b, note, first))
        if types[0] == BOOL:
            result = b.zext(result, _memory_type(BOOL))
        elif types[0] != in_memory[0]:
            result = halves.narrow(b, result, in_memory[0])
        b.store(result, target, align=1)
    b.ret(_WORD(caps.NONE))
    return b.function


def _is_noted(b: Builder, note: Any) -> Any:
    return b.icmp_signed("!=", note, _WORD(caps.NONE))


def _shifted(b: Builder, note: Any, items: Any) -> Any:
    return b.add(note, b.shl(items, _WORD(caps.BITS)))


def _define_entry(module: Any, warps: Any, in_memory: list[Type], has_caps: bool) -> None:
    b, (words, start, stop, _) = _function(module, _ENTRY, "entry")
    buffers = [b.alloca(_memory_type(stored)) for stored in in_memory]
    for buffer in buffers:
        buffer.type = _POINTER  # llvmlite's is typed, and would not pass for a plain pointer
    types = [_POINTER, _POINTER, *[_POINTER, _WORD] * len(in_memory)]
    counts, capped, *operands = _read_words(b, words, types)
    pointers, strides = operands[::2], operands[1::2]

    def launch(first: Any, size: Any, addresses: list[Any]) -> None:
        if has_caps:  # Earlier tiles still run, so the note is the same for any number of threads.
            noted = b.load_atomic(capped, "monotonic", 8, typ=_WORD)
            with b.if_then(b.icmp_signed("<", noted, _shifted(b, _WORD(0), first))):
                b.ret_void()
        pairs = zip(addresses, strides, strict=True)
        note = b.call(warps, [size, counts, *(word for pair in pairs for word in pair)])
        if has_caps:
            with b.if_then(_is_noted(b, note)):
                b.atomic_rmw("min", capped, _shifted(b, note, first), "monotonic")

    def at(item: Any) -> list[Any]:
        return [_advance(b, p, item, stride) for p, stride in zip(pointers, strides, strict=True)]

    def copy(target: Any, source: Any, stored: Type) -> None:
        size, volatile = b.mul(tail, _WORD(stored.itemsize)), ir.IntType(1)(0)
        b.intrinsic("llvm.memcpy.p0.p0.i64", ir.VoidType(), target, source, size, volatile)

    tail = b.urem(b.sub(stop, start), _WORD(WARP))
    boundary = b.sub(stop, tail)
    launch(start, b.sub(boundary, start), at(start))
    with b.if_then(b.icmp_unsigned("!=", tail, _WORD(0))):
        target, *sources = at(boundary)
        for buffer, source, stored in zip(buffers[1:], sources, in_memory[1:], strict=True):
            b.store(b.spread(b.load(source, typ=_memory_type(stored).element)), buffer)
            copy(buffer, source, stored)
        launch(boundary, tail, buffers)
        copy(target, buffers[0], in_memory[0])
    b.ret_void()


@functools.cache
def _stopwatch() -> int:
    """Takes (entry, its words, size, room for the ticks) and launches it `stop` times."""
    module = ir.Module()
    b, (block, _, launches, _) = _function(module, _ENTRY, "entry")
    types = [_ENTRY.as_pointer(), _POINTER, _WORD, _POINTER]
    code, words, size, room = _read_words(b, block, types)
    began = b.intrinsic("llvm.readcyclecounter", _WORD)
    with b.counting(launches, 1):
        b.call(code, [words, _WORD(0), size, _WORD(0)])
    ticks = b.sub(b.intrinsic("llvm.readcyclecounter", _WORD), began)
    b.store(ticks, room)
    b.ret_void()
    return entry.load_ir(str(module))
