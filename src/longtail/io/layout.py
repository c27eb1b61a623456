"""Where a text file's table starts and how it is separated, found from its first lines."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from longtail.io.columns import listing, loosely
from longtail.io.header import NUMBER, Verdict, judge
from longtail.io.options import TextOptions, delimiter_name
from longtail.io.quoting import first_row

logger = logging.getLogger(__name__)

MAX_COLUMNS = 100_000

# In order of preference: a file with semicolons between cells may have commas inside them.
_DELIMITERS = ("\t", ";", ",", "|", " ")
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 1 << 18
_TITLE_ROWS = 20
_COMMENT = re.compile(r'\s*$|\s*"?[#%]')
_EXCEL_SEPARATOR = re.compile(r'"?sep=([ -~\t])"?\s*$', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    delimiter: str  # " " stands for any run of spaces.
    width: int  # Cells in each row.
    names: list[str]  # Fewer than `width` if every row ends with a delimiter.
    has_header: bool
    data_line: int  # Lines above the first row of data.
    padded: bool  # The first row has spaces round its delimiters.


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]
    padded: bool
    is_whole: bool


class _Reading(NamedTuple):
    """The sample, split by one delimiter."""

    delimiter: str
    rows: list[_Row]  # From the table's first row on, without blank ones.
    verdict: Verdict | None  # None where the first row holds the names that were asked for.
    width: int

    @property
    def fit(self) -> float:
        rows = self.rows[1:] if len(self.rows[0].cells) != self.width else self.rows
        return sum(len(row.cells) == self.width for row in rows) / len(rows)


def find_layout(
    file: str, suffix: str, lines: Sequence[str], options: TextOptions, *,
    expected: Sequence[str] = (),
) -> Layout:  # fmt: skip
    """`expected` are names that the header, if any, must hold. Every guess is logged."""
    top = options.skip_rows or 0
    if options.skip_rows is None:
        if stated := _EXCEL_SEPARATOR.match(lines[0]):
            options, top = replace(options, delimiter=options.delimiter or stated[1]), 1
        while top < len(lines) and _COMMENT.match(lines[top]):
            top += 1
    names = {loosely(name) for name in expected} if options.header is not False else set()
    delimiters = [options.delimiter] if options.delimiter else _DELIMITERS
    readings = [_read(lines, top, delimiter, options, names) for delimiter in delimiters]
    if not all(readings):
        hint = "; if its rows start with # or %, pass --skip-rows 0" if top else ""
        raise ValueError(f"{file} has no rows{hint}")
    reading = _choose(file, suffix, [each for each in readings if each])
    if reading.width > MAX_COLUMNS:
        raise ValueError(f"{file} has {reading.width:,} columns; the limit is {MAX_COLUMNS:,}")

    first = reading.rows[0]
    _report_skipped(file, lines, top, reading, options)
    if not _has_header(
        file, reading, options, options.header_is_usual and reading.delimiter != " "
    ):
        kept = reading.width
        if options.trailing_delimiter and not any(_cell(row, kept - 1) for row in reading.rows):
            kept -= 1
        numbers = [str(number) for number in range(1, kept + 1)]
        return Layout(reading.delimiter, reading.width, numbers, False, first.line, first.padded)
    header = list(first.cells)
    while not header[-1] and not any(_cell(row, len(header) - 1) for row in reading.rows):
        header.pop()
    return Layout(reading.delimiter, reading.width, header, True, first.next_line, first.padded)


def _cell(row: _Row, position: int) -> str:
    return row.cells[position] if position < len(row.cells) else ""


def _split(lines: Sequence[str], top: int, delimiter: str, quotes: bool) -> list[_Row]:
    rows: list[_Row] = []
    line = top
    characters = 0
    while line < len(lines) and len(rows) < _SAMPLE_ROWS:
        if characters > _SAMPLE_CHARACTERS and len(rows) > 4:
            break
        raw, used, is_whole = first_row(lines, line, delimiter, quotes)
        cells = [cell.strip(" \t") for cell in raw]
        if any(cells):
            padded = len(raw) > 1 and raw != cells and _all_padded(raw)
            rows.append(_Row(line, line + used, cells, padded, is_whole))
        characters += len(lines[line])
        line += used
    return rows


def _all_padded(cells: Sequence[str]) -> bool:
    return all(left.endswith(" ") or right.startswith(" ") for left, right in pairwise(cells))


def _read(
    lines: Sequence[str], top: int, delimiter: str, options: TextOptions, names: set[str]
) -> _Reading | None:
    rows = _split(lines, top, delimiter, options.quotes)
    guessing = options.skip_rows is None
    candidates = rows[: _TITLE_ROWS if guessing else 1]
    start = next((i for i, row in enumerate(candidates) if _holds(row, names)), None)
    if start is None and names and guessing and top:
        # A header written as a comment, as NumPy and SNAP do.
        comment = _split([lines[top - 1].lstrip("#% ")], 0, delimiter, options.quotes)
        comment = comment if comment and _holds(comment[0], names) else []
        comment = comment or _split([lines[top - 1]], 0, delimiter, options.quotes)
        if comment and _holds(comment[0], names):
            rows, start = [comment[0]._replace(line=top - 1, next_line=top), *rows], 0
    if not rows:
        return None
    is_named = start is not None
    if start is None:
        start = _below_title(rows, options.header) if guessing else 0
    # The lines of a cell that outruns the sample say nothing of the layout.
    rows = [rows[start], *takewhile(lambda row: row.is_whole, rows[start + 1 :])]
    verdict = None if is_named else _judge(rows, 0)
    width = len(rows[0].cells)
    # Some programs end every row but the header with a delimiter.
    spare = rows[1:] and all(len(row.cells) == width + 1 and not row.cells[-1] for row in rows[1:])
    if spare and verdict in (None, Verdict.HEADER) and options.header is not False:
        width += 1
    return _Reading(delimiter, rows, verdict, width)


def _holds(row: _Row, names: set[str]) -> bool:
    return bool(names) and names <= {loosely(cell) for cell in row.cells}


def _judge(rows: Sequence[_Row], index: int) -> Verdict:
    return judge(rows[index].cells, [row.cells for row in rows[index + 1 :]])


def _below_title(rows: Sequence[_Row], header: bool | None) -> int:
    """The table's first row. Without good evidence of a title, a short row is ragged data."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    used = {i for row in rows if len(row.cells) == width for i, c in enumerate(row.cells) if c}
    spare = width > 2 and width - 1 not in used
    full = [
        index
        for index, row in enumerate(rows[:_TITLE_ROWS])
        if len(row.cells) == width or (spare and _is_short_header(rows, index, width))
        if all(row.cells[i] for i in used if i)
    ]
    after_blank = [i for i in full if i and rows[i].line > rows[i - 1].next_line]
    # With no header, the first row of data may have gaps; only a blank row sets it off.
    is_set_off = len(rows) > 2 and rows[1].line > rows[0].next_line
    gapped = [1] if is_set_off and len(rows[1].cells) == width else []
    for index in [*gapped, *after_blank[:1], *full[:1]]:
        if index == 0 or len(rows) == index + 1:
            continue
        above = rows[:index]
        # One table has one header: rows of data above this one mean that it is no title.
        is_data = any(len(row.cells) == width and NUMBER.fullmatch(row.cells[0]) for row in above)
        may_be_header = header is not False and index in full and not is_data
        if may_be_header and _judge(rows, index) is Verdict.HEADER:
            words = width > 1 or all(" " in row.cells[0] for row in above)
            if words and (index == full[0] or _judge(rows, full[0]) is not Verdict.DATA):
                return index
        if width > 1 and all(_could_be_title(row) for row in above):
            bare = all(len(row.cells) == 1 for row in above)
            over_numbers = NUMBER.fullmatch(rows[index].cells[0])
            if (bare and (header or index in after_blank)) or (
                over_numbers and (bare or rows[1].line > rows[0].next_line)
            ):
                return index
    return 0


def _is_short_header(rows: Sequence[_Row], index: int, width: int) -> bool:
    """A header may lack the delimiter that ends every other row. So may a title above a header."""
    pair = rows[index : index + 2]
    if [len(row.cells) for row in pair] != [width - 1, width]:
        return False
    upper, lower = (judge(row.cells, []) is Verdict.HEADER for row in pair)
    return (upper and not lower) or _judge(rows, index + 1) is not Verdict.HEADER


def _could_be_title(row: _Row) -> bool:
    return not any(row.cells[1:]) and not NUMBER.fullmatch(row.cells[0])


def _choose(file: str, suffix: str, readings: list[_Reading]) -> _Reading:
    if len(readings) == 1:
        return readings[0]
    tables = [each for each in readings if each.width > 1 and _is_plausible(each, suffix)]
    named = [each for each in readings if each.verdict is None]
    if named and not any(each.verdict is None for each in tables):
        tables = []  # The name that was asked for has a line to itself.
    if not tables:
        # One column. A delimiter further down must be an error, not part of an id.
        split = (e for e in readings[:3] if 2 * sum(len(r.cells) > 1 for r in e.rows) > len(e.rows))
        return next(split, readings[_DELIMITERS.index("\t" if suffix == ".tsv" else ",")])
    best = max(tables, key=lambda each: (each.fit > 0.5 and each.verdict is None, each.fit))
    rivals = [e for e in tables if e is not best and e.fit == best.fit and e.delimiter != " "]
    if rivals and best.delimiter != "\t" and best.verdict is not None:
        logger.warning(
            f"{file}: cells could be separated by {delimiter_name(best.delimiter)} or by "
            f"{delimiter_name(rivals[0].delimiter)}; taking the first (--delimiter settles it)"
        )
    return best


def _is_plausible(reading: _Reading, suffix: str) -> bool:
    """Spaces and pipes also occur inside cells, so they must earn their place."""
    if reading.delimiter not in " |":
        return True
    cells = [cell for row in reading.rows[1:] or reading.rows for cell in row.cells]
    if reading.delimiter == " " and cells and all(map(NUMBER.fullmatch, cells)):
        return True
    if reading.delimiter == " " and suffix in (".csv", ".tsv"):
        return reading.verdict is None and reading.fit == 1
    return reading.fit > 0.6


def _has_header(file: str, reading: _Reading, options: TextOptions, usual: bool) -> bool:
    if options.header is not None:
        return options.header
    if reading.verdict is None:
        return True
    first, flag = reading.rows[0], options.header_flag
    header = reading.verdict in (Verdict.HEADER, Verdict.PROBABLY_HEADER) or (
        reading.verdict is Verdict.UNKNOWN and usual
    )
    sure = reading.verdict in (Verdict.HEADER, Verdict.DATA)
    role, other = ("the header", f"--no-{flag}") if header else ("data", f"--{flag}")
    cells = "" if sure else f" ({listing(first.cells)})"
    logger.log(
        logging.INFO if sure else logging.WARNING,
        f"{file}: line {first.line + 1}{cells} is taken as {role}; if it is not, pass {other}",
    )
    return header


def _report_skipped(
    file: str, lines: Sequence[str], top: int, reading: _Reading, options: TextOptions
) -> None:
    start = reading.rows[0].line
    if options.skip_rows is not None:
        return
    if start > top:
        logger.info(f"{file}: the table is taken to start on line {start + 1}, below a title")
    elif start and re.match(r'"?[#%]\w', last := lines[start - 1]):
        cells = first_row([last], 0, reading.delimiter, options.quotes).cells
        if len(cells) == reading.width:
            logger.warning(
                f"{file}: line {start} ({last[:40]!r}) is taken as a comment; "
                "if it belongs to the table, say where that starts with --skip-rows"
            )
