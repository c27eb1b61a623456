"""A request's ids as Python holds them: a list of rows, or a dict of columns.

Reading a short column costs as much as a long one, so all the fields are read as one.
"""

from itertools import chain
from typing import Any

import numpy as np

from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Hashing
from longtail.runtime.dispatch import host

_LISTS, _TEXT, _TEXT_WITH_GAPS = {list, tuple}, set[type]([str]), {str, type(None)}


def read_request(ids: Any, fields: Any, hashing: Hashing | None) -> tuple[np.ndarray | None, bool]:
    """[rows, fields] from all integers, or all text and None; and whether they are slots by now.

    Anything else gives None, for the general reader to take or refuse.
    """
    if fields is None or hashing is None or (kind := type(ids)) not in (list, dict):
        return None, False
    lists = ids if kind is list else list(map(ids.get, fields))
    if not _LISTS.issuperset(map(type, lists)) or len(lengths := set(map(len, lists))) != 1:
        return None, False
    if kind is list and len(fields) not in lengths:
        return None, False
    rows = lists if kind is list else list(zip(*lists, strict=True))
    items = rows[0] if len(rows) == 1 else list(chain.from_iterable(rows))
    kinds, shape, missing = set(map(type, items)), (len(rows), len(fields)), None
    if kinds == _TEXT_WITH_GAPS:
        missing = [i for i, item in enumerate(items) if item is None]
        items, kinds = [item or "" for item in items], _TEXT
    try:
        if kinds != _TEXT:
            return np.array(rows, INT64) if kinds == {int} else None, False
        text = "\0".join(items).encode()
    except (OverflowError, UnicodeEncodeError):
        return None, False
    if text.count(0) != len(items) - 1:
        return None, False
    slots = host().hash_words(hashing, text, shape)
    if missing:
        slots.flat[missing] = -1
    return slots, True
