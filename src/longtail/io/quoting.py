"""Quoted cells, as people write them, rewritten into the strict form that Arrow parses.

A cell is quoted if, spaces aside, it starts and ends with a quote and doubles those inside.
Any other quote is ordinary text, except one that opens a cell and is not closed in it, or that a
backslash escapes there.
"""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

_QUOTE, _NEWLINE, _SPACE, _TAB = b'"\n \t'


class QuoteError(Exception):
    """Its argument is the number of lines before the cell."""


def _syntax(delimiter: str) -> tuple[str, str]:
    """Regular expressions: the characters that end a cell, and the padding round one."""
    if delimiter == " ":
        return r" \t\n", ""
    return re.escape(delimiter) + r"\n", " *" if delimiter == "\t" else r"[ \t]*"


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


def sampled_rows(text: str, delimiter: str, quotes: bool) -> Iterator[tuple[list[str], int, bool]]:
    """Each row's cells, its number of lines, and whether its quotes close. It is slow."""
    ends, pad = _syntax(delimiter)
    gap = r" *\t *| +(?![ \n])" if delimiter == " " else re.escape(delimiter)
    edge, quote = " *" if delimiter == " " else "", '"' if quotes else "(?!)"
    pattern = re.compile(
        rf'{edge}(?:({pad}){quote}((?:[^"]++|"")*+)"({pad})(?=[{ends}])'
        rf'|(?P<open>(?={pad}{quote}(?:[^"]++|"")*+\Z))?(?P<plain>[^{ends}]*))'
        rf"(?:{gap}|(?P<last>{edge}\n))"
    )
    cells, lines, is_whole = [], 0, True
    for cell in pattern.finditer(text + "\n"):
        is_plain = cell[2] is None
        cells.append(cell["plain"] if is_plain else cell[1] + cell[2].replace('""', '"') + cell[3])
        lines, is_whole = lines + cell[0].count("\n"), is_whole and cell["open"] is None
        if cell["last"]:
            yield cells, lines, is_whole
            cells, lines, is_whole = [], 0, True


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
        if match.lastgroup is None or (match["text"] and re.match(rb'"[^"]*\\"', match["text"])):
            raise QuoteError(data.count(b"\n", 0, match.start()))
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
