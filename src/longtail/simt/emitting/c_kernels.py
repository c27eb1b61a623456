"""`NAME_kernel`, which applies an emitted function to arrays."""

import re

from longtail.simt import walks
from longtail.simt.emitting import c_notes
from longtail.simt.emitting.c_expressions import ExpressionWriter
from longtail.simt.emitting.c_grouping import Grouping
from longtail.simt.emitting.c_text import Names, definition, indented
from longtail.simt.tree import Routine


def kernel(writer: ExpressionWriter, routine: Routine) -> str:
    has_caps = bool(walks.caps(routine))
    is_grouped = writer.target.kernel and walks.successors(routine)
    grouping = Grouping(writer, routine) if is_grouped else None
    taken = ["out", "size", "i", "first", "step", *["capped", "loop"] * has_caps]
    names = Names(taken=[*taken, *(grouping.names if grouping else ())])
    inputs = [(writer.type(p.type), names(p, p.name)) for p in routine.parameters]
    parameters = [f"const {type}* {name}" for type, name in inputs]
    parameters += [f"{writer.type(routine.type)}* out", "int64_t size"]
    parameters += ["int64_t* capped"] * has_caps
    reads = [f"{name}[i]" for _, name in inputs]
    body = grouping.body(reads) if grouping else _one_by_one(writer, routine, reads)
    name = re.sub(r"^lt_(?!\d)", "", writer.name(routine))
    head = f"{writer.target.kernel} void {name}_kernel"
    return c_notes.USAGE * has_caps + definition(head.lstrip(), parameters, body)


def application(
    writer: ExpressionWriter, routine: Routine, arguments: list[str], narrow: str = ""
) -> list[str]:
    """Sets `out[i]`, through the function `narrow` if there is one."""
    has_caps = bool(walks.caps(routine))
    result = f"{writer.name(routine)}({', '.join([*arguments, *['&loop'] * has_caps])})"
    line = f"out[i] = {narrow}({result});" if narrow else f"out[i] = {result};"
    if not has_caps:
        return [line]
    return ["int32_t loop = 0;", line, f"if (loop) {c_notes.write_note(writer)}"]


def _one_by_one(writer: ExpressionWriter, routine: Routine, reads: list[str]) -> list[str]:
    head = [f"for (int64_t i = 0; {c_notes.loop_condition(routine)}; ++i) {{"]
    if writer.target.kernel:
        head = [
            "const int64_t first = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;",
            "const int64_t step = (int64_t)gridDim.x * blockDim.x;",
            f"for (int64_t i = first; {c_notes.loop_condition(routine)}; i += step) {{",
        ]
    return [*head, *indented(application(writer, routine, reads)), "}"]
