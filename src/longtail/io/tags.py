"""A column of text whose cells each list some tags: `a|b`, `a;b`, `a, b` or `['a', 'b']`."""

import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import Locator, first_true

_SEPARATORS = "|;,"
_AS_LISTS = "save the column as lists, in Parquet or JSON lines"
# As JSON and Python write a list, if no item has an escape.
_QUOTED = r"""('[^'"\\]*'|"[^"\\]*")"""
_WRAPPED = r"^(\[.*\]|\{.*\}|\([^()]*,[^()]*\))$"  # A list, a set or a tuple among plain cells.
_BARE = r"""[^'",\s\[\]]+"""


def split_cells(cells: pa.Array, place: Locator) -> pa.Array | None:
    """Each cell's items, as a list of text. None if no cell has several, or brackets."""
    if pc.all(pc.match_substring_regex(cells, r"^\[.*\]$")).as_py():
        return _from_brackets(cells, place)
    firsts = {mark: first_true(pc.match_substring(cells, mark)) for mark in _SEPARATORS}
    found = sorted((row, mark) for mark, row in firsts.items() if row is not None)
    if len(found) > 1:
        (_, first), (row, second) = found[:2]
        raise ValueError(
            f"{place(row)}: either {first!r} or {second!r} could separate the tags, as in "
            f"{cells[row].as_py()[:60]!r}; use only one of them, or {_AS_LISTS}"
        )
    if not found:
        return None
    if (wrapped := first_true(pc.match_substring_regex(cells, _WRAPPED))) is not None:
        raise _unreadable(cells, wrapped, place)
    return pc.split_pattern(cells, found[0][1])


def _from_brackets(cells: pa.Array, place: Locator) -> pa.Array:
    inner = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(cells, 1, -1))
    is_quoted = pc.any(pc.match_substring_regex(inner, "^['\"]")).as_py()
    item = _QUOTED if is_quoted else _BARE
    is_sound = pc.match_substring_regex(inner, rf"^({item}(\s*,\s*{item})*)?$")
    if (row := first_true(pc.invert(is_sound))) is not None:
        raise _unreadable(cells, row, place)
    if is_quoted:
        return pc.split_pattern_regex(pc.utf8_slice_codeunits(inner, 1, -1), r"""['"]\s*,\s*['"]""")
    return pc.split_pattern(inner, ",")


def _unreadable(cells: pa.Array, row: int, place: Locator) -> ValueError:
    return ValueError(
        f"{place(row)}: {cells[row].as_py()[:60]!r} cannot be read as a list; write every cell "
        f'as a|b or every cell as ["a", "b"], or {_AS_LISTS}'
    )
