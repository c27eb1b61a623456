"""Ids as callers hold them, turned into columns that kernels can read."""

import math
import sys
from typing import Any

import numpy as np

from longtail.runtime import arrays
from longtail.runtime.backend import Memory
from longtail.runtime.id_columns import FLOAT_ADVICE, Column, Text, empty_text, position


def as_column(ids: Any, name: str, *, mixed: bool = False) -> Column:
    """`mixed` lets integers stand among text as their digits, for uses that treat both alike."""
    if isinstance(ids, np.ma.MaskedArray):
        return _from_masked(ids, name, mixed)
    if isinstance(ids, np.ndarray | np.generic) or arrays.is_tensor(ids):
        return _from_array(arrays.view(ids, name), name, mixed)
    if hasattr(ids, "columns"):
        raise TypeError(
            f"{name} is a whole {type(ids).__name__}; pass one of its columns at a time, "
            "or several to Hasher.cross"
        )
    library = type(ids).__module__.partition(".")[0]
    if library == "pandas" and isinstance(getattr(ids, "dtype", None), np.dtype):
        return _from_array(np.asarray(ids), name, mixed)
    if library == "polars":
        refuse_128_bits(ids, name)
    speaks_arrow = hasattr(ids, "__arrow_c_array__") or hasattr(ids, "__arrow_c_stream__")
    if speaks_arrow or (library == "pandas" and hasattr(ids, "dtype")):
        from longtail.hashing import arrow

        if (chunks := arrow.as_chunks(ids, library)) is not None:
            return arrow.as_column(chunks, name)
    elif hasattr(ids, "__array__") or library == "array" or isinstance(ids, memoryview):
        return _from_array(np.asarray(ids), name, mixed)
    # As objects: NumPy's own guess turns [-1, 2**63] into floats, and [1, "a"] into text.
    return _from_array(np.array(ids, dtype=object), name, mixed)


def refuse_128_bits(series: Any, name: str) -> None:
    """Polars reads ids above 2^63 so, and neither Arrow nor NumPy has the type."""
    if "Int128" in str(getattr(series, "dtype", "")):
        raise TypeError(
            f"{name} is Polars' {series.dtype}, which is wider than 64 bits; "
            "cast its integers to pl.UInt64 or pl.String"
        )


def column_on(on: Memory, ids: Any, name: str, *, mixed: bool = False) -> Column:
    """As `as_column`, but a tensor stays on its device."""
    if not arrays.is_tensor(ids):
        return as_column(ids, name, mixed=mixed)
    values = on.read(ids, name)
    if (dtype := on.dtype(values)).kind not in "iu":
        raise _not_ids(name, dtype)
    return Column(tuple(values.shape), [values.reshape(-1)], dtype)


def _not_ids(name: str, dtype: np.dtype) -> TypeError:
    advice = FLOAT_ADVICE if dtype.kind == "f" or dtype == arrays.BFLOAT16 else "convert them first"
    return TypeError(f"{name} must be integers or text, not {arrays.type_name(dtype)}; {advice}")


def _from_masked(ids: np.ma.MaskedArray, name: str, mixed: bool) -> Column:
    mask = np.ma.getmaskarray(ids)
    if ids.dtype.kind not in "iu":
        return _from_array(np.where(mask, np.array(None), ids.data), name, mixed)
    column = _from_array(ids.data, name, mixed)
    column.missing = mask.ravel() if mask.any() else None
    return column


def _from_array(values: np.ndarray, name: str, mixed: bool) -> Column:
    kind = values.dtype.kind
    if kind in "iu":
        flat = arrays.as_input(values, name).reshape(-1)
        return Column(values.shape, [flat], flat.dtype)
    if kind in "SU" and (text := _fixed_width(arrays.as_input(values, name).reshape(-1))):
        return Column(values.shape, [text], None)
    if kind in "OSUT":
        return _from_objects(values.ravel().tolist(), values.shape, name, mixed)
    raise _not_ids(name, values.dtype)


def _fixed_width(values: np.ndarray) -> Text | None:
    """NumPy's padded strings as text; None if they need encoding one by one."""
    if not values.nbytes:
        return None
    units = values.view(np.uint32 if values.dtype.kind == "U" else np.uint8)
    if units.itemsize > 1 and units.max() > 127:
        return None
    starts = np.arange(0, units.size, units.size // values.size, dtype=np.int64)
    return Text(starts, starts + np.char.str_len(values), units.astype(np.uint8, copy=False))


def _from_objects(items: list[Any], shape: tuple[int, ...], name: str, mixed: bool) -> Column:
    kinds = set(map(type, items))
    missing = None
    if not all(_is_integer(kind) or issubclass(kind, str | bytes) for kind in kinds):
        among_integers = any(map(_is_integer, kinds)) and not any(map(_is_text, kinds))
        missing = _find_missing(items, shape, name, nan_is_missing=not among_integers)
        if missing.all():
            return Column(shape, [empty_text(len(items))], None, missing)
        stand_in = items[int(missing.argmin())]
        gaps = missing.tolist()
        items = [stand_in if gap else item for item, gap in zip(items, gaps, strict=True)]
        kinds = set(map(type, items))
    if not any(map(_is_integer, kinds)):
        return Column(shape, [_encode(items, kinds, shape, name)], None, missing)
    if not any(map(_is_text, kinds)):
        # NumPy's scalars keep their type, as they would in an array.
        values = np.array(items) if len(kinds) == 1 and int not in kinds else None
        if values is None or values.dtype.kind not in "iu":
            values = _integers(items, shape, name)
        return Column(shape, [values], values.dtype, missing)
    if not mixed:
        row = next(i for i, item in enumerate(items) if _is_integer(type(item)))
        raise TypeError(
            f"{position(name, row, shape)} is the integer {items[row]} among text, and this recipe "
            "hashes the two differently; make them all integers or all text"
        )
    _integers([0 if _is_text(type(item)) else item for item in items], shape, name)
    items = [item if _is_text(type(item)) else str(int(item)) for item in items]
    return Column(shape, [_encode(items, set(map(type, items)), shape, name)], None, missing)


def _is_integer(kind: type) -> bool:
    return issubclass(kind, int | np.integer) and not issubclass(kind, bool | np.timedelta64)


def _is_text(kind: type) -> bool:
    return issubclass(kind, str | bytes)


def _find_missing(
    items: list[Any], shape: tuple[int, ...], name: str, nan_is_missing: bool
) -> np.ndarray:
    """Which items are missing. Refuses any that is neither that nor an id."""
    pandas_null = getattr(sys.modules.get("pandas"), "NA", None)
    missing = np.zeros(len(items), bool)
    for row, item in enumerate(items):
        if type(item) is str or _is_integer(type(item)) or _is_text(type(item)):
            continue
        is_float = isinstance(item, float | np.floating)
        is_nan = is_float and math.isnan(item)
        if not (item is None or item is pandas_null or (is_nan and nan_is_missing)):
            advice = "pass integers or text, in a list or an array with rows of equal length"
            raise TypeError(
                f"{position(name, row, shape)} is the {type(item).__name__} {item!r:.60}, "
                f"not an id; {FLOAT_ADVICE if is_float else advice}"
            )
        missing[row] = True
    return missing


def _integers(items: list[Any], shape: tuple[int, ...], name: str) -> np.ndarray:
    numbers = list(map(int, items))
    try:
        return np.array(numbers, arrays.INT64)
    except OverflowError:
        pass
    for row, number in enumerate(numbers):
        if not -(2**63) <= number < 2**64:
            raise ValueError(
                f"{position(name, row, shape)} is {number}, which does not fit 64 bits; "
                "pass such ids as text"
            )
    bits = np.array([number % 2**64 for number in numbers], np.uint64)
    return bits.view(arrays.INT64) if min(numbers) < 0 else bits


def _encode(items: list[Any], kinds: set[type], shape: tuple[int, ...], name: str) -> Text:
    if kinds == {str} and (joined := "".join(items)).isascii():
        data = joined.encode()
    else:
        try:
            items = [item.encode() if isinstance(item, str) else item for item in items]
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{position(name, items.index(error.object), shape)} is {error.object!r:.60}, "
                "which has no UTF-8 form; pass its bytes instead"
            ) from None
        data = b"".join(items)
    offsets = np.zeros(len(items) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, items), np.int64, len(items)), out=offsets[1:])
    return Text(offsets[:-1], offsets[1:], np.frombuffer(data, np.uint8))
