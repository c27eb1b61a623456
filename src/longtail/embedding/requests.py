"""A request's ids as Python holds them: a list of rows, or a dict of columns.

Reading a short column costs as much as a long one, so all the fields are read as one.
"""

from itertools import chain
from typing import Any

import numpy as np

from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Hashing
from longtail.runtime.dispatch import host

_LISTS = {list, tuple}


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
    missing = None
    try:
        if items and type(items[0]) is int:
            return np.array(rows, INT64) if set(map(type, items)) == {int} else None, False
        try:
            text = "\0".join(items).encode()  # Which checks their types too.
        except TypeError:
            missing = [i for i, item in enumerate(items) if item is None]
            text = "\0".join(["" if item is None else item for item in items]).encode()
    except (OverflowError, TypeError, UnicodeEncodeError):
        return None, False
    if text.count(0) != len(items) - 1:
        return None, False
    slots = host().hash_strings(hashing, text, (len(rows), len(fields)))
    if missing:
        slots.flat[missing] = -1
    return slots, True
