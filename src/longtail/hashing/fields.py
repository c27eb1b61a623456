"""A SlotTable has one space of keys. Each field's ids move to a random place in it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from longtail.hashing.ids import as_ids
from longtail.hashing.observers import Observer


def field_masks(names: Iterable[str | int]) -> np.ndarray:
    """An id's key is the id XOR its field's mask."""
    return np.asarray(as_ids([f"field:{name}" for name in names]))


def check_field(field: Any, observers: list[Observer]) -> None:
    """An id's key depends on its field, so a removal with the wrong one would find nobody."""
    if field is not None and (
        isinstance(field, bool) or not isinstance(field, (str, int, np.integer))
    ):
        raise TypeError(f"field must be one field's name or number, not {field!r:.60}")
    names = list(dict.fromkeys(name for layer in observers for name in layer.fields or ()))
    if field is None and observers and all(layer.fields for layer in observers):
        raise ValueError(
            f"the SlotTable's layers keep the fields {names!r:.200} apart, so say whose ids these "
            f"are, as in table.remove(ids, field={names[0]!r})"
        )
    if field is not None and observers and str(field) not in map(str, names):
        advice = f"use one of {names!r:.200}" if names else "they have no fields, so omit it"
        raise ValueError(f"field is {field!r}, which the SlotTable's layers lack; {advice}")
