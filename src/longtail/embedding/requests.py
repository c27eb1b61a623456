"""A request's ids as Python holds them: a list of rows, or a dict of columns.

Reading a short column costs as much as a long one, so all the fields are read as one.
"""

from itertools import chain
from typing import Any

import numpy as np

from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Hashing
from longtail.runtime.dispatch import host

_LISTS = frozenset((list, tuple))


def read_request(
    ids: Any, fields: tuple[str | int, ...], hashing: Hashing
) -> tuple[np.ndarray, Hashing | None] | None:
    """As `Addressing.read`, for all integers, or all text and None. Anything else gives None."""
    is_by_column = type(ids) is dict
    lists = list(map(ids.get, fields)) if is_by_column else ids
    if not _LISTS.issuperset(map(type, lists)) or len(lengths := set(map(len, lists))) != 1:
        return None
    if not is_by_column and lengths != {len(fields)}:
        return None
    items = list(chain.from_iterable(zip(*lists, strict=True) if is_by_column else lists))
    kinds, missing = set(map(type, items)), []
    if kinds == {str, type(None)}:
        missing = [i for i, item in enumerate(items) if item is None]
        items, kinds = [item or "" for item in items], {str}
    try:
        if kinds == {int}:
            return np.array(items, INT64).reshape(-1, len(fields)), hashing
        if kinds != {str} or (text := "\0".join(items).encode()).count(0) != len(items) - 1:
            return None
    except (OverflowError, UnicodeEncodeError):
        return None  # The general reader takes these, or words the error.
    slots = host().hash_words(hashing, text, len(items))
    if missing:
        slots[missing] = -1
    return slots.reshape(-1, len(fields)), None
