"""The body of a kernel in which a block's threads regroup their inputs between stages.

A block takes a tile of inputs. What an input hands over stays at its own place in shared memory,
and only the place joins the next stage's queue. Consecutive threads then take consecutive entries
of one queue, so a warp runs one stage. A queue's order depends on timing; the results do not.
"""

from collections.abc import Sequence

from longtail.simt import walks
from longtail.simt.emitting import c_notes
from longtail.simt.emitting.c_expressions import ExpressionWriter
from longtail.simt.emitting.c_stages import Stages, fields
from longtail.simt.emitting.c_text import indented
from longtail.simt.tree import WARP, Routine

_LARGEST_TILE = 1024
_SHARED_BYTES = 24 << 10  # With this much, eight blocks share an H100's multiprocessor.
_LOCALS = ("TILE", "queues", "lengths", "from", "to", "place", "j", "next", "result")
_PURPOSE = (
    "// A block takes a tile of inputs. Each waits for its next stage in that stage's queue, with",
    "// its arguments at its own place, so that a warp's threads run the same stage.",
)
_TAKING_TURNS = "// A loop's stage empties one queue into another, until no input is left in it."


class Grouping:
    def __init__(self, writer: ExpressionWriter, root: Routine) -> None:
        self._writer, self._stages = writer, Stages(writer, root)
        # A stage that hands over to itself fills one queue while it empties another.
        self._queues: dict[Routine, int] = {}
        self._count = 0
        for stage in self._stages.later:
            self._queues[stage] = self._count
            self._count += 1 + _repeats(stage)
        each = 2 * self._count + sum(type.itemsize for type in self._stages.fields.values())
        fit = _SHARED_BYTES // each
        self.tile = min(_LARGEST_TILE, fit - fit % WARP or max(fit, 1))
        self.names = (*_LOCALS, *self._stages.fields)

    def body(self, arguments: Sequence[str], narrow: str = "") -> list[str]:
        """For any one-dimensional launch. `arguments` read the inputs at `i`."""
        writer, root = self._writer, self._stages.root
        shared, barrier = writer.intrinsic("shared"), f"{writer.intrinsic('barrier')};"
        # Every barrier is reached by all threads: only `first` and `lengths` decide the way to it.
        tile = [
            f"for (int32_t j = threadIdx.x; j < {self._count}; j += blockDim.x) lengths[j] = 0;",
            barrier,
            "for (int32_t place = threadIdx.x; place < TILE; place += blockDim.x) {",
            *indented(self._run(root, arguments, narrow)),
            "}",
        ]
        filling = set(walks.successors(root))  # The queues added to since the last barrier.
        for stage, queue in self._queues.items():
            if _repeats(stage):
                turn = [
                    barrier,
                    "if (lengths[from] == 0) break;",
                    f"const int32_t to = {2 * queue + 1} - from;",
                    *self._empty(stage, "from", narrow),
                    barrier,
                    "if (threadIdx.x == 0) lengths[from] = 0;",
                ]
                head = f"for (int32_t from = {queue};; from = {2 * queue + 1} - from) {{"
                tile += [_TAKING_TURNS, head, *indented(turn), "}"]
                filling.clear()
                continue
            if stage in filling:
                tile.append(barrier)
                filling.clear()
            tile += self._empty(stage, str(queue), narrow)
            filling.update(walks.successors(stage))
        held = self._stages.fields.items()
        return [
            *_PURPOSE,
            f"constexpr int32_t TILE = {self.tile};",
            *(f"{shared} {writer.type(type)} {name}[TILE];" for name, type in held),
            f"{shared} uint16_t queues[{self._count} * TILE];",
            f"{shared} int32_t lengths[{self._count}];",
            "const int64_t step = (int64_t)gridDim.x * TILE;",
            "for (int64_t first = (int64_t)blockIdx.x * TILE; first < size; first += step) {",
            *indented([*tile, barrier]),
            "}",
        ]

    def _empty(self, stage: Routine, queue: str, narrow: str) -> list[str]:
        run = self._run(stage, [f"{field}[place]" for field in fields(stage)], narrow)
        return [
            f"for (int32_t j = threadIdx.x; j < lengths[{queue}]; j += blockDim.x) {{",
            *indented([f"const int32_t place = {_entry(queue, 'j')};", *run]),
            "}",
        ]

    def _run(self, stage: Routine, arguments: Sequence[str], narrow: str) -> list[str]:
        """One stage for the input at `place`, which then fails, joins a queue or is done."""
        writer, stages = self._writer, self._stages
        lines, outcomes = ["const int64_t i = first + place;"], []
        if stage is stages.root or _repeats(stage):
            lines.append(f"if ({c_notes.skip_condition(stages.root)}) continue;")
        if walks.can_reach_cap(stage.body):
            lines.append("int32_t loop = 0;")
            outcomes.append(("loop", [c_notes.write_note(writer)]))
        if walks.successors(stage):
            lines.append(f"{stages.struct} next = {{0}};")
        call = stages.call(stage, arguments, "next", "&loop")
        lines.append(f"const {writer.type(stage.type)} result = {call};")
        for successor in walks.successors(stage):
            queue = "to" if successor is stage else str(self._queues[successor])
            entry = _entry(queue, writer.intrinsic("add", f"&lengths[{queue}]", "1"))
            kept = [f"{field}[place] = next.{field};" for field in fields(successor)]
            test = f"next.stage == {stages.numbers[successor]}"
            outcomes.append((test, [*kept, f"{entry} = place;"]))
        done = f"out[i] = {narrow}(result);" if narrow else "out[i] = result;"
        for index, (test, then) in enumerate(outcomes):
            lines += [f"{'} else ' * (index > 0)}if ({test}) {{", *indented(then)]
        return [*lines, "} else {", *indented([done]), "}"] if outcomes else [*lines, done]


def _repeats(stage: Routine) -> bool:
    return stage in walks.successors(stage)


def _entry(queue: str, index: str) -> str:
    return f"queues[{queue} * TILE + {index}]"
