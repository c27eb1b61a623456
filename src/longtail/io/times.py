"""When each edge happened, from numbers or dates, as numbers that sort in that order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import Locator, decoded, first_failure, first_true, is_text, numbers

_ADVICE = "choose another --time-column"
_NUMBERS, _DATES, _ZONED_DATES = "a number", "a date with no time zone", "a date with a time zone"
_STARTS_A_DATE = r"^\d{4}-\d\d-\d\d"
_ENDS_IN_A_ZONE = r"[T ]\d\d.*(Z|[-+]\d\d(:?\d\d)?)$"


class Times:
    """A column's chunks. Numbers stay as they are, and dates become microseconds since 1970."""

    def __init__(self, decimal_comma: bool = False) -> None:
        self._decimal_comma = decimal_comma
        self._form: str | None = None
        self._chunks: list[np.ndarray] = []

    def add(self, cells: pa.Array, place: Locator) -> None:
        if not len(cells):
            return
        cells = decoded(cells)
        cells = cells.cast(pa.string()) if cells.type == pa.string_view() else cells
        if (row := first_true(cells.is_null(nan_is_null=True))) is not None:
            raise ValueError(f"{place(row)}: the time is missing; fill it in or remove the row")
        if is_text(cells.type) and pc.match_substring_regex(cells[:1], _STARTS_A_DATE)[0].as_py():
            cells = _parsed_dates(cells, place)
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            zone = getattr(cells.type, "tz", None)
            moments = cells.cast(pa.timestamp("us", zone), safe=False)
            form, values = _ZONED_DATES if zone else _DATES, moments.cast(pa.int64()).to_numpy()
        else:
            form, values = _NUMBERS, self._numbers(cells, place)
        if self._form not in (None, form):
            raise ValueError(
                f"{place(0)} is {form}, but the first time is {self._form}; write them all one way"
            )
        self._form = form
        self._chunks.append(values)

    def values(self) -> np.ndarray:
        """int64, or float64 if there are fractions."""
        return np.concatenate([np.empty(0, np.int64), *self._chunks])

    def _numbers(self, cells: pa.Array, place: Locator) -> np.ndarray:
        if pa.types.is_boolean(cells.type):
            raise TypeError(f"{place(0)} holds true and false, not times; {_ADVICE}")
        is_whole = pa.types.is_integer(cells.type) or pa.types.is_duration(cells.type)
        if is_text(cells.type):
            is_whole = pc.all(pc.match_substring_regex(cells, r"^-?\d{1,19}$")).as_py()
        # Nanoseconds since 1970 have more digits than float64.
        if is_whole:
            try:
                return cells.cast(pa.int64()).to_numpy()
            except pa.ArrowInvalid:
                pass
        advice = f"write times as numbers or as ISO dates (2024-02-29 13:45:00), or {_ADVICE}"
        return numbers(
            cells, place, decimal_comma=self._decimal_comma, advice=advice, kind=pa.float64()
        )


def _parsed_dates(cells: pa.Array, place: Locator) -> pa.Array:
    plain = pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1")
    plain = pc.replace_substring_regex(plain, r" UTC$", "Z")
    plain = pc.replace_substring_regex(plain, r" ([-+]\d\d:?\d\d)$", r"\1")
    is_zoned = pc.match_substring_regex(plain[:1], _ENDS_IN_A_ZONE)[0].as_py()
    kind = pa.timestamp("us", "UTC" if is_zoned else None)
    try:
        return plain.cast(kind)
    except pa.ArrowInvalid:
        row = first_failure(plain, kind)
        like = "2024-02-29 13:45:00" + "+01:00" * is_zoned
        raise ValueError(
            f"{place(row)}: {cells[row].as_py()[:40]!r} is not "
            f"{_ZONED_DATES if is_zoned else _DATES}, as in {like}; write them all one way"
        ) from None
