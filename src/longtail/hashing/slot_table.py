"""Ids to rows, without collisions."""

import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from longtail.hashing import table_state
from longtail.hashing.admission import WaitingList
from longtail.hashing.columns import as_column
from longtail.hashing.distinct import distinct
from longtail.hashing.eviction import LeastFrequent, LeastRecent
from longtail.hashing.ids import flat_ids, whole_number
from longtail.hashing.key_index import MOST_ROWS, KeyIndex
from longtail.hashing.table_state import POLICIES, TableState
from longtail.runtime import arrays, dispatch
from longtail.runtime.exclusion import new_lock, uninterrupted
from longtail.runtime.profiling import record

_LEAST_WAITING, _MOST_WAITING = 1 << 20, 1 << 29
_NOBODY = np.empty(0, np.int64)
# What loading replaces. The rest of a table is its identity, which its holders rely on.
_CONTENTS = ("_index", "_counts", "_last_seen", "_used", "_clock", "_waiting")


class Handover(NamedTuple):
    """Rows whose ids have left them. The id that had `sources[i]` now has `targets[i]`."""

    rows: np.ndarray
    sources: np.ndarray = _NOBODY
    targets: np.ndarray = _NOBODY
    loaded: Collection[Any] | None = None  # See `_take_over`. None for an eviction.


class Follower(Protocol):
    """What keeps values for each row of a table, such as a layer."""

    def _check_eviction(self) -> None:
        """Raise if it could not follow one now. Nothing has changed yet."""

    def _follow(self, handover: Handover, done: set[int], /) -> None:
        """Called under the table's lock. `done` is for the `id`s of arrays, which may be shared."""


class SlotTable:
    """Gives each id a row of its own in `[0, capacity)`.

    An id gets its row once `insert` has seen it `min_count` times. When no row is free, `evict`
    takes the least recently ("lru") or least frequently ("lfu") seen id's; None makes that an
    error. Text is read as `as_ids` reads it.
    """

    @dispatch.uncompiled
    def __init__(self, capacity: int, *, min_count: int = 1, evict: str | None = None) -> None:
        capacity = whole_number(capacity, "capacity", 1, MOST_ROWS)
        min_count = whole_number(min_count, "min_count", 1, 2**62)
        if not isinstance(evict, str | None) or evict not in POLICIES:
            raise ValueError(f'evict must be None, "lru" or "lfu", not {evict!r:.60}')
        try:
            self._index = KeyIndex(capacity)
            by_row = [np.zeros(capacity, np.int64) for _ in range(3)]
        except MemoryError:
            raise ValueError(
                f"capacity is {capacity:,}, and at 48 bytes or more a row that does not fit in "
                "memory; lower it"
            ) from None
        self._capacity, self._min_count, self._evict = capacity, min_count, evict
        self._counts, self._last_seen, self._given_at = by_row
        self._epoch = 0  # Rises when rows change hands. `_given_at` has each row's latest.
        self._used = 0  # Rows are given out in order, and never fall free again.
        self._clock = 0  # Later than every sighting of an id that has a row.
        self._waiting = self._waiting_list(_NOBODY, _NOBODY)
        self._queue: LeastRecent | LeastFrequent | None = None
        self._lock = new_lock()  # It guards the followers' rows too.
        self._followers: set[weakref.ref[Follower]] = set()
        # For a framework: the tensor that stands for this table in compiled code, and the calls
        # that activation checkpointing may repeat.
        front = dispatch.loaded_front_end("tensors")
        self._token = front.token_for(self) if front else None
        self._calls: list[Any] = []

    @property
    def capacity(self) -> int:
        return self._capacity

    @property
    def min_count(self) -> int:
        return self._min_count

    @property
    def evict(self) -> str | None:
        return self._evict

    def __len__(self) -> int:
        """How many ids have a row."""
        return self._used

    def __bool__(self) -> bool:
        return True  # Like a Hasher, whose place it takes, even while it is empty.

    def __repr__(self) -> str:
        return f"SlotTable({self._capacity}, min_count={self._min_count}, evict={self._evict!r})"

    @dispatch.uncompiled
    def lookup(self, ids: Any) -> Any:
        """int32 rows, shaped like `ids`; -1 for an id without one. It changes nothing."""
        column = as_column(ids, "ids", mixed=True)
        with record("SlotTable.lookup", column.nbytes + 20 * column.size), self._lock:
            rows = self._index.find(flat_ids(column))
        if column.missing is not None:
            rows[column.missing] = -1
        return arrays.like(rows.reshape(column.shape), ids)

    @dispatch.uncompiled
    def insert(self, ids: Any) -> tuple[Any, Any]:
        """Count the ids and admit those that are due. Gives their rows, and the rows newly owned.

        All copies of an id in one call get the same row, and a call never evicts its own ids. If
        they do not fit, it raises ValueError and changes nothing.
        """
        column = as_column(ids, "ids", mixed=True)
        with record("SlotTable.insert", column.nbytes + 36 * column.size), self._exclusive():
            keys, used = flat_ids(column), self._used
            if column.missing is None:
                rows, changed = self._insert(keys)
            else:
                rows = np.full(keys.size, -1, np.int32)
                rows[~column.missing], changed = self._insert(keys[~column.missing])
            self._hand_over(changed, Handover(changed[changed < used]))
        return arrays.like(rows.reshape(column.shape), ids), arrays.like(changed, ids)

    def export(self) -> dict[str, np.ndarray]:
        """The whole state as int64 arrays, fit for `np.savez` or safetensors."""
        with self._lock:
            held = self._index.keys, self._counts, self._last_seen
            ids, counts, last_seen = (values[: self._used].copy() for values in held)
            settings = self._capacity, self._min_count, self._evict
            return table_state.write(
                TableState(*settings, ids, counts, last_seen, *self._waiting.items())
            )

    @classmethod
    def from_export(cls, state: Mapping[str, Any]) -> "SlotTable":
        """A table that goes on exactly as the exported one would."""
        table = cls.__new__(cls)
        table.__setstate__(state)
        return table

    def __getstate__(self) -> dict[str, np.ndarray]:
        return self.export()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        saved = table_state.read(state)
        SlotTable.__init__(self, saved.capacity, min_count=saved.min_count, evict=saved.evict)
        self._used = saved.ids.size
        self._index.add(saved.ids, np.arange(self._used, dtype=np.int32))
        self._counts[: self._used], self._last_seen[: self._used] = saved.counts, saved.last_seen
        self._clock = int(saved.last_seen.max(initial=-1)) + 1
        self._waiting = self._waiting_list(saved.waiting_ids, saved.waiting_counts)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """No other thread, fork or signal handler sees a change in this block half made."""
        with uninterrupted(), self._lock:
            yield

    def _add_follower(self, follower: Follower) -> None:
        self._followers.add(weakref.ref(follower, self._followers.discard))

    def _live_followers(self) -> list[Any]:
        return [found for held in self._followers.copy() if (found := held()) is not None]

    def _hand_over(self, given: np.ndarray, handover: Handover) -> None:
        if given.size:
            self._epoch += 2
            self._given_at[given] = self._epoch - 1  # Odd: the row was free.
            self._given_at[handover.rows] = self._epoch
        if handover.rows.size:
            for call in self._calls:
                call._before(self, handover)
            done: set[int] = set()
            for follower in self._live_followers():
                follower._follow(handover, done)

    def _taken_since(self, epoch: int) -> np.ndarray:
        """The rows that an id has lost since then."""
        return np.flatnonzero((self._given_at > epoch) & (self._given_at % 2 == 0))

    def _given_since(self, epoch: int, rows: np.ndarray) -> np.ndarray:
        """Which of the rows, among which may be -1, have changed hands since then."""
        return (rows >= 0) & (self._given_at[rows] > epoch)

    def _take_over(self, other: "SlotTable", loaded: Collection[Follower] = ()) -> None:
        """Become `other`, which is used up, but keep the way to evict.

        The `loaded` followers already have its rows. In the others, each id's values move with it.
        """
        with self._exclusive():
            now_at = other._index.find(self._index.keys[: self._used])
            lost = np.flatnonzero(now_at != np.arange(self._used))
            moved, fresh = lost[now_at[lost] >= 0], np.arange(self._used, other._used)
            vars(self).update({name: getattr(other, name) for name in _CONTENTS}, _queue=None)
            self._hand_over(np.r_[lost, fresh], Handover(lost, moved, now_at[moved], loaded))

    def _waiting_list(self, ids: np.ndarray, counts: np.ndarray) -> WaitingList:
        limit = min(max(4 * self._capacity, _LEAST_WAITING), _MOST_WAITING)
        return WaitingList(limit, ids, counts)

    def _insert(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, inverse, counts = distinct(keys)
        rows = self._index.find(ids)
        known, strangers = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
        if self._min_count > 1:
            counts[strangers] += self._waiting.counts(ids[strangers])
        is_due = counts[strangers] >= self._min_count
        admitted = strangers[is_due]
        self._check_room(known.size, admitted.size)

        if self._min_count > 1:
            self._waiting.update(ids[strangers], counts[strangers] * ~is_due)
        now, last = self._clock, np.zeros(ids.size, np.int64)
        np.maximum.at(last, inverse, np.arange(now, now + keys.size))
        self._clock = int(max(last[known].max(initial=now - 1), last[admitted].max(initial=-1))) + 1
        self._counts[rows[known]] += counts[known]
        self._last_seen[rows[known]] = last[known]

        fresh, evicting = np.split(admitted, [self._capacity - self._used])
        rows[fresh] = np.arange(self._used, self._used + fresh.size)
        self._give(rows[fresh], ids[fresh], counts[fresh], last[fresh])
        self._used += fresh.size
        if evicting.size:
            rows[evicting] = self._take_rows(evicting.size, now)
            self._give(rows[evicting], ids[evicting], counts[evicting], last[evicting])
        return rows[inverse], rows[admitted]

    def _check_room(self, known: int, admitted: int) -> None:
        if self._evict is None and self._used + admitted > self._capacity:
            raise ValueError(
                f"the SlotTable is full: {self._used} of its {self._capacity} rows are in use, and "
                f'ids needs {admitted} more; raise capacity or min_count, or pass evict="lru"'
            )
        if known + admitted > self._capacity:
            raise ValueError(
                f"ids needs {known + admitted} rows at once, and the SlotTable has "
                f"{self._capacity}; raise capacity or min_count, or insert fewer ids at a time"
            )
        for follower in self._live_followers() if self._used + admitted > self._capacity else ():
            follower._check_eviction()

    def _give(
        self, rows: np.ndarray, ids: np.ndarray, counts: np.ndarray, last: np.ndarray
    ) -> None:
        self._index.add(ids, rows)
        self._counts[rows], self._last_seen[rows] = counts, last

    def _take_rows(self, count: int, now: int) -> np.ndarray:
        if self._queue is None and self._evict == "lru":
            self._queue = LeastRecent(self._last_seen)
        elif self._queue is None:
            self._queue = LeastFrequent(self._counts, self._last_seen)
        rows = self._queue.take(count, now)
        self._index.remove(rows)
        return rows
