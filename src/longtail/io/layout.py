"""Where a text file's table starts and how it is separated, found from its first lines."""

import logging
import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from longtail.io.columns import format_names, normalize_name
from longtail.io.formats import refuse_other_text
from longtail.io.header import NUMBER, Verdict, is_units, judge_header
from longtail.io.options import TextOptions, delimiter_name
from longtail.io.quoting import sampled_rows

logger = logging.getLogger(__name__)

_MAX_COLUMNS = 100_000

# In order of preference: a file with semicolons between cells may have commas inside them.
_DELIMITERS = ("\t", ";", ",", "|", "\x01", " ")
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 1 << 18
_TITLE_ROWS = 20
_COMMENT = re.compile(r'\s*$|\s*"?[#%]')
_PROSE = re.compile(r"[^\w ]|\b(and|to|or|of|then|with)\b", re.IGNORECASE)
_EXCEL_SEPARATOR = re.compile(r'"?sep=([ -~\t])"?\s*$', re.IGNORECASE)


class _Layout(NamedTuple):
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


class _Candidate(NamedTuple):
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
) -> _Layout:  # fmt: skip
    """`expected` are names that the header, if any, must hold. Every guess is logged."""
    if options.delimiter is None:
        refuse_other_text(file, suffix, lines)
    top = options.skip_rows or 0
    if options.skip_rows is None:
        if stated := _EXCEL_SEPARATOR.match(lines[0]):
            options, top = replace(options, delimiter=options.delimiter or stated[1]), 1
        while top < len(lines) and _COMMENT.match(lines[top]):
            top += 1
    names = {normalize_name(name) for name in expected} if options.header is not False else set()
    delimiters = [options.delimiter] if options.delimiter else _DELIMITERS
    candidates = [_read(lines, top, delimiter, options, names) for delimiter in delimiters]
    if not all(candidates):
        hint = "; if its rows start with # or %, pass --skip-rows 0" if top else ""
        raise ValueError(f"{file} has no rows{hint}")
    candidate = _choose(file, suffix, [each for each in candidates if each])
    if candidate.width > _MAX_COLUMNS:
        raise ValueError(f"{file} has {candidate.width:,} columns; the limit is {_MAX_COLUMNS:,}")

    rows, width, first = candidate.rows, candidate.width, candidate.rows[0]
    if options.skip_rows is None:
        _report_skipped(file, lines, top, candidate, options.quotes)
    if not _has_header(file, candidate, options):
        spare = options.trailing_delimiter and not any(_cell(row, width - 1) for row in rows)
        numbers = [str(number + 1) for number in range(width - spare)]
        return _Layout(candidate.delimiter, width, numbers, False, first.line, first.padded)
    header = list(first.cells)
    while not header[-1] and not any(_cell(row, len(header) - 1) for row in rows):
        header.pop()
    if rows[2:] and is_units(rows[1].cells, [row.cells for row in rows[2:]]):
        logger.warning(
            f"{file}: line {rows[1].line + 1} ({format_names(rows[1].cells)}) is taken as data; "
            "if it holds units or more of the header, remove it"
        )
    return _Layout(candidate.delimiter, width, header, True, first.next_line, first.padded)


def _cell(row: _Row, position: int) -> str:
    return row.cells[position] if position < len(row.cells) else ""


def _split(lines: Sequence[str], top: int, delimiter: str, quotes: bool) -> list[_Row]:
    rows, line, characters = list[_Row](), top, 0
    for raw, used, is_whole in sampled_rows("\n".join(lines[top:]), delimiter, quotes):
        if any(cells := [cell.strip(" \t") for cell in raw]):
            gaps = (left.endswith(" ") or right.startswith(" ") for left, right in pairwise(raw))
            rows.append(_Row(line, line + used, cells, len(raw) > 1 and all(gaps), is_whole))
        line, characters = line + used, characters + sum(map(len, raw)) + len(raw)
        if len(rows) == _SAMPLE_ROWS or (characters > _SAMPLE_CHARACTERS and len(rows) > 4):
            break
    return rows


def _read(
    lines: Sequence[str], top: int, delimiter: str, options: TextOptions, names: set[str]
) -> _Candidate | None:
    rows = _split(lines, top, delimiter, options.quotes)
    guessing = options.skip_rows is None
    if _has_row_names(rows, lines) and options.header is not False:
        rows[0].cells.insert(0, "")
    first_rows = rows[: _TITLE_ROWS if guessing else 1]
    start = next((i for i, row in enumerate(first_rows) if _holds(row, names)), None)
    if start is None and guessing and top:  # A header written as a comment, as NumPy and SNAP do.
        usual = options.usual_names if options.header is None and not names else frozenset()
        for text in (lines[top - 1].lstrip("#% "), lines[top - 1]):
            for row in _split([text], 0, delimiter, options.quotes) if start is None else ():
                if _holds(row, names) or _is_usual_header(row, rows, delimiter, usual):
                    rows, start = [row._replace(line=top - 1, next_line=top), *rows], 0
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
    return _Candidate(delimiter, rows, verdict, width)


def _has_row_names(rows: Sequence[_Row], lines: Sequence[str]) -> bool:
    """R's write.table quotes every name, and starts each row with one that the header lacks."""
    if len(rows) < 2 or not 2 < lines[rows[0].line].count('"') == 2 * len(rows[0].cells):
        return False
    fit = (len(r.cells) == len(rows[0].cells) + 1 and lines[r.line][0] == '"' for r in rows[1:])
    return all(fit) and bool(rows[1].cells[-1]) and _judge(rows, 1) is not Verdict.HEADER


def _is_usual_header(row: _Row, below: Sequence[_Row], delimiter: str, usual: Set[str]) -> bool:
    """Prose is words between spaces too, so there one usual name is not enough."""
    known = [normalize_name(cell) in usual for cell in row.cells]
    if delimiter == " " and (sum(known) < 2 or not known[0] or _PROSE.search(" ".join(row.cells))):
        return False
    fits = bool(below) and len(row.cells) == len(below[0].cells) > 1
    return fits and any(known) and _judge(below, 0) is not Verdict.HEADER


def _holds(row: _Row, names: set[str]) -> bool:
    return bool(names) and names <= {normalize_name(cell) for cell in row.cells}


def _judge(rows: Sequence[_Row], index: int) -> Verdict:
    return judge_header(rows[index].cells, [row.cells for row in rows[index + 1 :]])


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
    upper, lower = (judge_header(row.cells, []) is Verdict.HEADER for row in pair)
    return (upper and not lower) or _judge(rows, index + 1) is not Verdict.HEADER


def _could_be_title(row: _Row) -> bool:
    return not any(row.cells[1:]) and not NUMBER.fullmatch(row.cells[0])


def _choose(file: str, suffix: str, candidates: list[_Candidate]) -> _Candidate:
    if len(candidates) == 1:
        return candidates[0]
    tables = [each for each in candidates if each.width > 1 and _is_plausible(each, suffix)]
    named = [each for each in candidates if each.verdict is None]
    if named and not any(each.verdict is None for each in tables):
        tables = []  # The name that was asked for has a line to itself.
    if not tables:
        # One column. A delimiter further down must be an error, not part of an id.
        split = (
            e for e in candidates[:3] if 2 * sum(len(r.cells) > 1 for r in e.rows) > len(e.rows)
        )
        return next(split, candidates[_DELIMITERS.index("\t" if suffix == ".tsv" else ",")])
    best = max(tables, key=lambda each: (each.fit > 0.5 and each.verdict is None, each.fit))
    rivals = [e for e in tables if e is not best and e.fit == best.fit and e.delimiter != " "]
    if rivals and best.delimiter != "\t" and best.verdict is not None:
        logger.warning(
            f"{file}: cells could be separated by {delimiter_name(best.delimiter)} or by "
            f"{delimiter_name(rivals[0].delimiter)}; taking the first (--delimiter settles it)"
        )
    return best


def _is_plausible(candidate: _Candidate, suffix: str) -> bool:
    """Spaces and pipes also occur inside cells, so they must earn their place."""
    if candidate.delimiter not in " |":
        return True
    cells = [cell for row in candidate.rows[1:] or candidate.rows for cell in row.cells]
    if candidate.delimiter == " " and cells and all(map(NUMBER.fullmatch, cells)):
        return True
    if candidate.delimiter == " " and suffix in (".csv", ".tsv"):
        return candidate.verdict is None and candidate.fit == 1
    return candidate.fit > 0.6


def _has_header(file: str, candidate: _Candidate, options: TextOptions) -> bool:
    if options.header is not None or candidate.verdict is None:
        return options.header is not False
    first, flag, verdict = candidate.rows[0], options.header_flag, candidate.verdict
    if options.is_later_part:
        return verdict is Verdict.HEADER or (
            options.header_is_usual and verdict is not Verdict.DATA
        )
    known = {"", *options.usual_names} if options.usual_names else ()
    if first.cells[1:] == ["0"] and normalize_name(first.cells[0]) in known:
        verdict = Verdict.HEADER if not first.cells[0] else Verdict.PROBABLY_HEADER  # A Series.
    header = verdict in (Verdict.HEADER, Verdict.PROBABLY_HEADER) or (
        verdict is Verdict.UNKNOWN and options.header_is_usual and candidate.delimiter != " "
    )
    sure = verdict in (Verdict.HEADER, Verdict.DATA)
    role, other = ("the header", f"--no-{flag}") if header else ("data", f"--{flag}")
    cells = "" if sure else f" ({format_names(first.cells)})"
    logger.log(
        logging.INFO if sure else logging.WARNING,
        f"{file}: line {first.line + 1}{cells} is taken as {role}; if it is not, pass {other}",
    )
    return header


def _report_skipped(
    file: str, lines: Sequence[str], top: int, candidate: _Candidate, quotes: bool
) -> None:
    """With a warning, if one of the lines has as many cells as a row and is not "# prose"."""
    if start := candidate.rows[0].line:
        like_rows = [
            format_names(row.cells)
            for row in _split(lines[:start], max(top - 1, 0), candidate.delimiter, quotes)
            if len(row.cells) == candidate.width and all(row.cells)
            if not re.match(r"[#%]+(\s|$)|sep=", lines[row.line])
        ]
        advice = f" ({like_rows[0]}); if they belong to it, pass --skip-rows" if like_rows else ""
        logger.log(
            logging.WARNING if like_rows else logging.INFO,
            f"{file}: skipped {start:,} line(s) of comments or titles above the table{advice}",
        )
