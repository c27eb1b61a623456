"""`NAME_kernel`, which applies an emitted function to arrays."""

from longtail.simt import caps, tree
from longtail.simt.c_expressions import ExpressionWriter
from longtail.simt.c_text import INDENT, Names, definition
from longtail.simt.tree import Routine

_NOTE = f"""\
// Set *capped to INT64_MAX first. If it changes, an input reached a loop's cap and `out` is
// unfinished: *capped >> {caps.BITS} is the first such position, and the bits below are the
// number that the loop notes above, beside its line.
"""


def kernel(writer: ExpressionWriter, routine: Routine) -> str:
    has_caps = bool(tree.caps(routine))
    names = Names(taken=("out", "size", "i", "first", "step", *("capped", "loop") * has_caps))
    inputs = [(writer.type(p.type), names(p, p.name)) for p in routine.parameters]
    parameters = [f"const {type}* {name}" for type, name in inputs]
    parameters += [f"{writer.type(routine.type)}* out", "int64_t size"]
    parameters += ["int64_t* capped"] * has_caps
    body = [f"for (int64_t i = 0; {is_wanted(routine, 'i')}; ++i) {{"]
    if writer.target.kernel:
        body = [
            "const int64_t first = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;",
            "const int64_t step = (int64_t)gridDim.x * blockDim.x;",
            f"for (int64_t i = first; {is_wanted(routine, 'i')}; i += step) {{",
        ]
    turn = application(writer, routine, [f"{name}[i]" for _, name in inputs])
    body += [*(INDENT + line for line in turn), "}"]
    head = f"{writer.target.kernel} void {writer.name(routine).removeprefix('lt_')}_kernel"
    return _NOTE * has_caps + definition(head.lstrip(), parameters, body)


def is_wanted(routine: Routine, position: str) -> str:
    """No work starts after a noted position. The read is a plain one: if stale, it costs time."""
    precedes_note = f" && {position} <= (*capped >> {caps.BITS})"
    return f"{position} < size" + precedes_note * bool(tree.caps(routine))


def application(
    writer: ExpressionWriter, routine: Routine, arguments: list[str], narrow: str = ""
) -> list[str]:
    """Sets `out[i]`, through the function `narrow` if there is one."""
    has_caps = bool(tree.caps(routine))
    result = f"{writer.name(routine)}({', '.join([*arguments, *['&loop'] * has_caps])})"
    line = f"out[i] = {narrow}({result});" if narrow else f"out[i] = {result};"
    return ["int32_t loop = 0;", line, noting(writer)] if has_caps else [line]


def noting(writer: ExpressionWriter) -> str:
    return f"if (loop) {writer.intrinsic('least', 'capped', f'(i << {caps.BITS}) + loop')};"
