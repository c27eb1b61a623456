"""The recipe for ids that are dense already. It is a check of their range, and needs no kernel."""

from typing import NoReturn

import numpy as np

from longtail.hashing.algorithms.decimal import OTHER_TEXT
from longtail.hashing.ids import integers_on
from longtail.hashing.recipes import IDENTITY, KINDS
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.dispatch import host
from longtail.runtime.id_columns import Column, position


class IdOutOfRange(ValueError):
    """It carries the flat `row`, so that a caller can name the line of a file instead."""

    row: int
    problem: str


def identity_slots(
    on: Backend, column: Column, name: str, num_slots: int, padding: int | None = None
) -> Buffer:
    """The ids as int32 or int64 slots, perhaps on their own memory; -1 for a gap or `padding`."""
    ids = integers_on(on, column)
    if not column.size:
        return ids
    flat, gaps = ids.reshape(-1), column.missing
    lowest, highest, _ = on.range_and_order(flat)
    if padding == -1 == lowest:  # It is its own slot too.
        lowest = 0
    elif padding is not None and lowest <= padding <= highest:
        gaps = flat == padding if gaps is None else gaps | (flat == padding)
    if gaps is not None:
        flat = flat | -on.convert(gaps, on.dtype(flat))
    if lowest < 0 or highest >= num_slots or column.dtype is None:
        is_out_of_range = (flat < 0) | (flat > min(num_slots - 1, highest))
        if column.dtype is None:  # A word's hash might fall within the range.
            is_out_of_range |= host().digests(KINDS, 0, column) == OTHER_TEXT
        if padding == -1:
            is_out_of_range &= flat != -1
        if gaps is not None:
            is_out_of_range &= ~gaps
        if is_out_of_range.any():
            _refuse(on, column, int(on.download(is_out_of_range).argmax()), name, num_slots)
    return flat.reshape(column.shape)


def _refuse(on: Backend, column: Column, row: int, name: str, num_slots: int) -> NoReturn:
    if column.dtype is None or isinstance(column.pieces[0], np.ndarray):
        value = column.value(row)
    else:
        value = int(on.download(integers_on(on, column)).astype(column.dtype).flat[row])
    problem = (
        f"{value!r:.60}, but the recipe {IDENTITY!r} takes only integers from 0 to "
        f"{num_slots - 1}; give it more slots, make that id missing, or use a recipe that hashes"
    )
    error = IdOutOfRange(f"{position(name, row, column.shape)} is {problem}")
    error.row, error.problem = row, problem
    raise error
