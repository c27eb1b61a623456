"""Ids to rows, without collisions."""

import weakref
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from longtail.hashing import snapshot
from longtail.hashing.columns import as_column
from longtail.hashing.fields import check_field, field_masks
from longtail.hashing.ids import flat_ids
from longtail.hashing.key_index import MOST_ROWS
from longtail.hashing.observers import Handover, Observer
from longtail.hashing.occupancy import Occupancy
from longtail.hashing.snapshot import NO_IDS, POLICIES, Snapshot
from longtail.runtime import arrays, dispatch
from longtail.runtime.arrays import whole_number
from longtail.runtime.concurrency import new_lock, uninterrupted
from longtail.runtime.profiling import record


class SlotTable:
    """Gives each id a row of its own in `[0, capacity)`.

    An id gets its row once `insert` has seen it `min_count` times. When no row is free, `evict`
    takes the least recently ("lru") or least frequently ("lfu") seen id's; None makes that an
    error. Text is read as `as_ids` reads it.
    """

    @dispatch.uncompiled
    def __init__(self, capacity: int, *, min_count: int = 1, evict: str | None = None) -> None:
        self._start(Snapshot(capacity, min_count, evict, *[NO_IDS] * 6))

    def _start(self, state: Snapshot, may_keep: bool = False) -> None:
        state = state._replace(
            capacity=whole_number(state.capacity, "capacity", 1, MOST_ROWS),
            min_count=whole_number(state.min_count, "min_count", 1, 2**62),
        )
        if not isinstance(state.evict, str | None) or state.evict not in POLICIES:
            raise ValueError(f'evict must be None, "lru" or "lfu", not {state.evict!r:.60}')
        with _refusing_out_of_memory(state.capacity):
            # Loading replaces this. The rest is the table's identity, which its holders rely on.
            self._occupancy = Occupancy(state, may_keep)
            self._assigned_at = np.zeros(state.capacity, np.int64)
        self._epoch = 0  # Rises when rows change hands. `_assigned_at` has each row's latest.
        self._removals = 0  # A digest of the ids removed since replicas last compared theirs.
        self._is_served = False  # Whether it belongs to a loaded model, which only reads it.
        self._lock = new_lock()  # It guards the observers' rows too.
        self._observers: dict[weakref.ref[Observer], None] = {}  # In order of arrival.
        # For a framework: the tensor that stands for this table in compiled code, and the calls
        # that activation checkpointing may repeat.
        front = dispatch.loaded_front_end("tensors")
        self._token = front.token_for(self) if front else None
        self._checkpointed_lookups: list[Any] = []

    @property
    def capacity(self) -> int:
        return self._occupancy.capacity

    @property
    def min_count(self) -> int:
        return self._occupancy.min_count

    @property
    def evict(self) -> str | None:
        return self._occupancy.evict

    def __len__(self) -> int:
        """How many ids have a row."""
        return self._occupancy.size

    def __bool__(self) -> bool:
        return True  # Like a Hasher, whose place it takes, even while it is empty.

    def __repr__(self) -> str:
        return f"SlotTable({self.capacity}, min_count={self.min_count}, evict={self.evict!r})"

    @dispatch.uncompiled
    def lookup(self, ids: Any) -> Any:
        """int32 rows, shaped like `ids`; -1 for an id without one. It changes nothing."""
        column = as_column(ids, "ids", mixed=True)
        with record("SlotTable.lookup", column.nbytes + 20 * column.size):
            rows = self._find(flat_ids(column))
        if column.missing is not None:
            rows[column.missing] = -1
        return arrays.like(rows.reshape(column.shape), ids)

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """`lookup` for contiguous int64."""
        with record("SlotTable.lookup", 28 * keys.size), self._lock:
            return self._occupancy.index.find(keys)

    @dispatch.uncompiled
    def insert(self, ids: Any) -> tuple[Any, Any]:
        """Count the ids and admit those that are due. Gives their rows, and the rows newly owned.

        All copies of an id in one call get the same row, and a call never evicts its own ids. If
        they do not fit, it raises ValueError and changes nothing.
        """
        column = as_column(ids, "ids", mixed=True)
        with record("SlotTable.insert", column.nbytes + 36 * column.size), self._exclusive():
            keys, insert = flat_ids(column), self._occupancy.insert
            if column.missing is None:
                rows, changed, taken = insert(keys, self._check_handover)
            else:
                rows, present = np.full(keys.size, -1, np.int32), ~column.missing
                rows[present], changed, taken = insert(keys[present], self._check_handover)
            self._hand_over(changed, Handover(taken))
        return arrays.like(rows.reshape(column.shape), ids), arrays.like(changed, ids)

    @dispatch.uncompiled
    def remove(self, ids: Any, *, field: str | int | None = None) -> tuple[Any, Any]:
        """Erase the ids. Gives which of them had a row or were waiting, and the rows now free.

        Each layer on the table forgets their vectors, gradients and optimizer state. If the layers
        have `fields`, `field` says whose ids these are.
        """
        column = as_column(ids, "ids", mixed=True)
        with record("SlotTable.remove", column.nbytes + 36 * column.size), self._exclusive():
            self._refuse_if_served("remove the ids from")
            check_field(field, self._live_observers())
            keys, found = flat_ids(column), np.zeros(column.size, bool)
            present = ... if column.missing is None else ~column.missing
            keys = keys[present] ^ (0 if field is None else field_masks([field]))
            found[present], freed = self._occupancy.remove(keys, lambda: self._check_handover(True))
            self._removals = zlib.crc32(keys.data, self._removals + 1)
            self._hand_over(freed, Handover(freed, is_removal=True))
        return arrays.like(found.reshape(column.shape), ids), arrays.like(freed, ids)

    def export(self) -> dict[str, np.ndarray]:
        """The whole state as int64 arrays, fit for `np.savez` or safetensors."""
        with self._lock:
            return snapshot.write(self._occupancy.state())

    @classmethod
    def from_export(cls, state: Mapping[str, Any]) -> "SlotTable":
        """A table that goes on exactly as the exported one would."""
        table = cls.__new__(cls)
        table.__setstate__(state)
        return table

    def __getstate__(self) -> dict[str, np.ndarray]:
        return self.export()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self._start(snapshot.read(state))

    @classmethod
    def _to_serve(cls, state: Mapping[str, Any]) -> "SlotTable":
        """From an export that may lack its history. It may keep the arrays, and change them."""
        table = cls.__new__(cls)
        table._start(snapshot.read(state, may_lack=True), may_keep=True)
        table._is_served = True
        return table

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """No other thread, fork or signal handler sees a change in this block half made."""
        with uninterrupted(), self._lock:
            yield

    def _add_observer(self, observer: Observer) -> None:
        self._observers.setdefault(weakref.ref(observer, self._observers.pop))

    def _live_observers(self) -> list[Any]:
        return [found for held in self._observers.copy() if (found := held()) is not None]

    def _refuse_if_served(self, action: str) -> None:
        if self._is_served:
            raise ValueError(
                f"this SlotTable is a loaded model's, which only reads it; {action} the model that "
                "trains, save that with since=, and apply the file with model.update"
            )

    def _check_handover(self, is_removal: bool = False) -> None:
        for observer in self._live_observers():
            observer._check_handover(is_removal)

    def _hand_over(self, assigned: np.ndarray, handover: Handover) -> None:
        if assigned.size:
            self._epoch += 2
            # An odd epoch marks a row's first assignment.
            self._assigned_at[assigned] = self._epoch - (self._assigned_at[assigned] == 0)
            self._assigned_at[handover.rows] = self._epoch
        if handover.rows.size:
            for call in self._checkpointed_lookups:
                call.before_handover(self, handover)
            done: set[int] = set()
            for observer in self._live_observers():
                observer._on_handover(handover, done)

    def _vacated_since(self, epoch: int) -> np.ndarray:
        """The rows that an id has lost since then."""
        return np.flatnonzero((self._assigned_at > epoch) & (self._assigned_at % 2 == 0))

    def _assigned_since(self, epoch: int, rows: np.ndarray) -> np.ndarray:
        """Which of the rows, among which may be -1, have changed hands since then."""
        return (rows >= 0) & (self._assigned_at[rows] > epoch)

    def _replace_with(self, other: "SlotTable", loaded: Collection[Observer] = ()) -> None:
        """Take the ids and rows of `other`, which is used up, but keep the eviction policy.

        The `loaded` observers already have its rows. In the others, each id's values move with it.
        """
        with self._exclusive():
            if other.capacity != self.capacity:
                self._grow(other.capacity)
            ours, theirs = self._occupancy, other._occupancy
            used, coming = ours.rows(), theirs.rows()
            now_at = theirs.index.find(ours.index.keys[used])
            lost, now_at = used[now_at != used], now_at[now_at != used]
            handover = Handover(lost, lost[now_at >= 0], now_at[now_at >= 0], loaded)
            self._occupancy, theirs.evict = theirs, ours.evict
            self._hand_over(np.r_[lost, coming[ours.is_free(coming)]], handover)

    def _grow(self, capacity: int) -> None:
        """With all of its observers, or not at all. Each id keeps its row."""
        with self._exclusive(), _refusing_out_of_memory(capacity):
            capacity = check_growth(capacity, self.capacity, MOST_ROWS)
            done: set[int] = set()
            changes = [layer._plan_growth(capacity, done) for layer in self._live_observers()]
            if capacity > self.capacity:
                assigned_at = np.zeros(capacity, np.int64)
                assigned_at[: self.capacity] = self._assigned_at
                grown = Occupancy(self._occupancy.state()._replace(capacity=capacity))
                self._occupancy, self._assigned_at = grown, assigned_at
            for change in changes:
                change()

    def _check_reassignment(self, rows: np.ndarray, ids: np.ndarray, freed: np.ndarray) -> None:
        """Raise what `_reassign` would."""
        with self._lock:
            self._occupancy.check_reassignment(rows, ids, freed)

    def _reassign(self, rows: np.ndarray, ids: np.ndarray, freed: np.ndarray) -> None:
        """In a served table, `rows` now belong to `ids`, and `freed` to nobody."""
        with self._exclusive():
            self._check_reassignment(rows, ids, freed)
            self._occupancy.reassign(rows, ids, freed)


def check_growth(capacity: Any, present: int, most: int) -> int:
    if (capacity := whole_number(capacity, "capacity", 1, most)) < present:
        raise ValueError(
            f"capacity is {capacity:,}, but the table has {present:,} rows and cannot shrink; "
            "build a smaller layer, and copy the vectors of the ids that stay"
        )
    return int(capacity)


@contextmanager
def _refusing_out_of_memory(capacity: int) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise ValueError(
            f"capacity is {capacity:,}, and at 48 bytes or more a row that does not fit in "
            "memory; lower it"
        ) from None
