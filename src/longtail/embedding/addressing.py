"""How ids find their rows."""

import ast
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from longtail.embedding.checks import refuse_out_of_range_slots
from longtail.embedding.requests import read_request
from longtail.hashing import Hasher, SlotTable
from longtail.hashing.columns import as_column, column_on
from longtail.hashing.fields import field_masks
from longtail.hashing.identity import identity_slots
from longtail.hashing.ids import flat_ids, integers_on
from longtail.hashing.recipes import IDENTITY
from longtail.runtime.arrays import INT64, UINT64, view, whole_number
from longtail.runtime.backend import Backend, Buffer, Hashing, unsupported
from longtail.runtime.concurrency import cached_property
from longtail.runtime.dispatch import HOST
from longtail.runtime.id_columns import Column

_MOST_PLANS = 512


@dataclass(frozen=True)
class Addressing:
    """A Hasher, a SlotTable or None for ready slots, and how a layer applies it."""

    hasher: Any = None
    fields: Any = None  # Becomes a tuple of names, one for each column of the ids.
    padding_id: int | None = None
    rule: ClassVar[str]  # Text for traced programs, which `of_rule` reads. It holds no SlotTable.

    def __post_init__(self) -> None:
        if not (self.hasher is None or isinstance(self.hasher, Hasher) or self.has_table):
            raise TypeError(
                f"hasher must be a Hasher or a SlotTable, not {self.hasher!r:.60}; "
                "make one with lt.Hasher(num_slots)"
            )
        if self.padding_id is not None:
            padding_id = whole_number(self.padding_id, "padding_id", -(2**63), 2**64 - 1)
            object.__setattr__(self, "padding_id", padding_id)
        if self.fields is not None:
            object.__setattr__(self, "fields", _field_names(self.fields))
            if not self.has_table:
                self.hasher.for_field(self.fields[0])  # Refuses a recipe without a seed.
        self._write_rule()

    def _write_rule(self) -> None:
        hasher = None if self.hasher is None or self.has_table else self.hasher._rule
        object.__setattr__(self, "rule", f"{hasher}, {self.fields}, {self.padding_id}")

    @classmethod
    def of_rule(cls, rule: str, table: SlotTable | None = None) -> "Addressing":
        settings, fields, padding_id = ast.literal_eval(rule)
        if settings is None:
            return cls(table, fields, padding_id)
        num_slots, recipe, seed, id_dtype = settings
        hasher = Hasher(num_slots, recipe=recipe, seed=seed, id_dtype=id_dtype)
        return cls(hasher, fields, padding_id)

    @property
    def has_table(self) -> bool:
        return isinstance(self.hasher, SlotTable)

    @property
    def is_identity(self) -> bool:
        return isinstance(self.hasher, Hasher) and self.hasher.recipe == IDENTITY

    @property
    def num_slots(self) -> int | None:
        if self.hasher is None:
            return None
        return int(self.hasher.capacity if self.has_table else self.hasher.num_slots)

    @cached_property
    def field_hashers(self) -> list[Hasher]:
        if self.fields is None:
            return [self.hasher]
        return [self.hasher.for_field(name) for name in self.fields]

    @cached_property
    def hashing(self) -> Hashing | None:
        if self.hasher is None or self.has_table:
            return None
        keys = tuple(hasher._hashing.keys[0] for hasher in self.field_hashers)
        return self.hasher._hashing._replace(keys=keys, padding=self._padding)

    @cached_property
    def plans(self) -> dict[Any, Any]:
        """For the lookup to keep what it has worked out for each signature."""
        return {}

    def keep(self, signature: Any, plan: Any) -> Any:
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        return self.plans.setdefault(signature, plan)

    def __getstate__(self) -> dict[str, Any]:
        return {"hasher": self.hasher, "fields": self.fields, "padding_id": self.padding_id}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._write_rule()

    def read(self, on: Backend, ids: Any, num_rows: int) -> tuple[Buffer, Hashing | None]:
        """int32 or int64: plain integers with the way to hash them, or else ready slots."""
        if self.has_table:
            if on.name == HOST and self._are_keys(ids):
                return self.hasher._find(ids), None
            keys, present = self.table_keys(on, ids)
            return spread(self.hasher.lookup(keys[present]), present), None
        if (hashing := self.hashing) is None:
            return _ready_slots(on, ids, num_rows), None
        if hashing.recipe == IDENTITY:
            column = self.hasher._read(on, ids, "ids")
            is_plain = column.dtype is not None and column.dtype.kind == "i"
            if is_plain and column.missing is None and on.name == HOST:  # Its kernel checks them.
                return integers_on(on, column), hashing
            return self._identity_slots(on, column), None
        if (request := read_request(ids, self.fields, hashing))[0] is not None:
            return request[0], None if request[1] else hashing
        if not _is_table(ids):
            column = self.hasher._read(on, ids, "ids")
            if column.dtype is not None and column.missing is None:
                self.check_columns(column.shape)
                return integers_on(on, column), hashing
        columns = zip(self.field_hashers, self._split(ids), strict=True)
        return self._join([self._hash(hasher, column) for hasher, column in columns]), None

    def slots(self, on: Backend, ids: Any, num_rows: int) -> Buffer:
        """Each id's row, or -1, without a lookup."""
        if self.is_identity:
            return self._identity_slots(on, self.hasher._read(on, ids, "ids"))
        values, hashing = self.read(on, ids, num_rows)
        if hashing is None:
            lowest, highest, _ = (
                on.range_and_order(values.reshape(-1)) if values.nbytes else (0, 0, 0)
            )
            if lowest < -1 or highest >= num_rows:
                refuse_out_of_range_slots(on.download(values), num_rows)
            return values
        slots = on.empty(values.shape, self.hasher._slot_type)
        for index, hasher in enumerate(self.field_hashers):
            column = (..., index) if self.fields else ...
            slots[column] = hasher(values[column])
        if hashing.padding is not None:
            slots[on.convert(values, INT64) == hashing.padding] = -1
        return slots

    def _are_keys(self, ids: Any) -> bool:
        """Whether a SlotTable can take them as they are."""
        is_plain = type(ids) is np.ndarray and ids.dtype == INT64 and ids.flags.carray
        return is_plain and self.fields is None and self.padding_id is None

    def _identity_slots(self, on: Backend, column: Column) -> Buffer:
        return identity_slots(on, column, "ids", self.hasher.num_slots, self._padding)

    @property
    def _padding(self) -> int | None:
        """The padding id as the int64 that has its bits."""
        return None if self.padding_id is None else (self.padding_id + 2**63) % 2**64 - 2**63

    @cached_property
    def _field_masks(self) -> np.ndarray:
        return field_masks(self.fields)

    def _hash(self, hasher: Hasher, ids: Any) -> np.ndarray:
        slots = view(hasher(ids), "ids")
        if self.padding_id is not None:
            slots[self._as_ids(ids)[0] == self._padding] = -1
        return slots

    def _as_ids(self, ids: Any) -> tuple[np.ndarray, np.ndarray]:
        """int64 ids, and which of them are not missing."""
        column = as_column(ids, "ids", mixed=True)
        values = flat_ids(column).reshape(column.shape)
        present = np.ones(column.shape, bool)
        if column.missing is not None:
            present = ~column.missing.reshape(column.shape)
        return values, present

    def table_keys(self, on: Backend, ids: Any) -> tuple[np.ndarray, np.ndarray]:
        """The ids as keys of the SlotTable, and which of them are not missing."""
        if on.name != HOST:
            advice = "find the rows on the CPU, and pass them as ready slots (hashed=True)"
            raise unsupported(on, "A SlotTable", advice)
        if _is_table(ids):
            keys, present = map(self._join, zip(*map(self._as_ids, self._split(ids)), strict=True))
        else:
            keys, present = self._as_ids(ids)
            self.check_columns(keys.shape)
        if self.padding_id is not None:
            present &= keys != self._padding
        return (keys if self.fields is None else keys ^ self._field_masks), present

    def check_columns(self, shape: tuple[int, ...]) -> None:
        if self.fields is not None and shape[-1:] != (len(self.fields),):
            raise ValueError(
                f"ids has the shape {tuple(shape)}, but there are {len(self.fields)} fields; "
                "the last dimension must have one column for each"
            )

    def _split(self, ids: Any) -> list[Any]:
        """The ids of each field."""
        if self.fields is None:
            return [ids]
        if not _is_table(ids):
            values = ids if isinstance(ids, np.ndarray) else np.array(ids, dtype=object)
            self.check_columns(values.shape)
            return [values[..., index] for index in range(len(self.fields))]
        names = list(getattr(ids, "column_names", getattr(ids, "columns", ids)))
        if absent := [name for name in self.fields if name not in names]:
            raise ValueError(f"ids lacks the column {absent[0]!r}; it has {names!r:.200}")
        return [ids[name] for name in self.fields]

    def _join(self, columns: Any) -> np.ndarray:
        if self.fields is None:
            return np.asarray(columns[0])
        for name, column in zip(self.fields, columns, strict=True):
            if column.shape != columns[0].shape:
                raise ValueError(
                    f"ids[{name!r}] has the shape {column.shape}, "
                    f"but ids[{self.fields[0]!r}] has {columns[0].shape}"
                )
        return np.stack(columns, axis=-1)


@functools.lru_cache(maxsize=256)
def hasher_of_rule(rule: str) -> Hasher:
    return Addressing.of_rule(f"{rule}, None, None").hasher


def _is_table(ids: Any) -> bool:
    return isinstance(ids, Mapping) or hasattr(ids, "columns")


def _field_names(fields: Any) -> tuple[str | int, ...]:
    if isinstance(fields, int | np.integer):
        return tuple(range(whole_number(fields, "fields", 1, 1 << 20)))
    if isinstance(fields, str | bytes | set | frozenset) or not isinstance(fields, Iterable):
        raise TypeError(f"fields must be a count or a list of names, not {fields!r:.60}")
    names = tuple(
        str(name) if isinstance(name, str) else whole_number(name, f"fields[{i}]", 0, 2**63)
        for i, name in enumerate(fields)
    )
    if not names:
        raise ValueError("fields is empty; omit it to hash all ids alike")
    return names


def _ready_slots(on: Backend, slots: Any, num_rows: int) -> Buffer:
    column = column_on(on, slots, "ids")
    has_ids = column.size and (column.missing is None or not column.missing.all())
    if column.dtype is None and has_ids:
        raise TypeError("ids is text, but ready slots are integers; text needs a hasher")
    values = integers_on(on, column)
    if column.missing is not None:
        return np.where(column.missing.reshape(column.shape), -1, values)
    # As int64, the largest would pass for a missing id.
    if column.dtype == UINT64 and column.size and on.range_and_order(values.reshape(-1))[0] < 0:
        refuse_out_of_range_slots(on.download(values).view(UINT64), num_rows)
    return values


def spread(rows: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The rows of the ids that are present, with -1 for the others."""
    if rows.size == present.size:
        return rows.reshape(present.shape)
    slots = np.full(present.shape, -1, rows.dtype)
    slots[present] = rows
    return slots


READY_SLOTS = Addressing()
