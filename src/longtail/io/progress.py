"""How long work tells its caller how far it has come."""

from collections.abc import Callable

# (stage, work done, all the work or None where that is unknown)
Report = Callable[[str, float, float | None], None]


def silent(stage: str, done: float, total: float | None) -> None:
    """The default `Report`. Its name is in `read_graph`'s released signature."""
