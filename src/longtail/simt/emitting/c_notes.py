"""How a kernel in C keeps the note of `caps`, at `capped`, while it works on the input at `i`."""

from longtail.simt import caps, walks
from longtail.simt.emitting.c_expressions import ExpressionWriter
from longtail.simt.tree import Routine

USAGE = f"""\
// Set *capped to INT64_MAX first. If it changes, an input reached a loop's cap and `out` is
// unfinished: *capped >> {caps.BITS} is the first such position, and the bits below are the
// number that the loop notes above, beside its line.
"""


def loop_condition(routine: Routine) -> str:
    """No work starts after a noted position. The read is a plain one: if stale, it costs time."""
    return "i < size" + f" && i <= (*capped >> {caps.BITS})" * bool(walks.caps(routine))


def skip_condition(routine: Routine) -> str:
    return "i >= size" + f" || i > (*capped >> {caps.BITS})" * bool(walks.caps(routine))


def write_note(writer: ExpressionWriter) -> str:
    """For an input that has reached the cap of the loop whose number is in `loop`."""
    return writer.intrinsic("least", "capped", f"(i << {caps.BITS}) + loop") + ";"
