"""One file of any format as a table, with the columns that it states but does not store."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from longtail.io import networkx_edges
from longtail.io.arrays import naming_parse_errors
from longtail.io.cells import Chunk, Locator
from longtail.io.columns import Columns, normalize_name
from longtail.io.delimited import DelimitedText
from longtail.io.formats import NAMES
from longtail.io.json_lines import find_schema, json_chunks
from longtail.io.options import TextOptions
from longtail.io.source import Source
from longtail.io.typed_tables import TYPED_KINDS, open_typed

_UNNAMED_INDEX = "__index_level_0__"  # What pandas calls one that it stores.


class FileTable:
    """`json_schema` is that of all the parts, for JSON lines that could be read twice."""

    def __init__(
        self, source: Source, options: TextOptions, expected: Sequence[str],
        partition: dict[str, str | None], json_schema: pa.Schema | None,
    ) -> None:  # fmt: skip
        self.source, self.kind = source, source.kind
        self.text: DelimitedText | None = None
        self._rows_read, self._num_rows = 0, 0
        self._ranges: list[range] = []
        self._arrow_threads = options.arrow_threads
        has_header, index = True, list[str]()
        if self.kind == "networkx" and (options.delimiter or options.header or options.skip_rows):
            self.kind = "text"
        if self.kind == "text":
            in_file = [
                n for n in expected if normalize_name(n) not in map(normalize_name, partition)
            ]
            self.text = DelimitedText(source, options, in_file)
            self.schema = pa.schema((name, pa.string()) for name in self.text.layout.names)
            has_header = self.text.layout.has_header
        elif self.kind == "networkx":
            self.schema, has_header = networkx_edges.SCHEMA, False
            self._chunks = networkx_edges.networkx_chunks(source)
        elif self.kind == "jsonl" or (self.kind == "json" and json_schema is not None):
            self._open_json_lines(json_schema)
        elif self.kind in TYPED_KINDS:
            with naming_parse_errors(source):
                index = self._open_typed(options.unnamed_range_index)
                has_header = self.schema.names != [str(i + 1) for i in range(len(self.schema))]
        else:
            lines = "JSON lines (from pandas: orient='records', lines=True), " * (
                self.kind == "json"
            )
            raise ValueError(
                f"{source.name} is {NAMES[self.kind]}; a table is needed: {lines}CSV or Parquet"
            )
        if not len(self.schema):
            raise ValueError(f"{source.name} has no columns")
        stored = set(map(str.lower, self.schema.names))  # Some writers keep the column as well.
        self._constants = {k: value for k, value in partition.items() if k.lower() not in stored}
        for key in self._constants:
            name = key if has_header else str(len(self.schema) + 1)
            self.schema = self.schema.append(pa.field(name, pa.string()))
        self.columns = Columns(source.name, self.schema.names, has_header, index)
        self.columns.last -= len(self._constants)

    def share_read(self) -> float:
        return self._rows_read / self._num_rows if self._num_rows else self.source.share_read()

    def chunks(self, verbatim: Collection[int], coded: Collection[int]) -> Iterator[Chunk]:
        if self.text:
            self._chunks = self.text.chunks(verbatim)
        elif self.kind in TYPED_KINDS:
            self._chunks = self._typed_chunks(coded)
        for columns, where in self._chunks:
            start, rows = self._rows_read, len(columns[0])
            self._rows_read += rows
            ranges = (whole[start : start + rows] for whole in self._ranges)
            columns += [pa.array(np.arange(each.start, each.stop, each.step)) for each in ranges]
            columns += [
                pa.repeat(pa.scalar(v, pa.string()), rows) for v in self._constants.values()
            ]
            yield Chunk(columns, where)

    def _open_json_lines(self, schema: pa.Schema | None) -> None:
        self.kind, name, blocks = "jsonl", self.source.name, self.source.line_blocks()
        if schema is None:
            head = list(islice(blocks, 5))
            schema, blocks = find_schema((name, block) for block in head), chain(head, blocks)
        self.schema, self._chunks = schema, json_chunks(name, blocks, schema)

    def _open_typed(self, unnamed_range_index: bool) -> list[str]:
        """Gives the columns of pandas's index. One that is a range is only in the metadata."""
        self._typed = open_typed(self.source)
        self.schema, num_rows = self._typed.schema, self._typed.num_rows
        self._num_rows = num_rows or 0
        index = []
        for level in (self.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(level, str):
                index.append(level)
                continue
            values = range(level["start"], level["stop"], level["step"])
            if level["name"] is None and (values == range(len(values)) or not unnamed_range_index):
                continue
            if num_rows is None:
                num_rows = sum(batch.num_rows for batch in open_typed(self.source).read((), False))
            name = _UNNAMED_INDEX if level["name"] is None else str(level["name"])
            # Another length is that of a frame which was cut into parts; pandas drops it too.
            if len(values) == num_rows and name not in self.schema.names:
                self.schema = self.schema.append(pa.field(name, pa.int64()))
                self._ranges.append(values)
                index.append(name)
        return index

    def _typed_chunks(self, coded: Collection[int]) -> Iterator[Chunk]:
        def locator(first: int) -> Locator:
            return lambda row: f"{self.source.name}, row {first + row + 1:,}"

        with naming_parse_errors(self.source):
            for batch in self._typed.read(coded, self._arrow_threads):
                if batch.num_rows:
                    yield Chunk(batch.columns, locator(self._rows_read))
