"""How a routine's stages call on each other in C: through a struct that says what comes next.

A stage returns the lane's result, unless it sets `next->stage` to another stage's number and
leaves that stage's arguments beside it. Whoever called it then runs that stage, now or later.
"""

from collections import Counter
from collections.abc import Sequence

from longtail.simt import walks
from longtail.simt.emitting.c_expressions import ExpressionWriter
from longtail.simt.emitting.c_text import INDENT, indented
from longtail.simt.tree import Routine, Type


def fields(stage: Routine) -> dict[str, Type]:
    """Where its arguments wait. A lane is in one stage at a time, so stages share these."""
    seen: Counter[Type] = Counter()
    found = {}
    for parameter in stage.parameters:
        found[f"{parameter.type}_{seen[parameter.type]}"] = parameter.type
        seen[parameter.type] += 1
    return found


class Stages:
    def __init__(self, writer: ExpressionWriter, root: Routine) -> None:
        self._writer, self.root = writer, root
        self.later = walks.stages(root)[1:]
        self.numbers = {stage: number for number, stage in enumerate(self.later, 1)}
        self.fields = {name: type for stage in self.later for name, type in fields(stage).items()}
        self.struct = writer.name(root, "_next")

    def name(self, stage: Routine) -> str:
        return self._writer.name(stage, "_start" * (stage is self.root))

    def declaration(self) -> str:
        members = [f"{self._writer.type(type)} {name};" for name, type in self.fields.items()]
        lines = ["typedef struct {", *indented(["int32_t stage;", *members]), f"}} {self.struct};"]
        comment = "// The stage that an input needs next, or 0 for none, and its arguments."
        return "\n".join([comment, *lines, ""])

    def handover(self, next: str, stage: Routine, arguments: Sequence[str]) -> list[str]:
        pairs = zip(fields(stage), arguments, strict=True)
        return [
            f"{next}->stage = {self.numbers[stage]};  // {self.name(stage)}",
            *(f"{next}->{field} = {argument};" for field, argument in pairs),
        ]

    def call(self, stage: Routine, arguments: Sequence[str], next: str, note: str) -> str:
        extra = [f"&{next}"] * bool(walks.successors(stage))
        extra += [note] * walks.can_reach_cap(stage.body)
        return f"{self.name(stage)}({', '.join([*arguments, *extra])})"

    def in_turn(self, arguments: Sequence[str], next: str, result: str, note: str) -> list[str]:
        """The body of the root as a function of one input."""
        first = self.call(self.root, arguments, next, note)
        lines = [
            f"{self.struct} {next} = {{0}};",
            f"{self._writer.type(self.root.type)} {result} = {first};",
        ]
        is_sound = f" && !*{note}" * bool(walks.caps(self.root))
        for stage, number in self.numbers.items():
            call = self.call(stage, [f"{next}.{field}" for field in fields(stage)], next, note)
            keyword = "while" if stage in walks.successors(stage) else "if"
            test = f"{keyword} ({next}.stage == {number}{is_sound}) {{"
            lines += [test, f"{INDENT}{result} = {call};", "}"]
        return [*lines, f"return {result};"]
