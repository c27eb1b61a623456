"""The one table reader: a file, or many parts, as a stream of Arrow columns."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import Chunk, Locator, is_dictionary_text, is_list, is_text
from longtail.io.columns import Selection, names_in
from longtail.io.file_table import FileTable
from longtail.io.json_lines import find_schema
from longtail.io.options import TextOptions
from longtail.io.parts import Input, Part, can_read_twice
from longtail.io.source import Lines, Source
from longtail.runtime.saving import PathLike

logger = logging.getLogger(__name__)


class TableReader:
    """A table that is read once, in chunks. Text gives text cells; other formats keep their types.

    `expected` are column names that the user has given, which tell a text file's header.
    The first part settles the columns' names, order and types.
    """

    def __init__(self, input: Input, options: TextOptions, *, expected: Sequence[str] = ()) -> None:
        if not input.is_one_file:
            options = replace(options, unnamed_range_index=False)
        self.input, self.options = input, options
        self._json_schema = self._survey_json()
        self.first = self._current = self._table(input.source, input.parts[0], options, expected)
        self._parts_done = 0
        self.columns, self.schema = self.first.columns, self.first.schema
        self.columns.file = input.name
        self._settle_null_columns()

    @property
    def delimiter(self) -> str | None:
        return self.first.text.layout.delimiter if self.first.text else None

    def share_read(self) -> float:
        return (self._parts_done + self._current.share_read()) / len(self.input.parts)

    def chunks(
        self, verbatim: Collection[int] = (), coded: Collection[int] = ()
    ) -> Iterator[Chunk]:
        """Columns in `verbatim` are only passed on, so their text is not trimmed.

        Text in `coded` may come as a dictionary, where the file stores it so.
        """
        return islice(self._chunks(verbatim, coded), self.options.most_chunks)

    def place(self, chunk: Chunk, position: int) -> Locator:
        return lambda row: f"{chunk.where(row)}, {self.columns.describe(position)}"

    def check_types(self, chunk: Chunk, positions: Collection[int], advice: str) -> None:
        for position in positions:
            if (kind := chunk.columns[position].type) != (first := self.schema[position].type):
                place = self.place(chunk, position)(0)
                raise TypeError(f"{place} holds {kind}, but {first} in the first file; {advice}")

    def _chunks(self, verbatim: Collection[int], coded: Collection[int]) -> Iterator[Chunk]:
        types = self.schema.types

        def conformed(cells: pa.Array, position: int) -> pa.Array:
            stays_coded = position in coded and is_dictionary_text(cells.type)
            return cells if stays_coded else _conformed(cells, types[position])

        for table, order in self._tables():
            self._current = table
            stored = table.chunks({order[at] for at in verbatim}, {order[at] for at in coded})
            for columns, where in stored:
                yield Chunk(
                    [conformed(columns[stored_at], at) for at, stored_at in enumerate(order)], where
                )
            self._parts_done += 1
        if not self.input.is_one_file:
            empty = self.input.empty_parts + len(self.input.parts) - self._parts_done
            skipped = f", and skipped {empty:,} that are empty" if empty else ""
            logger.info(f"Read {self._parts_done:,} file(s) as one table{skipped}")

    def _tables(self) -> Iterator[tuple[FileTable, list[int]]]:
        """Each part, and where in it each of the first part's columns is."""
        first = self.columns
        yield self.first, list(range(len(first)))
        options = replace(self.options, header_is_usual=first.has_header, is_later_part=True)
        alike = replace(options, delimiter=self.delimiter or options.delimiter)
        if self.first.text and self.first.text.layout.data_line == 0:
            alike = replace(alike, skip_rows=0)
        for source, part in self._opened(self.input.parts[1:]):
            part_options = options if part.is_named else alike
            table = self._table(source, part, part_options, first.names if first.has_header else ())
            name = self.first.source.name
            yield table, table.columns.matched_to(first.names, first.has_header, name)

    def _table(
        self, source: Source, part: Part, options: TextOptions, expected: Sequence[str]
    ) -> FileTable:
        return FileTable(source, options, expected, part.partition, self._json_schema)

    def _opened(self, parts: Sequence[Part]) -> Iterator[tuple[Source, Part]]:
        for part in parts:
            if source := self.input.open(part):
                with source:
                    yield source, part

    def _survey_json(self) -> pa.Schema | None:
        """A part with one row is one JSON object, which on its own could be a table by columns."""
        kinds = ("jsonl",) if self.input.is_one_file else ("jsonl", "json")
        if self.input.source.kind not in kinds or not can_read_twice(self.input.parts):
            return None

        def blocks() -> Iterator[tuple[str, Lines]]:
            for source, _ in self._opened(self.input.parts):
                if source.kind in kinds:
                    yield from ((source.name, block) for block in source.line_blocks())

        return find_schema(islice(blocks(), self.options.most_chunks))

    def _settle_null_columns(self) -> None:
        """A part in which a column is empty may have no type for it."""
        untyped = {i for i, kind in enumerate(self.schema.types) if _is_untyped(kind)}
        if not untyped or self._json_schema is not None or not can_read_twice(self.input.parts):
            return
        for table, order in self._tables():
            for at in [i for i in untyped if not _is_untyped(table.schema[order[i]].type)]:
                field = self.schema[at].with_type(table.schema[order[at]].type)
                self.schema, untyped = self.schema.set(at, field), untyped - {at}
            if not untyped:
                return


def _is_untyped(kind: pa.DataType) -> bool:
    return _family(kind) in (pa.null(), ("list", pa.null()))


def _family(kind: pa.DataType) -> object:
    """Equal for types that differ only in width or layout."""
    if pa.types.is_dictionary(kind):
        return _family(kind.value_type)
    if is_list(kind):
        return "list", _family(kind.value_type)
    return "text" if is_text(kind) else "integer" if pa.types.is_integer(kind) else kind


def _conformed(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """In the first part's type, where that changes no value. `check_types` refuses the rest."""
    if cells.type == kind:
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    families = {_family(cells.type), _family(kind)}
    # One gap in a part makes pandas write its integers as floats.
    is_gapped = (
        families == {"integer", pa.float64()}
        and pc.max(pc.abs(cells.cast("f8", safe=False))).as_py() < 2**53
    )
    if _is_untyped(cells.type) or len(families) == 1 or is_gapped:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return cells.cast(kind)
    return cells


def read_table(
    path: PathLike, *, columns: Selection | None = None, header: bool | None = None,
    delimiter: str | None = None, encoding: str | None = None, skip_rows: int | None = None,
    quotes: bool = True,
) -> pa.Table:  # fmt: skip
    """Read a file, a folder or a glob by the commands' rules, so that its ids get the same slots.

    Delimited text gives text columns, trimmed, with null for an empty cell: no type is guessed.
    Other formats keep their types. `columns` chooses by name, by number from 1 or by range.
    The other arguments settle what is otherwise guessed and logged.
    """
    options = TextOptions(header, delimiter, encoding, skip_rows, quotes)
    with Input(path, encoding=encoding) as input:
        reader = TableReader(input, options, expected=names_in(columns))
        positions = list(range(len(reader.columns)))
        if columns is not None:
            positions = [each.position for each in reader.columns.select(columns, "columns")]
        schema = pa.schema(reader.schema.field(position) for position in positions)
        batches = []
        for chunk in reader.chunks():
            reader.check_types(chunk, positions, "read the parts one at a time")
            batches.append(pa.record_batch([chunk.columns[i] for i in positions], schema=schema))
    return pa.Table.from_batches(batches, schema)
