"""What a cell means: as an id, as an integer, as a number."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

logger = logging.getLogger(__name__)

# Says where a row of a column is, for a message: "edges.csv, line 7, column 'src'".
Place = Callable[[int], str]

# What pandas and spreadsheets make of an integer id.
_MANGLED_INTEGER = "|".join(
    [
        r"^-?\d+[.,]0+$",  # 12.0
        r"^-?\d([.,]\d+)?[eE]\+\d+$",  # 1.2E+18
        r"^-?\d{1,3}(([,'\pZ]\d{3})+|(\.\d{3}){1,2})$",  # 1,234; but not an IP address
        r"^(\x{2212}\d+|\(\d+\)|\d+-)$",  # Other ways to write a negative.
        r"^[\x{ff10}-\x{ff19}]+$",  # Full-width digits.
    ]
)
_ROWS_CHECKED_FOR_MANGLING = 1000


class Chunk(NamedTuple):
    """Some rows of a table."""

    columns: list[pa.Array]
    where: Place

    @property
    def num_rows(self) -> int:
        return len(self.columns[0])


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def text_buffers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of a `pa.string()` array, not copied."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return bounds, np.frombuffer(data or b"", np.uint8)


def null_where(cells: pa.Array, condition: pa.Array) -> pa.Array:
    return pc.if_else(condition, pa.scalar(None, cells.type), cells)


def trimmed(cells: pa.Array) -> pa.Array:
    """Text cells without the spaces and tabs round them; missing if nothing is left."""
    cells = pc.ascii_trim(cells, " \t")
    return null_where(cells, pc.equal(cells, ""))


def first_true(mask: pa.Array) -> int | None:
    index = pc.index(mask, True).as_py()
    return index if index >= 0 else None


def holds_ids(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return holds_ids(kind.value_type)
    is_whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)
    return is_whole or is_text(kind) or kind in (pa.null(), pa.binary(), pa.large_binary())


def id_cells(cells: pa.Array, place: Place) -> pa.Array:
    """A column of ids as integers or text. Floats have lost digits, so they are refused."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kind = cells.type
    if not holds_ids(kind):
        lost = ", which may have lost an id's low digits" if pa.types.is_floating(kind) else ""
        raise TypeError(f"{place(0)} holds {kind}{lost}; save ids as integers or as text")
    if kind in (pa.string_view(), pa.null()) or pa.types.is_decimal(kind):
        return cells.cast(pa.string())
    return cells


def warn_of_mangled_ids(cells: pa.Array, place: Place) -> None:
    if not is_text(cells.type):
        return
    head = cells[:_ROWS_CHECKED_FOR_MANGLING]
    if (row := first_true(pc.match_substring_regex(head, _MANGLED_INTEGER))) is not None:
        logger.warning(
            f"{place(row)}: {head[row].as_py()!r} looks like an integer that a program has "
            "reformatted; ids are taken as written, so it differs from the plain integer"
        )


def canonical_integers(cells: pa.Array) -> pa.Array | None:
    """As int64, else uint64, if each cell is an integer or is one written the one plain way."""
    for kind in (pa.int64(), pa.uint64()):
        try:
            cells[:16].cast(kind)  # A cast that fails is slow: it words an error for every cell.
            values = cells.cast(kind)
        except pa.ArrowInvalid:
            continue
        # Arrow also reads "007" and "0x1f", which are text as ids.
        if pa.types.is_integer(cells.type) or values.cast(cells.type).equals(cells):
            return values
        break
    return None


def integers(cells: pa.Array, kind: pa.DataType, place: Place, advice: str = "") -> pa.Array:
    """Cells that the user has declared to be integers; "007" and "+7" are 7."""
    plain = cells
    if is_text(cells.type):
        plain = cells.cast(pa.string())
        # Arrow refuses a plus sign, and would read "0x1f".
        if text_buffers(plain)[1].tobytes().translate(None, b"-0123456789"):
            plain = pc.replace_substring_regex(plain, r"^\+(\d)", r"\1")
            plain = pc.replace_substring_regex(plain, "[xX]", "?")
    try:
        return plain.cast(kind)
    except pa.ArrowInvalid:
        row = _first_failure(plain, kind)
        raise ValueError(
            f"{place(row)}: {cells[row].as_py()!r} is not an integer that fits {kind}{advice}"
        ) from None


def numbers(
    cells: pa.Array, place: Place, *, decimal_comma: bool, advice: str, only_finite: bool = True
) -> np.ndarray:
    """float32 values. Unless `only_finite`, an empty cell is NaN."""
    plain = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if is_text(plain.type):
        plain = plain.cast(pa.string())
        if decimal_comma:  # A point may then separate thousands: make it fail.
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
        if plain[:1].to_pylist() in (["True"], ["False"], ["true"], ["false"], ["TRUE"], ["FALSE"]):
            plain = pc.replace_substring_regex(plain, "(?i)^true$", "1")
            plain = pc.replace_substring_regex(plain, "(?i)^false$", "0")
    try:
        values = plain.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowNotImplementedError:
        raise TypeError(f"{place(0)} holds {cells.type}, not numbers; {advice}") from None
    except pa.ArrowInvalid:
        row = _first_failure(plain, pa.float32())
        text = str(cells[row].as_py())
        if not decimal_comma and text.lstrip("+-").replace(",", "", 1).isdecimal():
            advice = "if its comma marks decimals, pass --decimal-comma; if thousands, remove it"
        raise ValueError(f"{place(row)}: {text[:40]!r} is not a number; {advice}") from None
    if only_finite and not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        value = cells[row].as_py()
        problem = "the cell is empty" if value is None else f"{value!r} is not a finite float32"
        raise ValueError(f"{place(row)}: {problem}; give it a value, or {advice}")
    return values


def _first_failure(cells: pa.Array, kind: pa.DataType) -> int:
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(kind, safe=pa.types.is_integer(kind))
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
