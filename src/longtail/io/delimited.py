"""Delimited text as a stream of chunks of text cells.

The text is cut into blocks of whole rows here, and each block is parsed alone. That bounds memory,
keeps line numbers, and lets irregular rows be mended in the block that has them.
"""

import codecs
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from longtail.io.cells import Chunk, Locator, first_true, trimmed
from longtail.io.layout import find_layout
from longtail.io.options import TextOptions, delimiter_name
from longtail.io.pipeline import ordered_map
from longtail.io.quoting import QuoteError, outside, single_spaced, strict_rows
from longtail.io.source import MAX_ROW_BYTES, Lines, Source

logger = logging.getLogger(__name__)

_COMPILED_FROM_BYTES = 1 << 20  # A smaller file would not repay loading the compiler.
_SAMPLE_BYTES = 1 << 20
_SAMPLE_LINES = 10_000
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_NO_SPANS = np.empty((0, 2), np.int64)


class _Block(NamedTuple):
    data: bytes  # Whole rows, strictly quoted.
    spans: np.ndarray  # The quoted cells.
    first_line: int

    def rows(self) -> Iterator[tuple[int, bytes]]:
        """Each row with its line number. For messages: it is slow."""
        newlines = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))
        start, line = 0, self.first_line
        for end in outside(self.spans, newlines).tolist():
            yield line, self.data[start:end]
            line += self.data.count(b"\n", start, end + 1)
            start = end + 1


def _without_blank_rows(cells: list[pa.Array]) -> list[pa.Array]:
    """Spreadsheets write a blank row as bare delimiters."""
    blank = None
    for column in cells:
        empty = pc.equal(pc.ascii_trim(column, " \t"), "").fill_null(True)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return cells
    return [column.filter(pc.invert(blank)) for column in cells]


class DelimitedText:
    def __init__(self, source: Source, options: TextOptions, expected: Sequence[str]) -> None:
        self._file, self._quotes = source.name, options.quotes
        self._text, self._head = source.line_blocks(), b""
        for block in self._text:
            self._head += block.data
            if len(self._head) >= _SAMPLE_BYTES and self._head.count(b"\n") > 4:
                break
        sample = self._head.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        lines = [line.decode("utf-8", "surrogateescape") for line in sample]
        self.layout = find_layout(source.name, source.suffix, lines, options, expected=expected)
        if re.search("[\udc80-\udcff]", "".join(self.layout.names)):
            raise self._not_utf8(self.layout.data_line)

    def chunks(self, verbatim: Collection[int]) -> Iterator[Chunk]:
        """Columns in `verbatim` keep their spaces, unless the whole file is padded."""
        verbatim = () if self.layout.padded else verbatim
        skipped = 0
        for chunk, blank in ordered_map(lambda b: self._chunk(b, verbatim), self._blocks()):
            skipped += blank
            if chunk.num_rows:
                yield chunk
        if skipped:
            logger.info(f"{self._file}: skipped {skipped:,} row(s) of empty cells")

    def _chunk(self, block: _Block, verbatim: Collection[int]) -> tuple[Chunk, int]:
        """The block's rows, and how many more were blank."""
        cells = self._parse(block)
        rows = len(cells[0])
        if self._may_be_padded(block.data):  # Most files of ids have not one space to trim.
            cells = [c if i in verbatim else trimmed(c) for i, c in enumerate(cells)]
        if self.layout.width > 1:
            cells = _without_blank_rows(cells)
        chunk = Chunk(cells[: len(self.layout.names)], self._locator(block))
        self._check(chunk, spare=cells[len(self.layout.names) :])
        return chunk, rows - chunk.num_rows

    def _blocks(self) -> Iterator[_Block]:
        above, rest, line = self.layout.data_line, b"", 0
        body, self._head = b"".join(self._head.split(b"\n", above)[above:]), b""
        for text, first in chain([Lines(body, above + 1)], self._text):
            line = first - rest.count(b"\n")
            block, rest = self._whole_rows(rest + text, line)
            if block.data:
                yield block
            if rest:
                line += block.data.count(b"\n")
            if len(rest) > MAX_ROW_BYTES:
                break
        if rest.strip() or len(rest) > MAX_ROW_BYTES:
            raise self._unclosed(line)

    def _whole_rows(self, rows: bytes, line: int) -> tuple[_Block, bytes]:
        """The rows that these lines complete, and the lines that are left for the next call."""
        rest, spans = b"", _NO_SPANS
        if self.layout.width == 1:
            # Blank lines are missing values only if a row follows them, so they wait for one.
            filled = len(rows.rstrip(b" \t\n"))
            end = rows.index(b"\n", filled) + 1 if filled else 0
            rows, rest = rows[:end], rows[end:]
        if self._quotes and b'"' in rows:
            try:
                rows, unfinished, spans = strict_rows(rows, self.layout.delimiter)
            except QuoteError as error:
                raise self._unclosed(line + error.args[0]) from None
            rest = unfinished + rest
        return _Block(rows, spans, line), rest

    def _parse(self, block: _Block) -> list[pa.Array]:
        data = block.data
        if self.layout.delimiter == " ":
            data = single_spaced(data, block.spans)
        if len(data) >= _COMPILED_FROM_BYTES:
            from longtail.io.plain_rows import plain_columns

            if cells := plain_columns(data, self.layout.delimiter, self.layout.width):
                return cells
        if data.startswith(codecs.BOM_UTF8):
            data = codecs.BOM_UTF8 + data  # Arrow drops one, but here it belongs to a cell.
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise self._not_utf8(block.first_line + data.count(b"\n", 0, error.start)) from None
        ragged: list[Any] = []

        def skip_if_blank(row: Any) -> str:
            ragged.extend([] if self._is_blank(row.text.encode()) else [row])
            return "error" if ragged else "skip"

        try:
            return self._read(data, skip_if_blank)
        except pa.ArrowInvalid:
            if not ragged:
                raise
        raise self._ragged(block, data, ragged[0])

    def _read(self, data: bytes, on_ragged_row: Any) -> list[pa.Array]:
        names = [str(index) for index in range(self.layout.width)]
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.layout.delimiter,
                quote_char='"' if self._quotes else False,
                newlines_in_values=b'"' in data,  # Allowing them slows the parser.
                ignore_empty_lines=self.layout.width > 1,
                invalid_row_handler=on_ragged_row,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _may_be_padded(self, data: bytes) -> bool:
        blanks = {" ": b"", "\t": b" "}.get(self.layout.delimiter, b" \t")
        return any(mark in data for mark in b'"' + blanks)

    def _is_blank(self, row: bytes) -> bool:
        empty = rb'[ \t]*+(?:"[ \t]*")?[ \t]*+' if self._quotes else rb"[ \t]*+"
        cells = row.split(self.layout.delimiter.encode())
        return all(re.fullmatch(empty, cell) for cell in cells)

    def _locator(self, block: _Block) -> Locator:
        def where(row: int) -> str:
            keep_blank = self.layout.width == 1
            lines = (line for line, text in block.rows() if keep_blank or not self._is_blank(text))
            line = next(line for index, line in enumerate(lines) if index == row)
            return f"{self._file}, line {line:,}"

        return where

    def _check(self, chunk: Chunk, spare: list[pa.Array]) -> None:
        for column in spare:
            if (row := first_true(trimmed(column).is_valid())) is not None:
                raise ValueError(
                    f"{chunk.where(row)}: {column[row].as_py()!r} is in a column that the header "
                    "does not name; name it in a header, or remove the cell"
                )
        names = self.layout.names
        if len(names) == 1 or not chunk.num_rows:
            return
        if _TOTAL.fullmatch(chunk.columns[0][-1].as_py() or ""):
            where = chunk.where(chunk.num_rows - 1)
            logger.warning(f"{where} is taken as data; if it is a row of totals, remove it")
        if not self.layout.has_header:
            return
        row = first_true(pc.equal(chunk.columns[-1], names[-1]))
        if row is not None and [c[row].as_py() for c in chunk.columns[1:]] == names[1:]:
            logger.warning(
                f"{chunk.where(row)} repeats the header and is taken as data; "
                "if files were joined end to end, remove it"
            )

    def _ragged(self, block: _Block, data: bytes, row: Any) -> ValueError:
        start = (b"\n" + data).find(b"\n" + row.text.encode() + b"\n")
        line = block.first_line + data.count(b"\n", 0, max(start, 0))
        return ValueError(
            f"{self._file}, line {line:,}: {row.actual_columns} cell(s) where the table has "
            f"{self.layout.width}: {row.text[:60]!r}. Mend the row if the file is ragged or "
            f"truncated; if cells are not separated by {delimiter_name(self.layout.delimiter)}, "
            "pass --delimiter; if the table starts lower, --skip-rows; name an index in the header"
        )

    def _unclosed(self, line: int) -> ValueError:
        return ValueError(
            f"{self._file}, line {line:,}: a quote opens a cell and does not close it. The file "
            "may be truncated; if its quotes are ordinary text, pass --no-quotes; if it has "
            "\\\" for a quote, as Spark writes by default, write it with the option escape='\"'"
        )

    def _not_utf8(self, line: int) -> ValueError:
        return ValueError(
            f"{self._file}, line {line:,} is not UTF-8; name the file's encoding, "
            "such as --encoding cp1252 for a Western Windows program"
        )
