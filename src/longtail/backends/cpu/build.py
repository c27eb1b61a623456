"""Grouping edges by destination: a stable, parallel counting sort in two levels.

One level would write all over the output and miss the cache on every edge. So edges first go to
buckets of neighbouring rows, and then each bucket is sorted inside the cache.
"""

import numpy as np

from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

_BUCKET_BITS = 8
_CHUNK_EDGES = 1 << 16


def index_type(count: int) -> np.dtype:
    """The narrowest type that numbers `count` things."""
    return np.dtype(np.int32 if count <= 1 << 31 else np.int64)


@kernel
def _count(
    start: int, stop: int, worker: int,
    src: Pointer, dst: Pointer, both_ways: bool, shift: int, counts: Pointer,
) -> None:  # fmt: skip
    mine = counts + (start // _CHUNK_EDGES << _BUCKET_BITS)
    for edge in range(start, stop):
        mine[dst[edge] >> shift] += 1
        if both_ways and src[edge] != dst[edge]:
            mine[src[edge] >> shift] += 1


@helper
def _append(
    cursors: Pointer, bucket: int, staged: Pointer, row: int, column: int, edge: int
) -> None:
    record = staged + 3 * cursors[bucket]
    cursors[bucket] += 1
    record[0], record[1], record[2] = row, column, edge


@kernel
def _scatter(
    start: int, stop: int, worker: int,
    src: Pointer, dst: Pointer, both_ways: bool, shift: int, cursors: Pointer, staged: Pointer,
) -> None:  # fmt: skip
    mine = cursors + (start // _CHUNK_EDGES << _BUCKET_BITS)
    for edge in range(start, stop):
        u, v = src[edge], dst[edge]
        _append(mine, v >> shift, staged, v, u, edge)
        if both_ways and u != v:
            _append(mine, u >> shift, staged, u, v, edge)


@kernel
def _sort_bucket(
    bucket: int, stop: int, worker: int,
    staged: Pointer, bounds: Pointer, shift: int, num_rows: int,
    indptr: Pointer, columns: Pointer, edges: Pointer,
) -> None:  # fmt: skip
    cursors = indptr + 1  # Each starts at its row's beginning, and so is left at its end.
    for i in range(bounds[bucket], bounds[bucket + 1]):
        cursors[staged[3 * i]] += 1
    position = bounds[bucket]
    for row in range(bucket << shift, min(bucket + 1 << shift, num_rows)):
        position, cursors[row] = position + cursors[row], position
    for i in range(bounds[bucket], bounds[bucket + 1]):
        record = staged + 3 * i
        position = cursors[record[0]]
        cursors[record[0]] = position + 1
        columns[position], edges[position] = record[1], record[2]


def group_edges(
    src: np.ndarray, dst: np.ndarray, num_sources: int, num_rows: int, both_ways: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`(indptr, columns, each edge's position in the input)`. Ids must be in range."""
    shift = max(0, num_rows.bit_length() - _BUCKET_BITS)
    chunks = plan(src.size, item_ns=2, item_bytes=1, buffer_bytes=_CHUNK_EDGES)
    counts = np.zeros((chunks.tiles, 1 << _BUCKET_BITS), np.int64)
    _count.run(chunks, src, dst, both_ways, shift, counts)

    bounds = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    cursors = counts.cumsum(axis=0) - counts + bounds[:-1]
    total = int(bounds[-1])
    staged = np.empty((total, 3), index_type(max(num_rows, num_sources, src.size)))
    _scatter.run(chunks, src, dst, both_ways, shift, cursors, staged)

    indptr = np.zeros(num_rows + 1, np.int64)
    columns, edges = np.empty(total, index_type(num_sources)), np.empty(total, index_type(src.size))
    buckets = plan(1 << _BUCKET_BITS, item_ns=4 * total >> _BUCKET_BITS, queued=True)
    _sort_bucket.run(buckets, staged, bounds, shift, num_rows, indptr, columns, edges)
    return indptr, columns, edges


@kernel
def _mark_repeats(
    start: int, stop: int, worker: int,
    indptr: Pointer, columns: Pointer, num_sources: int, seen: Pointer, first: Pointer,
) -> None:  # fmt: skip
    seen_at = seen + worker * num_sources  # Never cleared: a stale entry fails the test below.
    for row in range(start, stop):
        for edge in range(indptr[row], indptr[row + 1]):
            earlier = seen_at[columns[edge]]
            if indptr[row] <= earlier < edge and columns[earlier] == columns[edge]:
                first[edge] = earlier
            else:
                first[edge] = seen_at[columns[edge]] = edge


def merge_duplicates(
    indptr: np.ndarray, columns: np.ndarray, num_sources: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Keep the first of each row's equal edges: `(indptr, columns, where each old edge went)`."""
    rows, positions = indptr.size - 1, index_type(columns.size + 1)
    tiles = plan(rows, item_ns=4 * columns.size / max(rows, 1), align=256, queued=True)
    # Each worker needs a table of all sources; together they stay within the size of the edges.
    tiles = tiles._replace(workers=min(tiles.workers, 1 + columns.size // max(num_sources, 1)))
    first = np.empty(columns.size, positions)
    seen = np.zeros((tiles.workers, num_sources), positions)
    _mark_repeats.run(tiles, indptr, columns, num_sources, seen, first)
    kept = first == np.arange(columns.size, dtype=positions)
    kept_before = np.zeros(columns.size + 1, positions)
    np.cumsum(kept, out=kept_before[1:])
    return kept_before[indptr].astype(np.int64), columns[kept], kept_before[first]
