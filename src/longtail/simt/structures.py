"""The ways to lay out a routine's branches and loops. All give the same bits and cap errors."""

from longtail.simt.tree import Routine

NAMES = ("early return", "predication", "warp test", "grouping")


def restructured(routine: Routine, name: str) -> Routine:
    """The routine itself, if that structure would change nothing."""
    return routine
