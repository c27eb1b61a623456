"""A column of Arrow, pandas or Polars as `Cells`, on its own buffers where those are in order."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.hashing.arrow import as_chunks
from longtail.runtime.arrays import INT64

_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def read(column: Any, library: str, name: str) -> tuple[Any, Any] | None:
    """None for a pandas column that has no Arrow type."""
    if (chunks := as_chunks(column, library)) is None:
        return None
    if not _holds_lists(chunks.type):
        return _values(chunks), None
    lists = pa.chunked_array(map(_decoded, chunks.chunks or [pa.nulls(0, chunks.type)]))
    if _holds_lists(lists.type.value_type):
        raise TypeError(f"batch[{name!r}] is {chunks.type}; give each row one flat list")
    bounds = np.zeros(len(lists) + 1, INT64)
    lengths = pc.list_value_length(lists)
    np.cumsum((lengths.fill_null(0) if lengths.null_count else lengths).to_numpy(), out=bounds[1:])
    # This leaves out the values that lie under a null list.
    return _values(pc.list_flatten(lists)), bounds


def _holds_lists(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _holds_lists(kind.storage_type)
    if isinstance(kind, pa.DictionaryType):
        return _holds_lists(kind.value_type)
    return isinstance(kind, _LIST_TYPES)


def _decoded(chunk: Any) -> Any:
    if isinstance(chunk, pa.ExtensionArray):
        return _decoded(chunk.storage)
    return _decoded(chunk.dictionary_decode()) if isinstance(chunk, pa.DictionaryArray) else chunk


def _values(chunks: Any) -> Any:
    if pa.types.is_integer(chunks.type):
        is_plain = chunks.num_chunks == 1 and not chunks.null_count
        return chunks.chunk(0).to_numpy() if is_plain else chunks
    # With no value in it, a column's type is only its writer's guess.
    return pa.nulls(len(chunks)) if chunks.null_count == len(chunks) else chunks


def as_reals(values: Any, name: str) -> np.ndarray:
    """With NaN for a null."""
    kind = values.type.value_type if isinstance(values.type, pa.DictionaryType) else values.type
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    if not (pa.types.is_floating(kind) or any(test(kind) for test in tests)):
        raise TypeError(f"batch[{name!r}] must hold real numbers, not {kind}")
    wanted = kind if pa.types.is_floating(kind) else pa.float64()
    return np.asarray(values.cast(wanted, safe=False).to_numpy(zero_copy_only=False))
