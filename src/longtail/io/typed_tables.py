"""Parquet, Arrow and NumPy files as batches of bounded size, with their types kept."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from longtail.io.arrays import Archive, load_npy
from longtail.io.cells import retyped
from longtail.io.columns import listing
from longtail.io.source import Source

_CELLS_IN_A_CHUNK = 1 << 20
_BYTES_IN_A_CHUNK = 1 << 24
_FIRST_ROWS = 256
# Polars writes these, and few of Arrow's functions take them.
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Batches(NamedTuple):
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    num_rows: int | None = None  # None where only reading would tell.


def open_typed(source: Source) -> Batches:
    stored, batches, num_rows = _OPENERS[source.kind](source)
    fields = retyped(pa.struct(stored), lambda kind: _VIEWS.get(kind, kind))
    if (schema := pa.schema(fields, stored.metadata)) != stored:
        batches = (batch.cast(schema) for batch in batches)
    return Batches(schema, batches, num_rows)


def to_arrow(array: np.ndarray) -> pa.Array:
    return pa.array(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))


def _chunk_rows(num_columns: int, row_bytes: float) -> int:
    by_cells = max(_FIRST_ROWS, _CELLS_IN_A_CHUNK // max(num_columns, 4))
    return max(1, min(by_cells, int(_BYTES_IN_A_CHUNK / max(row_bytes, 1))))


def _stream(source: Source) -> Any:
    content = source.seekable
    return pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(content)


def _open_parquet(source: Source) -> Batches:
    from pyarrow import parquet

    # Without the first two settings, whole row groups are read ahead and kept.
    file = parquet.ParquetFile(
        _stream(source), pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
    )
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    widest = max((group.total_byte_size / max(group.num_rows, 1) for group in groups), default=0)
    width = len(file.schema_arrow)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in file.iter_batches(min(_FIRST_ROWS, _chunk_rows(width, widest))):
            # The footer counts a repeated cell once, so the rows just read have a say too.
            row_bytes = max(widest, batch.nbytes / max(batch.num_rows, 1))
            file.reader.set_batch_size(min(_chunk_rows(width, row_bytes), 32 * batch.num_rows))
            yield batch

    return Batches(file.schema_arrow, batches(), file.metadata.num_rows)


def _open_arrow(source: Source) -> Batches:
    stream = _stream(source)
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    file = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in map(file.get_batch, range(file.num_record_batches)) if is_file else file:
            batch.validate(full=True)  # Arrow trusts a file's offsets, and so do the kernels.
            step = _chunk_rows(batch.num_columns, batch.nbytes / max(batch.num_rows, 1))
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))

    return Batches(file.schema, batches())


def _open_npy(source: Source) -> Batches:
    array = load_npy(source)
    if array.dtype.names:
        return _from_arrays(source.name, {name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise ValueError(f"{source.name} has shape {array.shape}; a table has 1 or 2 axes")
    columns = [array] if array.ndim == 1 else array.T
    return _from_arrays(source.name, {str(i + 1): column for i, column in enumerate(columns)})


def _from_arrays(file: str, arrays: dict[str, np.ndarray]) -> Batches:
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        raise ValueError(
            f"{file} is no table: its arrays ({listing(list(arrays))}) "
            "must each have one axis, of the same length"
        )
    step = _chunk_rows(len(arrays), sum(array.itemsize for array in arrays.values()))

    def batch(start: int) -> pa.RecordBatch:
        columns = [to_arrow(array[start : start + step]) for array in arrays.values()]
        return pa.record_batch(columns, names=list(arrays))

    return Batches(batch(0).schema, map(batch, range(0, shape[0], step)), shape[0])


_OPENERS = {
    "parquet": _open_parquet,
    "arrow": _open_arrow,
    "npy": _open_npy,
    "npz": lambda source: _from_arrays(source.name, dict(Archive(source))),
}
TYPED_KINDS = tuple(_OPENERS)
