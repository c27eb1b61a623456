"""What a SlotTable asks of those who keep values for its rows."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

import numpy as np

from longtail.hashing.table_state import NO_IDS


class Handover(NamedTuple):
    """Rows whose ids have left them. The id that had `sources[i]` now has `targets[i]`."""

    rows: np.ndarray
    sources: np.ndarray = NO_IDS
    targets: np.ndarray = NO_IDS
    loaded: Collection[Any] | None = None  # See `SlotTable._take_over`. None unless it is a load.
    is_removal: bool = False  # The rows stay free.


class Follower(Protocol):
    """Such as a layer. It is called under the table's lock.

    `done` is for the `id`s of arrays, which followers may share.
    """

    @property
    def fields(self) -> tuple[str | int, ...] | None: ...

    def _check_handover(self, is_removal: bool) -> None:
        """Raise if it could not follow a removal, or an eviction, now. Nothing has changed yet."""

    def _follow(self, handover: Handover, done: set[int], /) -> None: ...

    def _plan_growth(self, capacity: int, done: set[int], /) -> Callable[[], None]:
        """Check and allocate. What it gives makes the change, and cannot fail."""


def check_field(field: Any, followers: list[Follower]) -> None:
    """An id's key depends on its field, so a removal with the wrong one would find nobody."""
    if field is not None and (
        isinstance(field, bool) or not isinstance(field, str | int | np.integer)
    ):
        raise TypeError(f"field must be one field's name or number, not {field!r:.60}")
    names = list(dict.fromkeys(name for layer in followers for name in layer.fields or ()))
    if field is None and followers and all(layer.fields for layer in followers):
        raise ValueError(
            f"the SlotTable's layers keep the fields {names!r:.200} apart, so say whose ids these "
            f"are, as in table.remove(ids, field={names[0]!r})"
        )
    if field is not None and followers and str(field) not in map(str, names):
        advice = f"use one of {names!r:.200}" if names else "they have no fields, so omit it"
        raise ValueError(f"field is {field!r}, which the SlotTable's layers lack; {advice}")
