"""The items go by in slabs that fit the cache, and each slab meets every query."""

import numpy as np

from longtail.backends.cpu.search.heaps import best_first, empty_heaps
from longtail.backends.cpu.search.rounding import PANEL, room_for_items, round_items, round_queries
from longtail.backends.cpu.search.scores import plan_scoring, score_all, unit_rows
from longtail.backends.cpu.search.screen import screen
from longtail.runtime import host
from longtail.runtime.arrays import empty
from longtail.runtime.backend import Search
from longtail.runtime.threads import get_num_threads

_SLAB_BYTES = 4 * host.L2_BYTES  # Of float32 rows, so that their bytes fit the L2 cache.
_FEWEST_SCREENED = 6  # For fewer queries, rounding the items costs more than it saves.
_WIDEST_SCREENED = 1 << 20  # Beyond it, float32 cannot bound its own rounding.


def top_k(search: Search, k: int) -> tuple[np.ndarray, np.ndarray] | None:
    queries, items, is_cosine, _ = search
    count, width = items.shape
    screens = len(queries) >= _FEWEST_SCREENED and 0 < width <= _WIDEST_SCREENED
    # A part has heaps of its own, which pays only if it sees many more than k items.
    parts = max(min(get_num_threads(), count // (8 * k)), 1)
    if screens:  # Where there are enough panels of queries, the workers share those.
        parts = min(parts, max(get_num_threads() // -(-len(queries) // PANEL), 1))
    slab = parts * max(_SLAB_BYTES // (4 * width + 1), 96) if screens or is_cosine else count
    slab = min(slab, count)
    if is_cosine:
        queries = unit_rows(queries, empty(queries.shape, queries.dtype))
        units = empty((slab, width), queries.dtype)
    if screens:
        rounded_queries, rounded_rows = round_queries(queries), room_for_items(slab, width)
    else:
        parts = plan_scoring(queries, slab, parts).workers
    heaps = empty_heaps(search, k, parts)
    for first in range(0, count, slab):
        rows = items[first : first + slab]
        rows = unit_rows(rows, units[: len(rows)]) if is_cosine else rows
        if screens:
            round_items(rows, rounded_rows)
            screen(queries, rounded_queries, rows, rounded_rows, first, heaps)
        else:
            score_all(queries, rows, first, heaps)
        if heaps.failed[0]:
            return None
    return best_first(heaps)
