"""Which id has which row of a SlotTable, and which row goes next. The caller holds the lock."""

from collections.abc import Callable

import numpy as np

from longtail.hashing.admission import WaitingList
from longtail.hashing.distinct import distinct
from longtail.hashing.eviction import LeastFrequent, LeastRecent
from longtail.hashing.key_index import KeyIndex
from longtail.hashing.snapshot import DUPLICATE_ID, NO_IDS, Snapshot, damaged

_ROWS_AT_ONCE = 1 << 18
_LEAST_WAITING, _MOST_WAITING = 1 << 20, 1 << 29


class Occupancy:
    """Its `state` decides all its later choices, since free rows are assigned lowest first."""

    def __init__(self, state: Snapshot, may_keep: bool = False) -> None:
        """With `may_keep`, a full table uses the state's arrays in place of copies."""
        self.capacity, self.min_count, self.evict = state[:3]
        keeps = may_keep and state.ids.size == self.capacity

        def by_row(values: np.ndarray | None) -> np.ndarray:
            if keeps and values is not None and values.flags.writeable and values.flags.aligned:
                return values
            spread = np.zeros(self.capacity, np.int64)
            if values is not None:
                spread[state.rows] = values
            return spread

        self.index = KeyIndex(self.capacity, by_row(state.ids))
        self._counts, self._last_seen = by_row(state.counts), by_row(state.last_seen)
        self._is_used = np.zeros(self.capacity, bool)
        self.size = state.ids.size
        self._end = int(state.rows[-1]) + 1 if self.size else 0  # All rows from here on are free.
        self._gaps: np.ndarray | None = None  # The free rows before that, rising, once asked for.
        self._waiting = self._waiting_list(state.waiting_ids, state.waiting_counts)
        self._queue: LeastRecent | LeastFrequent | None = None
        for at in range(0, self.size, _ROWS_AT_ONCE):
            ids, rows = (values[at : at + _ROWS_AT_ONCE] for values in (state.ids, state.rows))
            self.index.enter(ids, rows.astype(np.int32))
            self._is_used[rows] = True
            if (self.index.find(ids) != rows).any():
                raise damaged(DUPLICATE_ID)
        if state.waiting_ids.size and self.index.find(state.waiting_ids).max() >= 0:
            raise damaged(DUPLICATE_ID)
        # One more than the latest sighting of an id that has a row.
        self.clock = 1 if state.last_seen is None else int(state.last_seen.max(initial=-1)) + 1

    def state(self) -> Snapshot:
        rows, settings = self.rows(), (self.capacity, self.min_count, self.evict)
        counts = np.maximum(self._counts[rows], 1)  # A served table may lack its counts.
        by_row = self.index.keys[rows], counts, self._last_seen[rows]
        return Snapshot(*settings, *by_row, *self._waiting.items(), rows)

    def rows(self) -> np.ndarray:
        """The rows in use, ascending."""
        return np.flatnonzero(self._is_used[: self._end])

    def is_free(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(~self._is_used[rows])

    def insert(
        self, keys: np.ndarray, check_eviction: Callable[[], None]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each key's row, the rows newly owned, and those among them that were taken from an id."""
        ids, inverse, counts = distinct(keys)
        rows = self.index.find(ids)
        known, unknown = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
        if self.min_count > 1:
            counts[unknown] += self._waiting.counts(ids[unknown])
        is_due = counts[unknown] >= self.min_count
        admitted = unknown[is_due]
        fresh, evicting = np.split(admitted, [self.capacity - self.size])
        if evicting.size:
            self._check_room(known.size, admitted.size)
            check_eviction()

        if self.min_count > 1:
            self._waiting.update(ids[unknown], counts[unknown] * ~is_due)
        now, last = self.clock, np.zeros(ids.size, np.int64)
        np.maximum.at(last, inverse, np.arange(now, now + keys.size))
        self.clock = int(max(last[known].max(initial=now - 1), last[admitted].max(initial=-1))) + 1
        self._counts[rows[known]] += counts[known]
        self._last_seen[rows[known]] = last[known]

        if fresh.size:
            rows[fresh] = self._take_free(fresh.size)
            self._assign(rows[fresh], ids[fresh], counts[fresh], last[fresh])
            self.size += fresh.size
        if evicting.size:
            rows[evicting] = self._take_used(evicting.size, now)
            self._assign(rows[evicting], ids[evicting], counts[evicting], last[evicting])
        return rows[inverse], rows[admitted], rows[evicting]

    def remove(
        self, keys: np.ndarray, check_removal: Callable[[], None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which keys had a row or were waiting for one, and the rows that fell free."""
        ids, inverse, _ = distinct(keys)
        rows = self.index.find(ids)
        if (freed := np.sort(rows[rows >= 0])).size:
            check_removal()
        was_waiting = self._waiting.counts(ids) > 0
        self._waiting.update(ids, np.zeros(ids.size, np.int64))
        if freed.size:
            gaps, latest = self._known_gaps(), self._last_seen[freed].max()
            self._vacate(freed)
            self.size -= freed.size
            self._gaps = np.insert(gaps, gaps.searchsorted(freed), freed)
            if latest + 1 == self.clock:  # Or the clock would tell this table from its export.
                self.clock = int(self._last_seen[: self._end].max()) + 1 if self.size else 0
            if self._queue is not None and not self._queue.release(freed, self.clock):
                self._queue = None
        return (was_waiting | (rows >= 0))[inverse], freed

    def check_reassignment(self, rows: np.ndarray, ids: np.ndarray, freed: np.ndarray) -> None:
        if rows.ndim != 1 or freed.ndim != 1 or rows.shape != ids.shape or ids.dtype != np.int64:
            raise ValueError("a SlotTable's new rows must be flat, with an int64 id for each")
        named = np.concatenate([rows, freed])
        if named.dtype.kind != "i" or ((named < 0) | (named >= self.capacity)).any():
            raise ValueError(f"a row is not one of the SlotTable's {self.capacity}")
        if np.unique(named).size < named.size or np.unique(ids).size < ids.size:
            raise ValueError("a row or an id of the SlotTable is named twice")
        now_at = self.index.find(np.ascontiguousarray(ids))
        if not np.isin(now_at[now_at >= 0], named).all():
            raise ValueError("an id would have two rows of the SlotTable")

    def reassign(self, rows: np.ndarray, ids: np.ndarray, freed: np.ndarray) -> None:
        """Apply another table's changes. They come without counts, so the waiting list is reset."""
        named = np.concatenate([rows, freed]).astype(np.int32)
        self._waiting = self._waiting_list(NO_IDS, NO_IDS)
        self._vacate(left := named[self._is_used[named]])
        self._assign(named[: rows.size], np.ascontiguousarray(ids), 0, 0)
        self.size, self.clock = self.size + rows.size - left.size, max(self.clock, 1)
        self._gaps = self._queue = None

    def _waiting_list(self, ids: np.ndarray, counts: np.ndarray) -> WaitingList:
        limit = min(max(4 * self.capacity, _LEAST_WAITING), _MOST_WAITING)
        return WaitingList(limit, ids, counts)

    def _check_room(self, known: int, admitted: int) -> None:
        if self.evict is None:
            raise ValueError(
                f"the SlotTable is full: {self.size} of its {self.capacity} rows are in use, and "
                f"ids needs {admitted} more; raise capacity (layer.resize keeps what was learned) "
                'or min_count, or pass evict="lru"'
            )
        if known + admitted > self.capacity:
            raise ValueError(
                f"ids needs {known + admitted} rows at once, and the SlotTable has "
                f"{self.capacity}; raise capacity or min_count, or insert fewer ids at a time"
            )

    def _assign(
        self, rows: np.ndarray, ids: np.ndarray, counts: np.ndarray | int, last: np.ndarray | int
    ) -> None:
        self.index.add(ids, rows)
        self._counts[rows], self._last_seen[rows], self._is_used[rows] = counts, last, True
        self._end = max(self._end, int(rows.max(initial=-1)) + 1)

    def _vacate(self, rows: np.ndarray) -> None:
        self.index.remove(rows)
        self._counts[rows], self._last_seen[rows], self._is_used[rows] = 0, 0, False

    def _known_gaps(self) -> np.ndarray:
        if self._gaps is None:
            self._gaps = np.flatnonzero(~self._is_used[: self._end]).astype(np.int32)
        return self._gaps

    def _take_free(self, count: int) -> np.ndarray:
        gaps = self._known_gaps()
        taken, self._gaps = gaps[:count], gaps[count:]
        return np.concatenate([taken, np.arange(self._end, self._end + count - taken.size)])

    def _take_used(self, count: int, now: int) -> np.ndarray:
        if self._queue is None and self.evict == "lru":
            self._queue = LeastRecent(self._last_seen)
        elif self._queue is None:
            self._queue = LeastFrequent(self._counts, self._last_seen)
        self.index.remove(rows := self._queue.take(count, now))
        return rows
