"""The ways to lay out a routine's branches and loops. All give the same bits and cap errors."""

from collections.abc import Callable

from longtail.simt.restructuring import predication, stages, votes
from longtail.simt.tree import Routine

_PASSES: dict[str, Callable[[Routine], Routine]] = {
    "early return": lambda routine: routine,
    "predication": predication.predicated,
    "warp test": votes.voted,
    "grouping": stages.grouped,
}
NAMES = tuple(_PASSES)
AS_WRITTEN = NAMES[0]


def restructured(routine: Routine, name: str) -> Routine:
    """The routine itself, if that structure would change nothing."""
    return _PASSES[name](routine)
