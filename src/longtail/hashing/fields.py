"""A SlotTable has one space of keys. Each field's ids move to a random place in it."""

from collections.abc import Iterable

import numpy as np

from longtail.hashing.ids import as_ids


def field_masks(names: Iterable[str | int]) -> np.ndarray:
    """An id's key is the id XOR its field's mask."""
    return np.asarray(as_ids([f"field:{name}" for name in names]))
