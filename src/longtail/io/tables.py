"""The one table reader: every format as a stream of Arrow columns."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.arrays import Archive, load_npy, reading
from longtail.io.cells import Chunk, Place
from longtail.io.columns import Columns, Selection, listing, named_in
from longtail.io.delimited import DelimitedText
from longtail.io.options import TextOptions
from longtail.io.source import Source
from longtail.runtime.saving import PathLike

_CELLS_IN_A_CHUNK = 1 << 20


class TableReader:
    """A table that is read once, in chunks. Text gives text cells; other formats keep their types.

    `expected` are column names that the user has given, which tell a text file's header.
    """

    def __init__(
        self, source: Source, options: TextOptions, *, expected: Sequence[str] = ()
    ) -> None:
        self.source, self.options = source, options
        self._text: DelimitedText | None = None
        self._rows_read = 0
        self._num_rows: int | None = None
        if source.kind == "text":
            self._text = DelimitedText(source, options, expected)
            self.columns = self._text.columns
            self.schema = pa.schema((name, pa.string()) for name in self.columns.names)
            return
        if source.kind not in ("parquet", "arrow", "npy", "npz"):
            kind = "JSON" if source.kind == "json" else "Matrix Market"
            raise ValueError(f"{source.name} is {kind}; a table is needed, such as CSV or Parquet")
        with reading(source):
            self.schema, self._batches = getattr(self, f"_open_{source.kind}")()
            names = self.schema.names
        if not names:
            raise ValueError(f"{source.name} has no columns")
        numbered = names == [str(index + 1) for index in range(len(names))]
        self.columns = Columns(source.name, names, has_header=not numbered)

    @property
    def delimiter(self) -> str | None:
        return self._text.layout.delimiter if self._text else None

    def share_read(self) -> float:
        return self._rows_read / self._num_rows if self._num_rows else self.source.share_read()

    def chunks(self, verbatim: Collection[int] = ()) -> Iterator[Chunk]:
        """Columns in `verbatim` are only passed on, so their text is not trimmed."""
        if self._text:
            yield from self._text.chunks(verbatim)
            return
        with reading(self.source):
            for batch in self._batches:
                for start in range(0, batch.num_rows, self._chunk_rows(batch.num_columns)):
                    rows = batch.slice(start, self._chunk_rows(batch.num_columns))
                    where = self._locator(self._rows_read)
                    self._rows_read += rows.num_rows
                    yield Chunk(rows.columns, where)

    def place(self, chunk: Chunk, position: int) -> Place:
        return lambda row: f"{chunk.where(row)}, {self.columns.describe(position)}"

    def _locator(self, first: int) -> Place:
        return lambda row: f"{self.source.name}, row {first + row + 1:,}"

    @staticmethod
    def _chunk_rows(num_columns: int) -> int:
        return max(256, _CELLS_IN_A_CHUNK // max(num_columns, 4))

    def _open_parquet(self) -> tuple[pa.Schema, Any]:
        from pyarrow import parquet

        content = self.source.seekable()
        stream = pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(content)
        # Without these two settings, whole row groups are read ahead and kept.
        file = parquet.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
        self._num_rows = file.metadata.num_rows
        return file.schema_arrow, file.iter_batches(self._chunk_rows(len(file.schema_arrow)))

    def _open_arrow(self) -> tuple[pa.Schema, Any]:
        content = self.source.seekable()
        stream = pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(content)
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        file = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        batches = map(file.get_batch, range(file.num_record_batches)) if is_file else file

        def checked() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                batch.validate(full=True)  # Arrow trusts a file's offsets, and so do the kernels.
                yield batch

        return file.schema, checked()

    def _open_npy(self) -> tuple[pa.Schema, Any]:
        array = load_npy(self.source)
        if array.dtype.names:
            return self._from_arrays({name: array[name] for name in array.dtype.names})
        if array.ndim not in (1, 2):
            raise ValueError(f"{self.source.name} has shape {array.shape}; a table has 1 or 2 axes")
        columns = [array] if array.ndim == 1 else array.T
        return self._from_arrays({str(i + 1): column for i, column in enumerate(columns)})

    def _open_npz(self) -> tuple[pa.Schema, Any]:
        return self._from_arrays(dict(Archive(self.source)))

    def _from_arrays(self, arrays: dict[str, np.ndarray]) -> tuple[pa.Schema, Any]:
        shapes = {array.shape for array in arrays.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise ValueError(
                f"{self.source.name} is no table: its arrays ({listing(list(arrays))}) "
                "must each have one axis, of the same length"
            )
        self._num_rows, step = shape[0], self._chunk_rows(len(arrays))

        def batch(start: int) -> pa.RecordBatch:
            columns = [to_arrow(array[start : start + step]) for array in arrays.values()]
            return pa.record_batch(columns, names=list(arrays))

        return batch(0).schema, map(batch, range(0, shape[0], step))


def to_arrow(array: np.ndarray) -> pa.Array:
    return pa.array(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))


def read_table(
    path: PathLike, *, columns: Selection | None = None, header: bool | None = None,
    delimiter: str | None = None, encoding: str | None = None, skip_rows: int | None = None,
    quotes: bool = True,
) -> pa.Table:  # fmt: skip
    """Read a table by the same rules as the commands, so that its ids get the same slots.

    Delimited text gives text columns, trimmed, with null for an empty cell: no type is guessed.
    Parquet, Arrow, `.npy` and `.npz` keep their types. `columns` chooses by name, by number
    from 1 or by range. The other arguments settle what is otherwise guessed and logged.
    """
    options = TextOptions(header, delimiter, encoding, skip_rows, quotes)
    with Source(path, encoding) as source:
        reader = TableReader(source, options, expected=named_in(columns))
        positions = list(range(len(reader.columns)))
        if columns is not None:
            positions = [each.position for each in reader.columns.select(columns, "columns")]
        schema = pa.schema(reader.schema.field(position) for position in positions)
        batches = [
            pa.record_batch([chunk.columns[position] for position in positions], schema=schema)
            for chunk in reader.chunks()
        ]
    return pa.Table.from_batches(batches, schema)
