"""Grouping edges by destination: a stable, parallel counting sort in two levels.

One level would write all over the output and miss the cache on every edge. So edges first go to
buckets of neighbouring rows, and then each bucket is sorted inside the cache.
"""

from typing import Any

import numpy as np

from longtail.runtime.arrays import INT64, index_type
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan, plan_rows

_BUCKET_BITS = 8
_CHUNK_EDGES = 1 << 16


@kernel
def _count(
    start: int, stop: int, worker: int,
    src: Pointer, dst: Pointer, both_ways: bool, shift: int, counts: Pointer,
) -> None:  # fmt: skip
    in_chunk = counts + (start // _CHUNK_EDGES << _BUCKET_BITS)
    for edge in range(start, stop):
        in_chunk[dst[edge] >> shift] += 1
        if both_ways and src[edge] != dst[edge]:
            in_chunk[src[edge] >> shift] += 1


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
    in_chunk = cursors + (start // _CHUNK_EDGES << _BUCKET_BITS)
    for edge in range(start, stop):
        u, v = src[edge], dst[edge]
        _append(in_chunk, v >> shift, staged, v, u, edge)
        if both_ways and u != v:
            _append(in_chunk, u >> shift, staged, u, v, edge)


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


@kernel
def _sort_few(
    start: int, size: int, worker: int,
    src: Pointer, dst: Pointer, num_rows: int, indptr: Pointer, columns: Pointer, edges: Pointer,
) -> None:  # fmt: skip
    """Edges that all fit the cache need one level."""
    cursors, position = indptr + 1, 0
    for edge in range(size):
        cursors[dst[edge]] += 1
    for row in range(num_rows):
        position, cursors[row] = position + cursors[row], position
    for edge in range(size):
        position = cursors[dst[edge]]
        cursors[dst[edge]] = position + 1
        columns[position], edges[position] = src[edge], edge


def group_edges(
    src: np.ndarray, dst: np.ndarray, num_sources: int, num_rows: int, both_ways: bool = False
) -> tuple[Segments, np.ndarray]:
    indptr, types = np.zeros(num_rows + 1, INT64), (index_type(num_sources), index_type(src.size))
    if not both_ways and max(src.size, num_rows) <= _CHUNK_EDGES:
        columns, edges = np.empty(src.size, types[0]), np.empty(src.size, types[1])
        _sort_few.run(src.size, src, dst, num_rows, indptr, columns, edges)
        return Segments(indptr, columns, num_sources), edges
    shift = max(0, num_rows.bit_length() - _BUCKET_BITS)
    chunks = plan(src.size, item_ns=2, item_bytes=1, buffer_bytes=_CHUNK_EDGES)
    counts = np.zeros((chunks.tiles, 1 << _BUCKET_BITS), np.int64)
    _count.run(chunks, src, dst, both_ways, shift, counts)

    bounds = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    cursors = counts.cumsum(axis=0) - counts + bounds[:-1]
    total = int(bounds[-1])
    staged = np.empty((total, 3), index_type(max(num_rows, num_sources, src.size)))
    _scatter.run(chunks, src, dst, both_ways, shift, cursors, staged)

    columns, edges = np.empty(total, types[0]), np.empty(total, types[1])
    buckets = plan(1 << _BUCKET_BITS, item_ns=4 * total >> _BUCKET_BITS, queued=True)
    _sort_bucket.run(buckets, staged, bounds, shift, num_rows, indptr, columns, edges)
    return Segments(indptr, columns, num_sources), edges


@kernel
def _label(start: int, stop: int, worker: int, indptr: Pointer, rows: Pointer) -> None:
    for row in range(start, stop):
        for edge in range(indptr[row], indptr[row + 1]):
            rows[edge] = row


def edge_rows(segments: Segments) -> np.ndarray:
    size, rows = segments.num_rows, np.empty(segments.num_edges, index_type(segments.num_rows))
    _label.run(plan_rows(rows.nbytes + 8 * size, size, 1 / 4), segments.indptr, rows)
    return rows


def add_by_key(keys: np.ndarray, values: np.ndarray, count: int, memo: Any) -> np.ndarray:
    return np.bincount(keys, values, count).astype(values.dtype)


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


def merge_duplicates(segments: Segments) -> tuple[Segments, np.ndarray]:
    indptr, columns, num_sources = segments.indptr, segments.columns, segments.num_sources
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
    merged = Segments(kept_before[indptr].astype(np.int64), columns[kept], num_sources)
    return merged, kept_before[first]
