"""Arrow arrays as columns, on their own buffers. pandas and Polars come this way too."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.runtime.arrays import as_input
from longtail.runtime.id_columns import (
    FLOAT_ADVICE,
    Column,
    DictionaryEncoded,
    Piece,
    Text,
    Views,
    empty_text,
)

_OFFSET_TYPES = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}
_VIEW_TYPES = (pa.string_view(), pa.binary_view())


def as_chunks(ids: Any, library: str) -> Any:
    """A ChunkedArray; None for a pandas column of objects that share no Arrow type."""
    if library == "pandas":
        try:
            ids = pa.array(ids)
        except (pa.ArrowException, OverflowError, TypeError):
            return None
    elif library != "pyarrow":
        ids = pa.chunked_array(ids) if hasattr(ids, "__arrow_c_stream__") else pa.array(ids)
    return ids if isinstance(ids, pa.ChunkedArray) else pa.chunked_array([ids])


def as_written(ids: Any, place: Callable[[int], str]) -> Any:
    """Whole decimals and dates as the text that a CSV file has; other types as they are."""
    if pa.types.is_date(ids.type):
        return ids.cast(pa.date32()).cast(pa.string())
    if not pa.types.is_decimal(ids.type):
        return ids
    try:
        return ids.cast(pa.decimal256(76, 0) if ids.type.scale else ids.type).cast(pa.string())
    except pa.ArrowInvalid:
        row, value = next((i, v) for i, v in enumerate(ids.to_pylist()) if v and v != int(v))
        raise TypeError(f"{place(row)} is {value}; an id is a whole number, or text") from None


@functools.cache
def _warn_of_uuids() -> None:
    logging.getLogger("longtail").warning(
        "A column of Arrow's UUIDs is hashed as 16 bytes each, but the commands hash a UUID as its "
        "text. For their slots, pass [str(id) for id in column.to_pylist()]"
    )


def as_column(ids: Any, name: str) -> Column:
    if isinstance(ids.type, pa.UuidType):
        _warn_of_uuids()
    ids = as_written(ids, lambda row: f"{name}[{row}]")
    dtype = _integer_type(ids.type, name)
    parts = [_read(chunk, name) for chunk in ids.chunks if len(chunk)]
    missing = None
    if any(gaps is not None for _, gaps in parts):
        masks = [np.zeros(len(piece), bool) if gaps is None else gaps for piece, gaps in parts]
        missing = np.concatenate(masks)
    return Column((len(ids),), [piece for piece, _ in parts], dtype, missing)


def _integer_type(kind: Any, name: str) -> np.dtype | None:
    """None for text. Refuses a type that holds no ids."""
    if isinstance(kind, pa.BaseExtensionType):
        return _integer_type(kind.storage_type, name)
    if pa.types.is_dictionary(kind):
        return _integer_type(kind.value_type, name)
    if pa.types.is_integer(kind):
        return np.dtype(str(kind))
    if kind in (*_OFFSET_TYPES, *_VIEW_TYPES, pa.null()) or pa.types.is_fixed_size_binary(kind):
        return None
    advice = "flatten them first" if pa.types.is_nested(kind) else "cast them first"
    raise TypeError(
        f"{name} must be integers or text, not {kind}; "
        + (FLOAT_ADVICE if pa.types.is_floating(kind) else advice)
    )


def _read(chunk: Any, name: str) -> tuple[Piece, np.ndarray | None]:
    """A chunk's values, and which are missing if any is."""
    kind, rows = chunk.type, len(chunk)
    if isinstance(kind, pa.BaseExtensionType):
        return _read(chunk.storage, name)
    if pa.types.is_null(kind):
        return empty_text(rows), np.ones(rows, bool)
    if pa.types.is_dictionary(kind):
        return _read_dictionary(chunk, name)
    validity, values, *data = chunk.buffers()
    missing = None
    if chunk.null_count:
        skipped = chunk.offset % 8
        packed = _array(validity, np.uint8, chunk.offset // 8, (skipped + rows + 7) // 8, name)
        missing = np.unpackbits(~packed, bitorder="little")[skipped : skipped + rows].view(bool)
    if pa.types.is_integer(kind):
        return _array(values, str(kind), chunk.offset, rows, name), missing
    if kind in _VIEW_TYPES:
        views = _array(values, np.int32, 4 * chunk.offset, 4 * rows, name).reshape(rows, 4)
        spans = [(0, 0) if part is None else (part.address, part.size) for part in data]
        return Views(views, np.array(spans, np.int64).reshape(-1, 2), chunk), missing
    if pa.types.is_fixed_size_binary(kind):
        offsets = np.arange(chunk.offset, chunk.offset + rows + 1) * kind.byte_width
        data = [values]
    else:
        offsets = _array(values, _OFFSET_TYPES[kind], chunk.offset, rows + 1, name)
    return Text(offsets[:-1], offsets[1:], np.frombuffer(data[0] or b"", np.uint8)), missing


def _read_dictionary(chunk: Any, name: str) -> tuple[Piece, np.ndarray | None]:
    codes, missing = _read(chunk.indices, name)
    assert isinstance(codes, np.ndarray)
    if missing is not None and missing.all():
        dtype = _integer_type(chunk.type, name)
        return empty_text(len(codes)) if dtype is None else np.zeros(len(codes), dtype), missing
    if missing is not None:
        codes = codes * ~missing
    if codes.min() < 0 or codes.max() >= len(chunk.dictionary):
        raise ValueError(f"{name} is a damaged Arrow array: a code lies outside its dictionary")
    values, gaps = _read(chunk.dictionary, name)
    if gaps is not None and (gaps := gaps[codes]).any():
        missing = gaps if missing is None else gaps | missing
    return DictionaryEncoded(codes, values) if isinstance(values, Text | Views) else values[
        codes
    ], missing


def _array(buffer: Any, dtype: Any, first: int, count: int, name: str) -> np.ndarray:
    # NumPy checks the range against the buffer's size.
    return as_input(np.frombuffer(buffer, dtype, count, first * np.dtype(dtype).itemsize), name)
