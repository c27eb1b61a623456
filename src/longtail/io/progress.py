"""How long work tells its caller how far it has come."""

from collections.abc import Callable

# (stage, work done, all the work or None where that is unknown)
Report = Callable[[str, float, float | None], None]


def no_progress(stage: str, done: float, total: float | None) -> None:
    """The default `Report`."""
