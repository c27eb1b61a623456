"""Whether a row of cells is a header, judged by the rows below it."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import zip_longest

from longtail.io.columns import normalize_name

NUMBER = re.compile(r"[-+]?([0-9][0-9.,]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
NOT_AVAILABLE = ("na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>")

_HEX_ID = re.compile(r"(?=.*[0-9])[0-9a-f-]{6,}", re.IGNORECASE)
_USUAL_NAME = re.compile(
    r"(id|src|dst|source|target|from|to|head|tail|node|vertex|user|item|name|key|label|class|"
    r"split|weight|value|text|type|category|tag|query|feature|col|column)(node)?(id|s)?"
)
_COLUMNS_JUDGED = 64


class Verdict(Enum):
    HEADER = auto()
    PROBABLY_HEADER = auto()
    UNKNOWN = auto()
    PROBABLY_DATA = auto()
    DATA = auto()


def judge_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> Verdict:
    pairs = _columns(row, below)
    numbers = [top for top, _ in pairs if NUMBER.fullmatch(top)]
    word_over_numbers = any(_is_word(top) and _mostly_numbers(rest) for top, rest in pairs)
    if numbers:
        # Numbered columns, as pandas writes them: "id,0,1,2", ",0,1,2", or "0,1,2" over fractions.
        fractions = all(any("." in cell for cell in rest) for _, rest in pairs)
        from_zero = numbers[0] == "0" and len(numbers) == len(pairs) and (fractions or not row[0])
        if _counts_up(numbers) and (word_over_numbers or from_zero):
            return Verdict.PROBABLY_HEADER
        return Verdict.PROBABLY_DATA if word_over_numbers else Verdict.DATA
    usual = sum(bool(_USUAL_NAME.fullmatch(normalize_name(top))) for top, _ in pairs)
    repeats = {top for top, _ in pairs} & {cell for _, rest in pairs for cell in rest}
    if word_over_numbers or (usual and 2 * usual >= len(pairs) and not repeats):
        return Verdict.HEADER
    if repeats or any(_HEX_ID.fullmatch(top) for top, _ in pairs):
        return Verdict.DATA
    # Ids such as "u17" share a pattern, which their column's name does not.
    patterned = [(top, rest) for top, rest in pairs if rest and all(map(_has_digit, rest))]
    if any(not _has_digit(top) for top, _ in patterned):
        return Verdict.HEADER
    if any(_pattern(top) in map(_pattern, rest) for top, rest in patterned):
        return Verdict.PROBABLY_DATA
    return Verdict.PROBABLY_HEADER if usual else Verdict.UNKNOWN


def is_units(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether every column of numbers has a word or nothing in this row, and one has a word."""
    tops = [top for top, rest in _columns(row, below) if _mostly_numbers(rest)]
    return bool(tops) and all(map(_is_word, tops))


def _columns(row: Sequence[str], below: Sequence[Sequence[str]]) -> list[tuple[str, list[str]]]:
    row = row[:_COLUMNS_JUDGED]
    columns = zip_longest(row, *(each[: len(row)] for each in below), fillvalue="")
    return [(top, [cell for cell in rest if cell]) for top, *rest in columns if top]


def _is_word(cell: str) -> bool:
    return not (NUMBER.fullmatch(cell) or _HEX_ID.fullmatch(cell) or cell.lower() in NOT_AVAILABLE)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > 0.8 * len(cells)


def _counts_up(numbers: Sequence[str]) -> bool:
    values = [int(number) for number in numbers if number.isdecimal() and len(number) < 10]
    return len(values) > 1 and values == list(range(values[0], values[0] + len(numbers)))


def _has_digit(cell: str) -> bool:
    return re.search("[0-9]", cell) is not None


def _pattern(cell: str) -> str:
    return re.sub("[0-9]+", "0", cell)
