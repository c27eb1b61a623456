"""What a SlotTable tells the layers that keep a vector for each of its rows."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

import numpy as np

from longtail.hashing.snapshot import NO_IDS


class Handover(NamedTuple):
    """Rows whose ids have left them. The id that had `sources[i]` now has `targets[i]`."""

    rows: np.ndarray
    sources: np.ndarray = NO_IDS
    targets: np.ndarray = NO_IDS
    # None unless it is a load: see `SlotTable._replace_with`.
    loaded: Collection[Any] | None = None
    is_removal: bool = False  # The rows stay free.


class Observer(Protocol):
    """A layer on a SlotTable. The table holds its lock while it calls these methods.

    Layers may share a weight, so `done` collects the `id` of each one that is already handled.
    """

    @property
    def fields(self) -> tuple[str | int, ...] | None: ...

    def _check_handover(self, is_removal: bool) -> None:
        """Raise if a removal, or an eviction, cannot be applied now. Nothing has changed yet."""

    def _on_handover(self, handover: Handover, done: set[int], /) -> None: ...

    def _plan_growth(self, capacity: int, done: set[int], /) -> Callable[[], None]:
        """Check and allocate. The function returned makes the change, and cannot fail."""
