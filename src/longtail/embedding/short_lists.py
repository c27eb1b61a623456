"""A request's columns of text and None, as the plain integers that a lookup reads quickest.

Reading a short column of text costs as much as a long one, so all of them are read as one.
"""

from itertools import accumulate
from types import NoneType

import numpy as np

from longtail.embedding.columns import Feed
from longtail.hashing import as_ids
from longtail.runtime.arrays import INT64

_MOST_IDS = 256  # Below a hub's size, so that leaving an id out moves no rounding.
_KINDS = {int, str, NoneType}


def as_integers(feeds: dict[str, Feed], names: list[str]) -> None:
    """Convert the lists of ids in the named feeds, in place, wherever the result is the same."""
    items: list[int | str] = []
    spans = []
    for name in names:
        lookup, weight, ids, bounds, weights, _ = feeds[name]
        addressing = lookup.addressing
        # Only these take a text for its id. Without a weight, the layer itself will be called.
        takes_ids = addressing.has_table or addressing.hasher.recipe == "fmix64"
        if weight is None or not takes_ids or len(ids) > _MOST_IDS:
            continue
        if not _KINDS.issuperset(map(type, ids)):
            continue
        if None in ids:
            is_present = [id is not None for id in ids]
            ids = [id for id in ids if id is not None]
            weights = None if weights is None else weights[is_present]
            ends = np.fromiter(accumulate(is_present, initial=0), INT64, len(is_present) + 1)
            bounds = ends if bounds is None else ends[bounds]
        spans.append((name, len(items), len(items) + len(ids), bounds, weights))
        items += ids
    if not spans:
        return
    try:
        found = as_ids(items)
    except ValueError:
        return  # The lookup refuses the id, and names its column.
    for name, start, stop, bounds, weights in spans:
        feed, values = feeds[name], found[start:stop]
        if bounds is not None and len(bounds) == 2 and weights is None:  # No bounds to check.
            values, bounds = values[None], None
        feeds[name] = Feed(feed.lookup, feed.weight, values, bounds, weights, feed.inserts)
