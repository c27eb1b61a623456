"""Choosing the rows that a full table gives up, in amortised time that hardly grows with it.

A queue reads the table's own arrays. Counts and sightings only rise, so a sighting leaves the queue
alone, and a stale entry is dealt with when its turn comes. `take(count, now)` gives the first int32
rows in line among those last seen before `now`. That many must exist, and the caller gives them new
owners, seen at `now` or later.

`release(rows, now)` says that the rows fell free, and that the clock may have gone back to `now`.
They have new owners before the next `take`. If it gives False, the queue must be built again.
"""

import numpy as np

from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

_Entry = tuple[int, int, int]

_LEAST_WINDOW = 1024
_LEAST_SPARE = 16


class LeastRecent:
    """A sorted snapshot. A row seen since is behind all of it, and waits for the next one."""

    def __init__(self, last_seen: np.ndarray) -> None:
        self._last_seen = last_seen
        self._rows, self._seen = np.empty(0, np.int32), np.empty(0, np.int64)

    def take(self, count: int, now: int) -> np.ndarray:
        victims = []
        while count:
            if not self._rows.size:
                older = np.flatnonzero(self._last_seen < now).astype(np.int32)
                self._rows = older[np.argsort(self._last_seen[older], kind="stable")]
                self._seen = self._last_seen[self._rows]
            window = self._rows[: max(2 * count, _LEAST_WINDOW)]
            unseen = np.flatnonzero(self._last_seen[window] == self._seen[: window.size])[:count]
            victims.append(window[unseen])
            self._last_seen[victims[-1]] = now
            count -= unseen.size
            passed = window.size if count else unseen[-1] + 1
            self._rows, self._seen = self._rows[passed:], self._seen[passed:]
        return np.concatenate(victims)

    def release(self, rows: np.ndarray, now: int) -> bool:
        # A later time may come again, and pass for no sighting.
        kept = self._seen.searchsorted(now)
        self._rows, self._seen = self._rows[:kept], self._seen[:kept]
        return True


class LeastFrequent:
    """A heap of (count, last sighting, row), since a newcomer may belong anywhere in line.

    Each row has an entry that is no later than its true place. A released row gets a second one.
    """

    def __init__(self, counts: np.ndarray, last_seen: np.ndarray) -> None:
        order = np.lexsort((last_seen, counts))  # A sorted array is a heap.
        self._size = order.size
        self._heap = np.zeros((order.size + order.size // 8 + _LEAST_SPARE, 3), np.int64)
        np.stack([counts[order], last_seen[order], order], axis=1, out=self._heap[: self._size])
        self._state = counts, last_seen

    def take(self, count: int, now: int) -> np.ndarray:
        victims = np.empty(count, np.int32)
        one_task = plan(1, item_ns=200 * count)
        _take.run(one_task, self._heap, self._size, *self._state, now, victims, count)
        return victims

    def release(self, rows: np.ndarray, now: int) -> bool:
        start, self._size = self._size, self._size + rows.size
        if self._size > len(self._heap):
            return False
        self._heap[start : self._size, 2] = rows  # With the count 0.
        _extend.run(plan(1, item_ns=200 * rows.size), self._heap, start, self._size)
        return True


@helper
def _get(heap: Pointer, i: int) -> _Entry:
    return heap[3 * i], heap[3 * i + 1], heap[3 * i + 2]


@helper
def _put(heap: Pointer, i: int, entry: _Entry) -> None:
    heap[3 * i], heap[3 * i + 1], heap[3 * i + 2] = entry


@helper
def _before(a: _Entry, b: _Entry) -> bool:
    by_sighting = (a[1] < b[1]) | ((a[1] == b[1]) & (a[2] < b[2]))
    return (a[0] < b[0]) | ((a[0] == b[0]) & by_sighting)


@helper
def _replace_top(heap: Pointer, size: int, entry: _Entry) -> None:
    i = 0
    while 2 * i + 1 < size:
        child = 2 * i + 1
        child += _before(_get(heap, min(child + 1, size - 1)), _get(heap, child))
        if not _before(_get(heap, child), entry):
            break
        _put(heap, i, _get(heap, child))
        i = child
    _put(heap, i, entry)


@helper
def _take_in(heap: Pointer, size: int, end: int) -> None:
    """The entries from `size` to `end` join the heap."""
    for i in range(size, end):
        entry, at = _get(heap, i), i
        while at and _before(entry, _get(heap, (at - 1) >> 1)):
            _put(heap, at, _get(heap, (at - 1) >> 1))
            at = (at - 1) >> 1
        _put(heap, at, entry)


@kernel
def _extend(start: int, stop: int, worker: int, heap: Pointer, size: int, end: int) -> None:
    _take_in(heap, size, end)


@kernel
def _take(
    start: int, stop: int, worker: int,
    heap: Pointer, end: int, counts: Pointer, last_seen: Pointer, now: int, victims: Pointer,
    wanted: int,
) -> None:  # fmt: skip
    size, found = end, 0
    while found < wanted:
        top = _get(heap, 0)
        row = top[2]
        entry = counts[row], last_seen[row], row
        if not _before(top, entry):
            # It is truly first. It waits beyond the heap's end, even if this batch protects it.
            if last_seen[row] < now:
                victims[found] = row
                last_seen[row] = now  # Which protects it from a second entry.
                found += 1
                entry = 1, now, row  # The least that its next owner can have.
            size -= 1
            last = _get(heap, size)
            _put(heap, size, entry)
            entry = last
        if size:
            _replace_top(heap, size, entry)
    _take_in(heap, size, end)
