"""The best items so far, as a heap for each query with the worst of them first."""

import math
from typing import NamedTuple

import numpy as np

from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Search
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

_NOTHING = np.empty(0, INT64)


class Heaps(NamedTuple):
    """Workers that share a query have a part each. No two items rank alike, so any cut will do."""

    indices: Pointer  # [parts, queries, k]
    scores: Pointer
    k: int
    queries: int
    items: int
    excludes: bool
    indptr: Pointer  # Those of `Exclusions`.
    keys: Pointer
    failed: Pointer  # [1]: whether some score was not finite.


def empty_heaps(search: Search, k: int, parts: int) -> Heaps:
    queries, items, _, excluded = search
    shape, (indptr, keys) = (parts, len(queries), k), excluded or (_NOTHING, _NOTHING)
    return Heaps(
        np.full(shape, -1, INT64), np.full(shape, -np.inf, queries.dtype), k, len(queries),
        len(items), excluded is not None, indptr, keys, np.zeros(1, INT64),
    )  # fmt: skip


@helper
def _is_worse(score: float, index: int, other_score: float, other_index: int) -> bool:
    return (score < other_score) | ((score == other_score) & (index > other_index))


@helper
def _replace_worst(indices: Pointer, scores: Pointer, size: int, index: int, score: float) -> None:
    at, child = 0, 1
    while child < size:
        other = min(child + 1, size - 1)
        child += _is_worse(scores[other], indices[other], scores[child], indices[child])
        if not _is_worse(scores[child], indices[child], score, index):
            break
        indices[at], scores[at] = indices[child], scores[child]
        at, child = child, 2 * child + 1
    indices[at], scores[at] = index, score


@helper
def _is_excluded(heaps: Heaps, query: int, item: int) -> bool:
    key, at = query * heaps.items + item, heaps.indptr[query]
    size = heaps.indptr[query + 1] - at
    while size > 1:
        at += size // 2 if heaps.keys[at + size // 2] <= key else 0
        size -= size // 2
    return size == 1 and heaps.keys[at] == key


@helper
def offer(heaps: Heaps, part: int, query: int, item: int, score: float) -> None:
    start = (part * heaps.queries + query) * heaps.k
    indices, scores = heaps.indices + start, heaps.scores + start
    if not math.isfinite(score):
        heaps.failed[0] = 1
    elif score >= scores[0] and _is_worse(scores[0], indices[0], score, item):  # noqa: SIM102
        if not (heaps.excludes and _is_excluded(heaps, query, item)):
            _replace_worst(indices, scores, heaps.k, item, score)


@kernel
def _merge_and_sort(start: int, stop: int, worker: int, heaps: Heaps, parts: int) -> None:
    for query in range(start, stop):
        indices, scores = heaps.indices + query * heaps.k, heaps.scores + query * heaps.k
        for part in range(1, parts):
            first = part * heaps.queries * heaps.k
            for at in range(first, first + heaps.k):
                if _is_worse(scores[0], indices[0], scores[at], indices[at]):
                    _replace_worst(indices, scores, heaps.k, indices[at], scores[at])
        for last in range(heaps.k - 1, 0, -1):
            index, score = indices[last], scores[last]
            indices[last], scores[last] = indices[0], scores[0]
            _replace_worst(indices, scores, last, index, score)


def best_first(heaps: Heaps) -> tuple[np.ndarray, np.ndarray]:
    parts = len(heaps.indices)
    tiles = plan(heaps.queries, item_ns=40 * parts * heaps.k, item_bytes=64 * heaps.k)
    _merge_and_sort.run(tiles, heaps, parts)
    return heaps.indices[0], heaps.scores[0]
