"""A delta made ready for a served model, so that applying it is short and cannot fail."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from longtail.hashing import SlotTable
from longtail.models import deltas, whole_model
from longtail.models.contents import Contents
from longtail.models.deltas import Delta, Reassignment
from longtail.models.kinds import build_layers
from longtail.models.layer import Layer
from longtail.models.row_blocks import RowBlocks, as_bytes
from longtail.runtime.arrays import empty


def prepare(
    old: Contents, layers: dict[str, Layer], delta: Delta
) -> tuple[Contents, list[Callable[[], None]]]:
    """What the model will hold, and the steps to it. Nothing that a request sees changes here."""
    new, steps = replace(delta.contents, arrays={}, tables={}), []
    were_in_place, are_in_place = _read_only_by_lookups(old), _read_only_by_lookups(new)
    for name in delta.arrays:
        new.arrays[name], step = _array(name, old, delta, name in were_in_place & are_in_place)
        if name in are_in_place - were_in_place and new.arrays[name] is old.arrays.get(name):
            new.arrays[name] = _copy(old.arrays[name], len(old.arrays[name]))
        steps += step
    for name, table in old.tables.items():
        new.tables[name], step = _table(table, delta.capacities[name], delta.reassignment(name))
        steps += step
    for difference in deltas.differences(
        old, whole_model.rows_of(old), new, whole_model.rows_of(new)
    ):
        raise ValueError(difference)
    newer = build_layers(new)
    for name, layer in new.distinct_layers().items():
        tensors = {new.stored(f"{name}.{key}") for key in layer["tensors"]} & new.arrays.keys()
        if any(new.arrays[each] is not old.arrays[each] for each in tensors):
            steps.append(partial(layers[name]._take_values_of, newer[name]))
    return new, steps


def _read_only_by_lookups(contents: Contents) -> set[str]:
    """The arrays that may change in place. A request may hold any other after it has returned."""
    weights = {f"{name}.weight" for name in contents.embeddings()}
    return weights - {contents.stored(name) for name in (contents.aliases.keys() - weights)}


def _array(
    name: str, old: Contents, delta: Delta, in_place: bool
) -> tuple[np.ndarray, list[Callable[[], None]]]:
    if delta.is_replaced(name):
        return delta.file.load(f"whole/{name}"), []
    array = old.arrays[name]
    if (patch := delta.patch(name, RowBlocks.of(array))) is None:
        return array, []
    numbers, values = patch.numbers, delta.file.load(f"values/{name}")
    if in_place and patch.length == len(array) and array.flags.writeable:
        rows, values = _as_items(array), _as_items(values)
        # Shared pages are read from the disk and copied now, rather than while requests wait.
        for start, stop in patch.values.spans():
            rows[numbers[start:stop]] = rows[numbers[start:stop]]
        return array, [partial(rows.__setitem__, numbers, values)]
    copy = _copy(array, patch.length)
    copy[numbers] = values
    return copy, []


def _copy(array: np.ndarray, length: int) -> np.ndarray:
    copy = empty((length, *array.shape[1:]), array.dtype)
    copy[: len(array)] = array[:length]
    return copy


def _as_items(array: np.ndarray) -> np.ndarray:
    """With each row as one item, which NumPy moves at once."""
    matrix = as_bytes(array)
    return matrix.view(f"V{matrix.shape[1]}")[:, 0]


def _table(
    table: SlotTable, capacity: int, change: Reassignment
) -> tuple[SlotTable, list[Callable[[], None]]]:
    if capacity != table.capacity:  # Its index is built anew, which takes as long as it is large.
        grown = SlotTable._to_serve(table.export() | {"capacity": np.array(capacity)})
        grown._reassign(*change)
        return grown, [partial(_take_ids, table, grown)]
    table._check_reassignment(*change)
    load_kernels()
    return table, [partial(_reassign, table, change)]


def _reassign(table: SlotTable, change: Reassignment) -> None:
    """Also for no change of rows: an id that was removed while it waited for one must go too."""
    with table._lock:
        table._occupancy.reassign(*change)


def _take_ids(table: SlotTable, grown: SlotTable) -> None:
    with table._lock:
        table._occupancy, table._assigned_at = grown._occupancy, grown._assigned_at


def load_kernels() -> None:
    """Before the update holds up requests, which would otherwise wait for the compiler."""
    table, row = SlotTable(1), np.zeros(1, np.int32)
    for owner in (1, 2):
        table._reassign(row, np.array([owner]), row[:0])
