"""Hashing, gathering and pooling. A task hashes its bags' ids and pools them while in cache."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from longtail.backends.cpu.build import index_type
from longtail.backends.cpu.hash_kernels import INTEGER_LANES
from longtail.backends.cpu.reduce import balance, edge_ns, prepare, reduce_segments
from longtail.backends.cpu.rows import (
    PIECE,
    Fold,
    Gather,
    edge_folder,
    identity,
    panel_prefetcher,
    rows_before,
)
from longtail.backends.cpu.shape import panel_start
from longtail.embedding.addressing import KEY_RUN, Ids
from longtail.embedding.bags import Bags
from longtail.embedding.checks import refuse_stray_slots
from longtail.hashing.reduction import slot_function
from longtail.runtime import host
from longtail.runtime.arrays import empty
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, widen_loop
from longtail.runtime.tiling import plan
from longtail.runtime.vector import full, store_row
from longtail.segments.structure import Segments

_NO_KEYS = np.zeros(KEY_RUN + 1, np.uint64)


class _Source(NamedTuple):
    """Where a kernel finds the slots. See `Ids`."""

    ids: Pointer
    keys: Pointer
    num_fields: int
    num_slots: uint64
    reciprocal: uint64 | None
    is_padded: bool
    padding: int
    strays: Pointer  # [1]: set if a ready slot is no row.


@helper
def _as_given(value: int, key: uint64, num_slots: uint64, reciprocal: uint64 | None) -> int64:
    return int64(value)


@functools.cache
def _slot_finder(recipe: str | None, four_bytes: bool) -> Callable[..., int]:
    """`find_slots(source, begin, end, slots)`, which gives the number that are missing."""
    slot_of = _as_given if recipe is None else slot_function(recipe, four_bytes)

    @helper
    def find_slots(s: _Source, begin: int, end: int, slots: Pointer) -> int:
        missing = strays = 0
        while begin < end:
            ids, keys, found = s.ids + begin, s.keys + begin % s.num_fields, slots + begin
            for i in range(min(KEY_RUN, end - begin)):
                slot = slot_of(ids[i], keys[i], s.num_slots, s.reciprocal)
                is_row = uint64(slot) < s.num_slots
                is_present = is_row & ((ids[i] != s.padding) | (s.is_padded == 0))
                found[i] = slot if is_present else -1
                missing += not is_present
                strays += (not is_row) & (slot != -1)
                widen_loop(INTEGER_LANES)
            begin += KEY_RUN
        if strays:
            s.strays[0] = 1
        return missing

    return find_slots


@kernel_family
def _find_slots(recipe: str | None, four_bytes: bool) -> Body:
    find_slots = _slot_finder(recipe, four_bytes)

    def body(start: int, stop: int, worker: int, source: _Source, slots: Pointer) -> None:
        find_slots(source, start, stop, slots)

    return body


@helper
def _next_missing(slots: Pointer, begin: int, end: int) -> int:
    while begin < end and slots[begin] >= 0:
        begin += 1
    return begin


@kernel_family
def _pool(recipe: str | None, four_bytes: bool, fold: Fold) -> Body:
    lanes, count = fold.registers
    find_slots, fetch = _slot_finder(recipe, four_bytes), panel_prefetcher(fold)
    fold_edges, start_value = edge_folder(fold), identity(fold)

    def body(
        start: int, stop: int, worker: int,
        source: _Source, g: Gather, bag_cost: int, burst: int, divides: bool, sizes: Pointer,
        out: Pointer,
    ) -> None:  # fmt: skip
        first = rows_before(g.indptr, g.num_rows, bag_cost, start)
        last = rows_before(g.indptr, g.num_rows, bag_cost, stop)
        fetched, final = g.indptr[first], g.indptr[last]
        has_gaps = find_slots(source, fetched, final, g.columns) > 0
        for bag in range(first, last):
            nominal, end = 0, g.indptr[bag + 1]
            while nominal < g.width:
                at = panel_start(nominal, g.panel, g.width)
                result, size, begin = full(g.x, start_value, lanes, count), 0, g.indptr[bag]
                while begin < end:
                    limit = end
                    if burst:
                        limit = min(end, begin + burst)
                        if fetched < begin + burst:
                            for edge in range(fetched, min(begin + 2 * burst, final)):
                                fetch(g.x + g.columns[edge] * g.width, g.panel)
                            fetched = begin + 2 * burst
                    gap = _next_missing(g.columns, begin, limit) if has_gaps else limit
                    result = fold_edges(result, g, at, begin, gap)
                    size, begin = size + gap - begin, min(gap + 1, limit)
                if size == 0:
                    result = full(g.x, 0.0, lanes, count)
                elif divides:
                    result = result / size
                store_row(out + (bag * g.width + at), g.panel, result)
                sizes[bag] = size
                nominal += g.panel

    return body


def pool_bags(
    table: np.ndarray, ids: Ids, bounds: np.ndarray, mode: str, factors: np.ndarray | None,
    out: np.ndarray,
) -> Bags:  # fmt: skip
    """Fill `out` with each bag's sum, mean or max of weighted rows."""
    num_rows, size = len(table), ids.values.size
    keys = _NO_KEYS if ids.keys is None else ids.keys
    source = _Source(
        ids.values, keys, keys.size - KEY_RUN, uint64(num_rows), ids.reciprocal,
        ids.padding is not None, ids.padding or 0, np.zeros(1, np.uint8),
    )  # fmt: skip
    slots = empty((size,), index_type(num_rows))
    bags = Bags(bounds, slots, np.empty(len(out), np.int64), num_rows)
    segments = Segments(bounds, slots, num_rows)
    if segments.max_degree < PIECE:
        fold, gather = prepare(segments, table, mode, factors)
        per_id = edge_ns(table.shape[1] * table.itemsize)
        tasks, bag_cost = balance(segments, per_id, 5 + per_id)
        burst = 0
        if host.PREFETCHES_DEEPLY and gather.prefetch_end and gather.panel == gather.width:
            # Among hot ids few rows miss the cache. A loop that only prefetches gets more of those
            # misses under way at once than the core's prefetch beside each sum.
            burst, gather = 2 * gather.ahead, gather._replace(prefetch_end=0)
        code = _pool(ids.recipe, ids.four_bytes, fold)
        code.run(tasks, source, gather, bag_cost, burst, mode == "mean", bags.sizes, out)
    else:
        # The workers share a huge bag piece by piece, so all of its slots must be ready first.
        tiles = plan(size, item_ns=0.5, item_bytes=4, align=KEY_RUN)
        _find_slots(ids.recipe, ids.four_bytes).run(tiles, source, slots)
        gaps_before = np.searchsorted(np.flatnonzero(slots < 0), bounds)
        bags.sizes[:] = np.diff(bounds - gaps_before)
        segments, kept = bags.without_missing()
        reduce_segments(segments, table, mode, out, None if factors is None else factors[kept])
    if source.strays[0]:
        refuse_stray_slots(ids.values, num_rows)
    return bags
