"""Integers or text as 64-bit ids."""

from typing import Any

import numpy as np

from longtail.hashing.columns import as_column
from longtail.hashing.recipes import AS_IDS
from longtail.runtime import arrays
from longtail.runtime.arrays import whole_number
from longtail.runtime.backend import Buffer, Memory
from longtail.runtime.dispatch import host, uncompiled
from longtail.runtime.id_columns import Column, position
from longtail.runtime.profiling import record


@uncompiled
def as_ids(values: Any, *, missing: int | None = None) -> Any:
    """Integers or text as int64 ids of the same shape.

    Text that spells an integer canonically is that integer; other text is its XXH64. A missing
    value is an error, unless `missing` is the id to give it. Contiguous 64-bit integers are
    returned on their own memory.
    """
    if missing is not None:
        missing = whole_number(missing, "missing", -(2**63), 2**64 - 1)
    column = as_column(values, "values", mixed=True)
    if missing is None:
        refuse_missing(column, "values", "pass missing= with the id that should stand for it")
    with record("as_ids", column.nbytes + 8 * column.size):
        ids = flat_ids(column)
        if missing is not None and column.missing is not None:
            ids = np.where(column.missing, np.uint64(missing % 2**64).view(arrays.INT64), ids)
    return arrays.like(ids.reshape(column.shape), values)


def flat_ids(column: Column) -> np.ndarray:
    """A column's int64 ids, perhaps on its own memory. A missing row's id means nothing."""
    if column.dtype is None:
        return host().digests(AS_IDS, 0, column).view(arrays.INT64)
    ids = flat_integers(column)
    return ids.view(arrays.INT64) if ids.itemsize == 8 else ids.astype(arrays.INT64)


def flat_integers(column: Column) -> np.ndarray:
    """A column of integers as one array of their own type."""
    parts = [piece for piece in column.pieces if isinstance(piece, np.ndarray)]
    if not parts:
        return np.empty(0, arrays.INT64 if column.dtype is None else column.dtype)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def integers_on(on: Memory, column: Column) -> Buffer:
    """As int32 if that holds their type, which is also when Spark's recipes hash four bytes."""
    if column.dtype is None:
        return flat_ids(column).reshape(column.shape)
    values = column.pieces[0] if len(column.pieces) == 1 else flat_integers(column)
    dtype = arrays.INT32 if np.can_cast(column.dtype, arrays.INT32) else arrays.INT64
    return on.convert(values, dtype).reshape(column.shape)


def refuse_missing(column: Column, name: str, advice: str) -> None:
    if column.missing is not None:
        where = position(name, int(column.missing.argmax()), column.shape)
        raise ValueError(f"{where} is missing; {advice}")
