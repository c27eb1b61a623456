"""A SlotTable in a model's file: its whole export, or only what serving needs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from longtail.hashing import SlotTable
from longtail.models.model_file import blaming
from longtail.runtime.concurrency import new_lock, uninterrupted
from longtail.runtime.saving import PathLike

_Fields = Mapping[str, np.ndarray]

_SERVING_FIELDS = ("version", "capacity", "min_count", "evict", "ids")


class RowOwners(NamedTuple):
    """Which id has each row: all of a SlotTable that decides a lookup."""

    is_used: np.ndarray
    ids: np.ndarray  # 0 in a free row.

    @classmethod
    def of(cls, exported: _Fields) -> "RowOwners":
        capacity, rows = int(exported["capacity"]), exported["rows"]
        owners = cls(np.zeros(capacity, bool), np.zeros(capacity, np.int64))
        owners.is_used[rows], owners.ids[rows] = True, exported["ids"]
        return owners

    def grown(self, capacity: int) -> "RowOwners":
        more = capacity - self.ids.size
        return RowOwners(*(np.pad(values, (0, more)) for values in self)) if more else self


def for_serving(exported: _Fields) -> dict[str, np.ndarray]:
    """8 bytes for each id and a bit for each row, where the export has 32 bytes for each id."""
    used = np.packbits(RowOwners.of(exported).is_used)
    return {name: exported[name] for name in _SERVING_FIELDS} | {"used": used}


def _with_rows(fields: _Fields) -> _Fields:
    if "used" not in fields:
        return fields
    return {**fields, "rows": np.flatnonzero(np.unpackbits(fields["used"]))}


class StoredTable(SlotTable):
    """A table that reads its ids when it first needs them, and from then on is a SlotTable."""

    def __init__(self, capacity: int, read: Callable[[], _Fields], path: PathLike) -> None:
        self._lock, self._capacity, self._source = new_lock(), capacity, (read, path)

    @property
    def capacity(self) -> int:
        return self._capacity

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__"):
            build(self)
        return object.__getattribute__(self, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__reduce_ex__(build(self), protocol)


def build(table: SlotTable) -> SlotTable:
    with table._lock:
        if isinstance(table, StoredTable):
            read, path = table._source
            with blaming(path):
                built = SlotTable._to_serve(_with_rows(read()))
            # The token is for compiled code, and stands for one object. A layer makes another.
            with uninterrupted():
                vars(table).update(vars(built), _lock=table._lock, _token=None, _source=None)
                table.__class__ = SlotTable  # type: ignore[assignment]
    return table


def owners_of(table: SlotTable) -> RowOwners:
    """Without building a stored table's index."""
    with table._lock:
        if isinstance(table, StoredTable):
            read, path = table._source
            with blaming(path):
                return RowOwners.of(_with_rows(read()))
    return RowOwners.of(table.export())
