"""What a cell means: as an id, as an integer, as a number."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.hashing.arrow import as_written
from longtail.io.header import NOT_AVAILABLE

logger = logging.getLogger(__name__)

# Says where a row of a column is, for a message: "edges.csv, line 7, column 'src'".
Locator = Callable[[int], str]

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
_FLOAT32 = pa.float32()
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Chunk(NamedTuple):
    """Some rows of a table."""

    columns: list[pa.Array]
    where: Locator

    @property
    def num_rows(self) -> int:
        return len(self.columns[0])


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_dictionary_text(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and is_text(kind.value_type)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) and hasattr(kind, "value_field")


def retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """With `change` applied to each type inside it."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, change(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(retyped(field.type, change)) for field in kind)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        list_of = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return list_of(kind.value_field.with_type(retyped(kind.value_type, change)))
    return change(kind)


def text_buffers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of a `pa.string()` array, not copied."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return bounds, np.frombuffer(data or b"", np.uint8)


def null_where(cells: pa.Array, condition: pa.Array) -> pa.Array:
    return pc.if_else(condition, pa.scalar(None, cells.type), cells)


def null_for_na(cells: pa.Array, *more: str) -> pa.Array:
    """Text cells with null in place of "NA", "NaN", "null" and the like, and of `more`."""
    return null_where(cells, pc.is_in(pc.ascii_lower(cells), pa.array([*NOT_AVAILABLE, *more])))


def decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def trimmed(cells: pa.Array) -> pa.Array:
    """Text cells without the spaces and tabs round them; missing if nothing is left."""
    cells = pc.ascii_trim(cells, " \t")
    return null_where(cells, pc.equal(cells, ""))


def first_true(mask: pa.Array) -> int | None:
    # Counting first is quicker, and spares the import of pandas that any Arrow scalar brings.
    return pc.index(mask, True).as_py() if pc.any(mask).as_py() else None


def list_width(cells: pa.Array, place: Locator, earlier: np.ndarray | None = None) -> int:
    """The one length of these lists, which the rows of an `earlier` chunk must share."""
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    width = int(lengths[0] if earlier is None else earlier.shape[1])
    if not width or (lengths != width).any():
        row = int((lengths != width).argmax())
        raise ValueError(f"{place(row)}: the lists must all have one length, above zero")
    return width


def holds_ids(kind: pa.DataType) -> bool:
    """Whether a column of this type is worth trying as ids, or as lists of them."""
    if is_list(kind):
        return not is_list(kind.value_type) and holds_ids(kind.value_type)
    try:
        id_cells(pa.nulls(0, kind), str)
    except TypeError:
        return False
    return not (pa.types.is_decimal(kind) and kind.scale)  # Prices, as a rule.


def id_cells(cells: pa.Array, place: Locator) -> pa.Array:
    """A column of ids as integers, text or bytes. Floats have lost digits, so they are refused."""
    if cells.type == pa.string():
        return cells
    if pa.types.is_dictionary(cells.type):
        return id_cells(cells.dictionary_decode(), place)
    if cells.type == pa.uuid():
        return uuid_text(cells)
    if isinstance(cells.type, pa.BaseExtensionType):
        return id_cells(cells.storage, place)
    if pa.types.is_run_end_encoded(cells.type):
        return id_cells(pc.run_end_decode(cells), place)
    kind = (cells := as_written(cells, place)).type
    if kind in (pa.string_view(), pa.null()):
        return cells.cast(pa.string())
    if kind == pa.binary_view() or pa.types.is_fixed_size_binary(kind):
        return cells.cast(pa.binary())
    if not (pa.types.is_integer(kind) or is_text(kind) or kind in (pa.binary(), pa.large_binary())):
        lost = ", which may have lost an id's low digits" if pa.types.is_floating(kind) else ""
        raise TypeError(f"{place(0)} holds {kind}{lost}; save ids as integers or as text")
    return cells


def uuid_text(cells: pa.Array) -> pa.Array:
    """In lower case with hyphens, as every warehouse writes a UUID to a text file."""
    raw = cells.storage
    start, rows = 16 * raw.offset, len(raw)
    digits = bytes(memoryview(raw.buffers()[1] or b"")[start : start + 16 * rows]).hex().encode()
    text = np.insert(
        np.frombuffer(digits, np.uint8).reshape(rows, 32), [8, 12, 16, 20], ord("-"), 1
    )
    fixed = pa.Array.from_buffers(pa.binary(36), rows, [None, pa.py_buffer(text)])
    return null_where(fixed.cast(pa.binary()).cast(pa.string()), raw.is_null())


def warn_of_mangled_ids(cells: pa.Array, place: Locator) -> None:
    if not is_text(cells.type):
        return
    head = cells[:_ROWS_CHECKED_FOR_MANGLING]
    if (row := first_true(pc.match_substring_regex(head, _MANGLED_INTEGER))) is not None:
        logger.warning(
            f"{place(row)}: {head[row].as_py()!r} looks like an integer that a program has "
            "reformatted; ids are taken as written, so it differs from the plain integer"
        )
    elif (row := first_true(pc.match_substring_regex(head, r"^\[.*[, ].*\]$"))) is not None:
        logger.warning(
            f"{place(row)}: {head[row].as_py()[:40]!r} is taken as one id; for a list of ids, "
            "save the table as Parquet or JSON lines"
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


def integers(cells: pa.Array, kind: pa.DataType, place: Locator, advice: str = "") -> pa.Array:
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
        row = first_failure(plain, kind)
        raise ValueError(
            f"{place(row)}: {cells[row].as_py()!r} is not an integer that fits {kind}{advice}"
        ) from None


def has_words(cells: pa.Array) -> bool:
    """Whether a `pa.string()` array holds a character that no plain number has."""
    bounds, data = text_buffers(cells)
    return bool(data[bounds[0] : bounds[-1]].tobytes().translate(None, b"0123456789+-.eE"))


def numbers(
    cells: pa.Array, place: Locator, *, decimal_comma: bool, advice: str, gaps: bool = False,
    kind: pa.DataType = _FLOAT32,
) -> np.ndarray:  # fmt: skip
    """Finite values, unless `gaps` allows NaN for an empty cell, and infinities."""
    plain = decoded(cells)
    if is_text(plain.type):
        plain = plain.cast(pa.string())
        if decimal_comma:  # A point may then separate thousands: make it fail.
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
        if has_words(plain):
            plain = pc.replace_substring_regex(plain, "(?i)^true$", "1")
            plain = pc.replace_substring_regex(plain, "(?i)^false$", "0")
    try:
        values = plain.cast(kind, safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowNotImplementedError:
        raise TypeError(f"{place(0)} holds {cells.type}, not numbers; {advice}") from None
    except pa.ArrowInvalid:
        row = first_failure(plain, kind)
        text = str(cells[row].as_py())
        if not decimal_comma and text.lstrip("+-").replace(",", "", 1).isdecimal():
            advice = "if its comma marks decimals, pass --decimal-comma; if thousands, remove it"
        raise ValueError(f"{place(row)}: {text[:40]!r} is not a number; {advice}") from None
    if not gaps:
        refuse_rows(~np.isfinite(values), cells, place, advice)
    return values


def refuse_rows(wrong: np.ndarray, cells: pa.Array, place: Locator, advice: str) -> None:
    if wrong.any():
        value = cells[row := int(wrong.argmax())].as_py()
        problem = "the cell is empty" if value is None else f"{value!r} is not a finite float32"
        raise ValueError(f"{place(row)}: {problem}; give it a value, or {advice}")


def first_failure(cells: pa.Array, kind: pa.DataType) -> int:
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(kind, safe=pa.types.is_integer(kind))
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
