"""Parquet, Arrow and NumPy files as batches of bounded size, with their types kept."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from longtail.io.arrays import NpzArchive, load_npy
from longtail.io.cells import is_text, retyped
from longtail.io.columns import format_names
from longtail.io.source import Source

_CELLS_IN_A_CHUNK = 1 << 21
_BYTES_IN_A_CHUNK = 1 << 24
_FIRST_ROWS = 256
_MOST_DICTIONARY_BYTES, _MOST_CODED_BYTES = 1 << 17, 1 << 22  # For a column of one row group.
_LEAST_CODED_ROWS = 2048  # Of a row group, which ends each batch of codes.
# Polars writes these, and few of Arrow's functions take them.
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class _TypedTable(NamedTuple):
    """`read(coded, use_threads)` is called once. Text at `coded` may come as dictionaries."""

    schema: pa.Schema
    read: Callable[[Collection[int], bool], Iterator[pa.RecordBatch]]
    num_rows: int | None = None  # None where only reading would tell.


def open_typed(source: Source) -> _TypedTable:
    stored = _OPENERS[source.kind](source)
    if (schema := _without_views(stored.schema)) == stored.schema:
        return stored

    def read(coded: Collection[int], use_threads: bool) -> Iterator[pa.RecordBatch]:
        return (
            batch.cast(_without_views(batch.schema)) for batch in stored.read(coded, use_threads)
        )

    return _TypedTable(schema, read, stored.num_rows)


def to_arrow(array: np.ndarray) -> pa.Array:
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    if array.dtype.kind not in "iu" or array.ndim != 1:
        return pa.array(array)
    # `pa.array` imports pandas, which takes longer than hashing millions of ids.
    kind = pa.from_numpy_dtype(array.dtype)
    return pa.Array.from_buffers(kind, len(array), [None, pa.py_buffer(array)])


def _without_views(schema: pa.Schema) -> pa.Schema:
    fields = retyped(pa.struct(schema), lambda kind: _VIEWS.get(kind, kind))
    return pa.schema(fields, schema.metadata)


def _chunk_rows(num_columns: int, row_bytes: float) -> int:
    by_cells = max(_FIRST_ROWS, _CELLS_IN_A_CHUNK // max(num_columns, 4))
    return max(1, min(by_cells, int(_BYTES_IN_A_CHUNK / max(row_bytes, 1))))


def _stream(source: Source) -> Any:
    content = source.path_or_content
    return pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(content)


def _open_parquet(source: Source) -> _TypedTable:
    from pyarrow import parquet

    stream = _stream(source)
    outline = parquet.ParquetFile(stream)
    schema, footer = outline.schema_arrow, outline.metadata
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    widest = max((group.total_byte_size / max(group.num_rows, 1) for group in groups), default=0)
    width = len(schema)

    def read(coded: Collection[int], use_threads: bool) -> Iterator[pa.RecordBatch]:
        leaves = _text_leaves(schema, footer, coded)
        few = {at: leaf for at, leaf in leaves.items() if _has_few_values(groups, leaf)}
        # Without the first two settings, whole row groups are read ahead and kept.
        file = parquet.ParquetFile(
            stream, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True,
            metadata=footer, read_dictionary=list(few.values()),
        )  # fmt: skip
        first_rows = min(_FIRST_ROWS, _chunk_rows(width, widest))
        for batch in file.iter_batches(first_rows, use_threads=use_threads):
            for cells in map(batch.column, few):  # Arrow has not checked the codes; this does.
                pa.DictionaryArray.from_arrays(cells.indices, cells.dictionary)
            # The footer counts a repeated cell once, so the rows just read have a say too.
            row_bytes = max(widest, _row_bytes(batch))
            file.reader.set_batch_size(min(_chunk_rows(width, row_bytes), 32 * batch.num_rows))
            yield batch

    return _TypedTable(schema, read, footer.num_rows)


def _text_leaves(schema: pa.Schema, footer: Any, positions: Collection[int]) -> dict[int, int]:
    """Parquet's own number for each of these columns that is text: it counts a record's fields."""
    leaves = {column.path: leaf for leaf, column in enumerate(footer.schema)}
    if len(leaves) < footer.num_columns:  # Two have the same name.
        return {}
    fields = enumerate(_without_views(schema))
    return {
        at: leaves[field.name] for at, field in fields if at in positions and is_text(field.type)
    }


def _has_few_values(groups: list[Any], leaf: int) -> bool:
    """Whether a Parquet column is stored as small dictionaries, and codes that repeat.

    Arrow reads those five times as fast as text. But it copies the dictionary for each batch, and
    adds to it any pages of plain text, which the footer shows only by their size.
    """
    stored_bytes = num_values = 0
    for group in groups:
        column = group.column(leaf)
        if (
            not column.has_dictionary_page
            or column.data_page_offset - column.dictionary_page_offset > _MOST_DICTIONARY_BYTES
            or column.total_uncompressed_size > _MOST_CODED_BYTES
        ):
            return False
        stored_bytes += column.total_uncompressed_size
        num_values += column.num_values
    return stored_bytes <= 3 * num_values and num_values >= _LEAST_CODED_ROWS * len(groups)


def _open_arrow(source: Source) -> _TypedTable:
    stream = _stream(source)
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    file = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)

    def read(coded: Collection[int], use_threads: bool) -> Iterator[pa.RecordBatch]:
        for batch in map(file.get_batch, range(file.num_record_batches)) if is_file else file:
            batch.validate(full=True)  # Arrow trusts a file's offsets, and so do the kernels.
            step = _chunk_rows(batch.num_columns, _row_bytes(batch))
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))

    return _TypedTable(file.schema, read)


def _open_npy(source: Source) -> _TypedTable:
    array = load_npy(source)
    if array.dtype.names:
        return _from_arrays(source.name, {name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise ValueError(f"{source.name} has shape {array.shape}; a table has 1 or 2 axes")
    columns = [array] if array.ndim == 1 else array.T
    return _from_arrays(source.name, {str(i + 1): column for i, column in enumerate(columns)})


def _from_arrays(file: str, arrays: dict[str, np.ndarray]) -> _TypedTable:
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        raise ValueError(
            f"{file} is no table: its arrays ({format_names(list(arrays))}) "
            "must each have one axis, of the same length"
        )
    step = _chunk_rows(len(arrays), sum(array.itemsize for array in arrays.values()))

    def batch(start: int) -> pa.RecordBatch:
        columns = [to_arrow(array[start : start + step]) for array in arrays.values()]
        return pa.record_batch(columns, names=list(arrays))

    return _TypedTable(batch(0).schema, lambda *_: map(batch, range(0, shape[0], step)), shape[0])


_OPENERS = {
    "parquet": _open_parquet,
    "arrow": _open_arrow,
    "npy": _open_npy,
    "npz": lambda source: _from_arrays(source.name, dict(NpzArchive(source))),
}
TYPED_KINDS = tuple(_OPENERS)


def _row_bytes(batch: pa.RecordBatch) -> float:
    # Not `nbytes`, which before pyarrow 24 refuses string views.
    return batch.get_total_buffer_size() / max(batch.num_rows, 1)
