"""How a kernel in C keeps the note of `caps`, at `capped`, while it works on the input at `i`."""

from collections.abc import Iterable

from longtail.simt import caps, tree, walks
from longtail.simt.emitting.c_expressions import ExpressionWriter
from longtail.simt.tree import Routine

USAGE = f"""\
// Set *capped to INT64_MAX first. If it changes, an input reached a loop's cap and `out` is
// unfinished: *capped >> {caps.BITS} is the first such position, and the bits below are the
// number that the loop notes above, beside its line.
"""


def is_wanted(routine: Routine) -> str:
    """No work starts after a noted position. The read is a plain one: if stale, it costs time."""
    return "i < size" + f" && i <= (*capped >> {caps.BITS})" * bool(walks.caps(routine))


def is_unwanted(routine: Routine) -> str:
    return "i >= size" + f" || i > (*capped >> {caps.BITS})" * bool(walks.caps(routine))


def can_fail(routine: Routine) -> bool:
    """Whether it can reach a cap itself, and not only in a stage that it hands over to."""
    own = list(walks.statements(routine.body))
    return calls_capped(own) or any(isinstance(each, tree.While | tree.Fail) for each in own)


def calls_capped(statements: Iterable[tree.Statement]) -> bool:
    """A handover's own call, which comes first, does not count."""
    called = (walks.callees(each)[isinstance(each, tree.Handover) :] for each in statements)
    return any(walks.caps(*routines) for routines in called)


def noting(writer: ExpressionWriter) -> str:
    """For an input that has reached the cap of the loop whose number is in `loop`."""
    return writer.intrinsic("least", "capped", f"(i << {caps.BITS}) + loop") + ";"
