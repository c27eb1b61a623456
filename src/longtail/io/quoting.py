"""Quoted cells, as people write them, rewritten into the strict form that Arrow parses.

A cell is quoted if, spaces aside, it starts and ends with a quote and doubles those inside.
Any other quote is ordinary text, except one that opens a cell and is not closed in it.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

_QUOTE, _NEWLINE, _SPACE, _TAB = b'"\n \t'


class UnclosedQuoteError(Exception):
    def __init__(self, lines_before: int) -> None:
        self.lines_before = lines_before


class SampledRow(NamedTuple):
    cells: list[str]
    lines: int
    is_whole: bool  # Otherwise the lines ran out inside a quoted cell, which is read as text.


def _syntax(delimiter: str) -> tuple[str, str]:
    """Regular expressions: the characters that end a cell, and the padding round one."""
    if delimiter == " ":
        return r" \t\n", ""
    return re.escape(delimiter) + r"\n", " *" if delimiter == "\t" else r"[ \t]*"


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    ends, pad = _syntax(delimiter)
    return re.compile(
        rf'({pad})"((?:[^"]++|"")*+)"({pad})(?=[{ends}]|\Z)'
        rf'|(?P<open>(?={pad}"(?:[^"]++|"")*+\Z))?[^{ends}]*'
    )


@cache
def _opening_quote_pattern(delimiter: str) -> re.Pattern[bytes]:
    ends, pad = _syntax(delimiter)
    return re.compile(
        rf"(?<![^{ends}]){pad}(?:"
        rf'(?P<quoted>"(?:[^"]++|"")*+"){pad}(?=[{ends}])'
        rf'|(?P<open>"(?:[^"]++|"")*+\Z)'
        rf'|(?P<text>"[^"{ends}]*"[^{ends}]*)'
        rf'|")'.encode()
    )


def first_row(lines: Sequence[str], start: int, delimiter: str, quotes: bool) -> SampledRow:
    """The row that starts on this line. For samples: it is slow."""
    count = 1
    while True:
        row = _row_of("\n".join(lines[start : start + count]), delimiter, quotes)
        if row.is_whole or start + count >= len(lines):
            return row
        count *= 4


def _row_of(text: str, delimiter: str, quotes: bool) -> SampledRow:
    gap = re.compile(r" *\t *| +" if delimiter == " " else re.escape(delimiter))
    text = text.strip(" ") if delimiter == " " else text
    if not quotes or '"' not in text:
        return SampledRow(gap.split(text), 1, is_whole=True)
    cells, position, is_whole = [], 0, True
    while cell := _cell_pattern(delimiter).match(text, position):
        quoted = cell[2] is not None
        cells.append(cell[1] + cell[2].replace('""', '"') + cell[3] if quoted else cell[0])
        is_whole &= cell["open"] is None
        position = cell.end()
        if not (separator := gap.match(text, position)):
            break
        position = separator.end()
    return SampledRow(cells, 1 + text.count("\n", 0, position), is_whole)


def strict_rows(data: bytes, delimiter: str) -> tuple[bytes, bytes, np.ndarray]:
    """Split whole lines into (whole rows, strictly quoted; the rest; the rows' quoted spans).

    The rest is a row whose quoted cell is still open. Spans are [n, 2]: first and last quote.
    """
    codes = np.frombuffer(data, np.uint8)
    marks = np.flatnonzero(codes == _QUOTE)
    if not _is_strict(codes, marks, delimiter):
        data, marks = _rewritten(data, delimiter)
    spans = marks[: len(marks) // 2 * 2].reshape(-1, 2)
    if len(marks) % 2 == 0:
        return data, b"", spans
    end = data.rfind(b"\n", 0, marks[-1])
    while end >= 0 and (index := np.searchsorted(marks, end)) % 2:
        end = data.rfind(b"\n", 0, marks[index - 1])
    return data[: end + 1], data[end + 1 :], spans[spans[:, 0] < end]


def _is_strict(codes: np.ndarray, marks: np.ndarray, delimiter: str) -> bool:
    """Whether quotes alternate between opening a cell and closing it, or are doubled."""
    borders = np.zeros(256, bool)
    borders[[_QUOTE, _NEWLINE, ord(delimiter)]] = True
    # The data ends with a line end, so index -1 serves for a quote at the very start.
    return bool(borders[codes[marks[0::2] - 1]].all() and borders[codes[marks[1::2] + 1]].all())


def _rewritten(data: bytes, delimiter: str) -> tuple[bytes, np.ndarray]:
    pieces, marks, position, size = [], [], 0, 0
    for match in _opening_quote_pattern(delimiter).finditer(data):
        if match.lastgroup is None:
            raise UnclosedQuoteError(data.count(b"\n", 0, match.end() - 1))
        cell = match[match.lastgroup]
        if match.lastgroup == "text":
            cell = b'"' + cell.replace(b'"', b'""') + b'"'
        pieces += [data[position : match.start()], cell]
        size += match.start() - position
        marks += [size] if match.lastgroup == "open" else [size, size + len(cell) - 1]
        size += len(cell)
        position = match.end()
    return b"".join([*pieces, data[position:]]), np.array(marks, np.int64)


def outside(spans: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Those of the positions that lie in no quoted span."""
    return positions[np.searchsorted(spans.ravel(), positions) % 2 == 0]


def single_spaced(data: bytes, spans: np.ndarray) -> bytes:
    """Whitespace-separated rows with one space between cells. Each tab is one separator."""
    if not (b"\t" in data or b"  " in data or b"\n " in data or b" \n" in data or data[:1] == b" "):
        return data
    codes = np.frombuffer(data, np.uint8)
    spaces = outside(spans, np.flatnonzero(codes == _SPACE))
    keep = np.ones(len(codes), bool)
    keep[spaces] = False
    # A run of spaces leaves one behind, unless it touches a tab or a line end.
    firsts = spaces[codes[spaces - 1] != _SPACE]
    lasts = spaces[codes[spaces + 1] != _SPACE]
    breaks = (_NEWLINE, _TAB)
    keep[firsts[~np.isin(codes[firsts - 1], breaks) & ~np.isin(codes[lasts + 1], breaks)]] = True
    spaced = codes.copy()
    spaced[outside(spans, np.flatnonzero(codes == _TAB))] = _SPACE
    return spaced[keep].tobytes()
