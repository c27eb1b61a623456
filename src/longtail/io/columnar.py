"""Parquet and Arrow files out, a row group at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import pyarrow as pa

from longtail.io.cells import is_list

_ROW_GROUP_BYTES = 1 << 25
_BUFFER_BYTES = 1 << 20
_FEWEST_ROWS_TRIED, _MOST_ROWS_TRIED = 1 << 12, 1 << 16
_MOST_CELLS_TRIED = 1 << 20
# A dictionary takes two to four times as long to write, so a column may grow this much without it.
_MOST_GROWTH = 1.5


class ColumnarWriter:
    """Gathers small chunks, so that a large file does not have thousands of row groups."""

    def __init__(self, file: Any, schema: pa.Schema, format: str, *, in_background: bool) -> None:
        if format == "arrow":  # Its files cannot change a column's dictionary between chunks.
            fields = [
                field.with_type(field.type.value_type)
                if pa.types.is_dictionary(field.type)
                else field
                for field in schema
            ]
            schema = pa.schema(fields, schema.metadata)
        self._paths = _parquet_paths(schema) if format == "parquet" else None
        if in_background:  # Or that thread would wait for the GIL twice for each page.
            file = pa.BufferedOutputStream(pa.PythonFile(file, "w"), _BUFFER_BYTES)
        self._file, self._schema = file, schema
        self._writer: Any = None
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0
        self._in_background = in_background
        self._thread = ThreadPoolExecutor(1, "longtail-writer")
        self._writing: Future[None] | None = None

    def encode(self, columns: Sequence[pa.Array]) -> Any:
        return pa.record_batch(list(columns), schema=self._schema)

    def write(self, encoded: Any) -> None:
        self._batches.append(encoded)
        self._bytes += encoded.nbytes
        if self._bytes >= _ROW_GROUP_BYTES:
            group = self._next_group()
            if self._in_background:
                self._writing = self._thread.submit(self._write_group, group)
            else:
                self._write_group(group)

    def finish(self) -> None:
        self._write_group(self._next_group())

    def close(self) -> None:
        self._thread.shutdown()
        with self._file if self._in_background else nullcontext():
            if self._writer:
                self._writer.close()

    def _next_group(self) -> pa.Table:
        """Waits for the last one, so at most two are in memory."""
        if self._writing:
            self._writing.result()
        group = pa.Table.from_batches(self._batches, self._schema)
        self._batches, self._bytes = [], 0
        return group

    def _write_group(self, group: pa.Table) -> None:
        self._writer = self._writer or self._open(group)
        if group.num_rows:
            self._writer.write_table(group)

    def _open(self, first: pa.Table) -> Any:
        from pyarrow import parquet

        if self._paths is None:
            return pa.ipc.new_file(self._file, self._schema)
        # Parquet takes options by path, and two columns may have the same.
        uses = Counter(self._paths)
        plain = {path for path in _plain_paths(first) if uses[path] == 1}
        return parquet.ParquetWriter(
            self._file, self._schema, write_page_checksum=True,
            use_dictionary=[path for path in uses if path not in plain],
        )  # fmt: skip


def _parquet_paths(schema: pa.Schema) -> list[str]:
    """What Parquet calls the columns that it stores, of which a nested one has several."""
    try:
        return [column.path for column in _footer(pa.Table.from_batches([], schema)).schema]
    except pa.ArrowNotImplementedError as error:
        raise TypeError(f"Parquet cannot hold a column, but .arrow can: {error}") from None


def _plain_paths(table: pa.Table) -> Iterator[str]:
    """The integer columns that are better without a dictionary, by trying their first rows.

    Deltas would be smaller, but fastparquet misreads them without an error.
    """
    chosen = [at for at, kind in enumerate(table.schema.types) if _is_stored_as_integers(kind)]
    if not chosen or table.num_rows < _FEWEST_ROWS_TRIED:
        return
    rows = max(_FEWEST_ROWS_TRIED, min(_MOST_ROWS_TRIED, _MOST_CELLS_TRIED // len(chosen)))
    sample = table.select(chosen).slice(0, rows)
    coded, plain = (_footer(sample, use_dictionary=use).row_group(0) for use in (True, False))
    for at in range(len(chosen)):
        column, size = plain.column(at), plain.column(at).total_compressed_size
        # Under a byte a value it is mostly nulls or one number, which says nothing of later rows.
        if column.num_values < size < _MOST_GROWTH * coded.column(at).total_compressed_size:
            yield column.path_in_schema


def _is_stored_as_integers(kind: pa.DataType) -> bool:
    if is_list(kind):
        return _is_stored_as_integers(kind.value_type)
    return bool(pa.types.is_integer(kind) or pa.types.is_timestamp(kind))


def _footer(table: pa.Table, **options: Any) -> Any:
    """That of the Parquet file which the table would make."""
    from pyarrow import parquet

    footers: list[Any] = []
    parquet.write_table(table, pa.MockOutputStream(), metadata_collector=footers, **options)
    return footers[0]
