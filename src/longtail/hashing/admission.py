"""The counts of ids that have not been seen often enough to get a row."""

import numpy as np

from longtail.hashing.key_index import KeyIndex

_LEAST_ROOM = 1 << 10


class WaitingList:
    """Exact counts in order of arrival, for at most `limit` ids between calls."""

    def __init__(self, limit: int, ids: np.ndarray, counts: np.ndarray) -> None:
        self._limit = limit
        self._rebuild(ids, counts, 0)

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        live = np.flatnonzero(self._counts[: self._end])
        return self._index.keys[live], self._counts[live]

    def counts(self, ids: np.ndarray) -> np.ndarray:
        rows = self._index.find(ids)
        return np.where(rows < 0, 0, self._counts[rows])

    def update(self, ids: np.ndarray, counts: np.ndarray) -> None:
        """Set the counts of distinct ids. A count of 0 takes an id off the list."""
        rows = self._index.find(ids)
        is_known = rows >= 0
        self._counts[rows[is_known]] = counts[is_known]
        leaving = rows[is_known & (counts == 0)]
        self._index.remove(leaving)
        self._size -= leaving.size

        arriving = ~is_known & (counts > 0)
        ids, counts = ids[arriving], counts[arriving]
        if self._end + ids.size > self._counts.size:
            self._rebuild(*self.items(), ids.size)
        self._append(ids, counts)
        if self._size > self._limit:
            # A long tail never ends. Keep the most seen and, among equals, the latest to arrive.
            ids, counts = self.items()
            kept = np.sort(np.argsort(counts, kind="stable")[-(self._limit // 2) :])
            self._rebuild(ids[kept], counts[kept], 0)

    def _rebuild(self, ids: np.ndarray, counts: np.ndarray, arriving: int) -> None:
        room = max(_LEAST_ROOM, 2 * ids.size + arriving)
        self._index, self._counts = KeyIndex(room), np.zeros(room, np.int64)
        self._end = self._size = 0
        self._append(ids, counts)

    def _append(self, ids: np.ndarray, counts: np.ndarray) -> None:
        rows = np.arange(self._end, self._end + ids.size, dtype=np.int32)
        self._index.add(ids, rows)
        self._counts[rows] = counts
        self._end += ids.size
        self._size += ids.size
