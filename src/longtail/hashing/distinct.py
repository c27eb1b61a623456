"""The distinct ids of an array, in order of first appearance."""

from typing import Any, NamedTuple

import numpy as np

from longtail.hashing import unique_kernels as kernels
from longtail.hashing.algorithms.fmix import TABLE_KEY
from longtail.hashing.columns import as_column
from longtail.hashing.ids import flat_integers, refuse_missing
from longtail.hashing.unique_kernels import MOST_PARTS, TILE, TILE_SLOTS
from longtail.runtime import arrays
from longtail.runtime.arrays import INT32, INT64
from longtail.runtime.dispatch import uncompiled
from longtail.runtime.profiling import record
from longtail.runtime.tiling import plan

_PLAIN_UP_TO = 2 * TILE  # One table for so few ids stays in the cache anyway.


class Distinct(NamedTuple):
    values: np.ndarray
    inverse: np.ndarray
    counts: np.ndarray


@uncompiled
def unique(ids: Any) -> tuple[Any, Any, Any]:
    """`(values, inverse, counts)` of integer ids, with the values in order of first appearance.

    `values[inverse]` equals `ids`, shape and all. `inverse` and `counts` are int64.
    """
    column = as_column(ids, "ids")
    refuse_missing(column, "ids", "give missing values an id with lt.as_ids(ids, missing=...)")
    if column.dtype is None and column.size:
        raise TypeError("ids must be integers, not text; convert them with lt.as_ids(ids)")
    with record("unique", column.nbytes + 8 * column.size):
        values, inverse, counts = distinct(flat_integers(column))
    inverse = inverse.reshape(column.shape)
    return arrays.like(values, ids), arrays.like(inverse, ids), arrays.like(counts, ids)


def distinct(ids: np.ndarray, *, num_slots: int | None = None) -> Distinct:
    """`unique` of flat, contiguous integers. `num_slots`, a bound on them, only saves work."""
    bits = ids.view(INT64) if ids.itemsize == 8 else ids
    found = plain(bits) if ids.size <= _PLAIN_UP_TO else partitioned(bits, num_slots)
    return found._replace(values=found.values.view(ids.dtype))


def plain(ids: np.ndarray) -> Distinct:
    """With one table, on one thread."""
    table = np.zeros(_table_size(ids.size), _index_type(ids.size))
    seen, total = np.zeros(ids.size + 2, INT64), np.zeros(1, INT64)
    inverse = arrays.empty(ids.shape, INT64)
    tiles = plan(ids.size, item_ns=4, align=_PLAIN_UP_TO, cores=1)
    kernels.number_plainly.run(tiles, ids, TABLE_KEY, table, table.size - 1, seen, total, inverse)
    return Distinct(seen[1 : total[0] + 1].astype(ids.dtype), inverse, np.bincount(inverse))


def partitioned(ids: np.ndarray, num_slots: int | None = None, *, queued: bool = False) -> Distinct:
    """In parallel, by the steps in `unique_kernels`. Parts are even, so a queue gains nothing."""
    tiles = plan(ids.size, item_ns=4, align=TILE)
    parts = min(MOST_PARTS, 1 << max(3, (tiles.tiles - 1).bit_length()))
    shift = (
        -1 if num_slots is None else max(0, (num_slots - 1).bit_length() - parts.bit_length() + 1)
    )
    index_type = _index_type(ids.size)

    inverse = entry_ids = arrays.empty(ids.shape, INT64)  # Only the last step writes the inverse.
    numbers, places, entry_counts = arrays.empty((3, ids.size), np.dtype(np.uint16))
    bounds = np.empty((tiles.tiles, parts + 1), np.uint16)
    scratch = np.empty((tiles.workers, TILE + 8), INT64)
    tile_tables = np.empty((tiles.workers, TILE_SLOTS), np.uint16)
    entries = entry_ids, entry_counts
    kernels.split_tiles.run(
        tiles, ids, TABLE_KEY, shift, parts, tile_tables, scratch, numbers, places, *entries, bounds
    )

    bases = bounds.sum(axis=0, dtype=INT64)
    largest = int(np.diff(bases).max())
    merging = plan(parts, item_ns=4 * bases[-1] / parts, queued=queued)
    tables = np.empty((merging.workers, _table_size(largest)), index_type)
    seen = np.empty((merging.workers, largest + 2), INT64)
    links, totals = arrays.empty(ids.shape, index_type), arrays.empty((bases[-1],), index_type)
    owned = np.empty((parts, tiles.tiles), np.uint16)
    space = tables, tables.shape[1], seen, seen.shape[1]
    sizes, found = (tiles.tiles, parts, bounds), (links, totals, owned)
    kernels.merge_parts.run(merging, TABLE_KEY, *sizes, *entries, bases, *space, *found)

    ranks = np.concatenate([[0], owned.sum(axis=0, dtype=INT64).cumsum()])
    values, counts = arrays.empty((ranks[-1],), ids.dtype), arrays.empty((ranks[-1],), INT64)
    kernels.rank_owners.run(
        tiles, parts, bounds, places, entry_ids, links, ranks, scratch, totals, values, counts
    )
    kernels.write_inverse.run(
        tiles, parts, bounds, numbers, places, links, totals, scratch, inverse
    )
    return Distinct(values, inverse, counts)


def _table_size(entries: int) -> int:
    return max(4, 1 << (3 * entries).bit_length())


def _index_type(count: int) -> np.dtype:
    return INT32 if count < 2**31 else INT64
