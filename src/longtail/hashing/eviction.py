"""Choosing the rows that a full table gives up, in time that does not grow with the table.

Rows stand in a heap by (count, last sighting, row); under LRU every count is taken as 0. Both only
rise, so a sighting leaves the heap alone, and a stale entry is put right when it reaches the top.
"""

import numpy as np

from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

Entry = tuple[int, int, int]


class EvictionQueue:
    def __init__(self, counts: np.ndarray, last_seen: np.ndarray, by_count: bool) -> None:
        """The two arrays stay the table's own, and every row must be in use."""
        weights = counts * by_count
        order = np.lexsort((last_seen, weights))  # A sorted array is a heap.
        self._heap = np.stack([weights[order], last_seen[order], order], axis=1)
        self._state = counts, int(by_count), last_seen

    def take(self, count: int, now: int) -> np.ndarray:
        """The first `count` int32 rows in line among those last seen before `now`.

        That many must exist. The caller gives them new owners, seen at `now` or later.
        """
        victims = np.empty(count, np.int32)
        one_task = plan(1, item_ns=200 * count)
        _take.run(one_task, self._heap, len(self._heap), *self._state, now, victims, count)
        return victims


@helper
def _get(heap: Pointer, i: int) -> Entry:
    return heap[3 * i], heap[3 * i + 1], heap[3 * i + 2]


@helper
def _put(heap: Pointer, i: int, entry: Entry) -> None:
    heap[3 * i], heap[3 * i + 1], heap[3 * i + 2] = entry


@helper
def _before(a: Entry, b: Entry) -> bool:
    by_sighting = (a[1] < b[1]) | ((a[1] == b[1]) & (a[2] < b[2]))
    return (a[0] < b[0]) | ((a[0] == b[0]) & by_sighting)


@helper
def _replace_top(heap: Pointer, size: int, entry: Entry) -> None:
    i = 0
    while 2 * i + 1 < size:
        child = 2 * i + 1
        child += _before(_get(heap, min(child + 1, size - 1)), _get(heap, child))
        if not _before(_get(heap, child), entry):
            break
        _put(heap, i, _get(heap, child))
        i = child
    _put(heap, i, entry)


@kernel
def _take(
    start: int,
    stop: int,
    worker: int,
    heap: Pointer,
    capacity: int,
    counts: Pointer,
    by_count: int,
    last_seen: Pointer,
    now: int,
    victims: Pointer,
    wanted: int,
) -> None:
    size, found = capacity, 0
    while found < wanted:
        top = _get(heap, 0)
        row = top[2]
        entry = counts[row] * by_count, last_seen[row], row
        if not _before(top, entry):
            # It is truly first. It waits beyond the heap's end, even if this batch protects it.
            if last_seen[row] < now:
                victims[found] = row
                found += 1
                entry = by_count, now, row  # The least that its next owner can have.
            size -= 1
            last = _get(heap, size)
            _put(heap, size, entry)
            entry = last
        if size:
            _replace_top(heap, size, entry)
    for i in range(size, capacity):
        entry, at = _get(heap, i), i
        while at and _before(entry, _get(heap, (at - 1) >> 1)):
            _put(heap, at, _get(heap, (at - 1) >> 1))
            at = (at - 1) >> 1
        _put(heap, at, entry)
