"""What --task regress and multilabel learn: numbers, or 0 and 1, with NaN for a gap."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import (
    FLOAT32_MAX,
    Locator,
    decoded,
    first_true,
    has_words,
    is_list,
    is_text,
    list_width,
    null_for_na,
    null_where,
    numbers,
    refuse_rows,
    trimmed,
)
from longtail.io.classes import as_text, encode_classes
from longtail.io.columns import format_names
from longtail.io.header import NOT_AVAILABLE
from longtail.io.node_rows import Labels
from longtail.io.node_tables import ColumnRoles
from longtail.io.tags import split_cells
from longtail.runtime.capacity import check_fits_memory

logger = logging.getLogger(__name__)

_FLAGS = ("0", "1", "0.0", "1.0", "true", "false", "-1", "-1.0", *NOT_AVAILABLE)
_ADVICE = {
    "regress": "write targets plainly, as in -1234.5, or choose others with --label-column; "
    "if it marks a gap, pass it as --missing-label",
    "multilabel": "labels are 0 or 1, or true or false, or one column of tags such as a|b; "
    "if it marks a gap, pass it as --missing-label; for one class a node, use --task classify",
}

_Block = tuple[np.ndarray, list[str]]  # [rows, targets], and their names.


class TargetReader:
    """`add` the chunks of the named columns, then `finish`."""

    def __init__(
        self, file: str, names: Sequence[str], roles: ColumnRoles, decimal_comma: bool
    ) -> None:
        self._file, self._names, self._decimal_comma = file, names, decimal_comma
        self._missing, self._advice = roles.missing_label, _ADVICE[roles.task]
        self._is_multilabel, self._has_met_missing = roles.task == "multilabel", False
        self._chunks: list[list[pa.Array]] = [[] for _ in names]
        self._places: list[list[Locator]] = [[] for _ in names]

    def add(self, column: int, cells: pa.Array, place: Locator) -> None:
        """The whole of a column says what kind it is, so it waits."""
        cells = decoded(cells)
        self._chunks[column].append(cells.cast(pa.string()) if is_text(cells.type) else cells)
        self._places[column].append(place)

    def finish(self) -> Labels:
        blocks = [self._read(column) for column in range(len(self._names))]
        names = [name for _, some in blocks for name in some]
        if self._missing is not None and not self._has_met_missing:
            logger.warning(
                f"{self._file}: no label is {self._missing!r}, which --missing-label names"
            )
        if len(set(names)) < len(names):
            raise ValueError(
                f"{self._file}: some of {format_names(names)} have one name; rename them"
            )
        values = blocks[0][0] if len(blocks) == 1 else np.hstack([block for block, _ in blocks])
        if (codes := codes_of(values)).max() < 0:
            raise ValueError(f"{self._file} has no labels")
        return Labels(self._file, codes, names, values=values)

    def _read(self, column: int) -> _Block:
        chunks, self._chunks[column], name = self._chunks[column], [], self._names[column]
        starts, places = np.cumsum([0, *map(len, chunks)]), self._places[column]

        def place(row: int) -> str:
            chunk = int(starts.searchsorted(row, "right")) - 1
            return places[chunk](row - int(starts[chunk]))

        cells = _joined(chunks, place)
        if cells.type == pa.string():
            cells = self._without_gaps(cells)
            if self._may_hold_lists(cells) and (lists := split_cells(cells, place)) is not None:
                cells = lists
        if not is_list(cells.type):
            return self._numbers(cells, place)[:, None], [name]
        if self._is_multilabel and not _holds_flags(cells, self._missing):
            if len(self._names) > 1:
                raise ValueError(
                    f"{place(0)} starts a column of tags, which must be the only --label-column"
                )
            return self._from_tags(cells, place)
        values = self._from_vectors(cells, place)
        return values, [f"{name}_{number + 1}" for number in range(values.shape[1])]

    def _may_hold_lists(self, cells: pa.Array) -> bool:
        if pc.any(pc.starts_with(cells, "[")).as_py():
            return self._is_multilabel or pc.all(pc.starts_with(cells, "[")).as_py()
        is_decimal = (
            self._decimal_comma and pc.all(pc.match_substring_regex(cells, "^[01](,0+)?$")).as_py()
        )
        return self._is_multilabel and len(self._names) == 1 and not is_decimal

    def _without_gaps(self, cells: pa.Array) -> pa.Array:
        cells = trimmed(cells)
        if self._missing is not None:
            cells = null_where(cells, self._is_missing(cells))
        return null_for_na(cells)

    def _is_missing(self, text: pa.Array) -> pa.Array:
        found = pc.equal(text, self._missing).fill_null(False)
        self._has_met_missing |= found.true_count > 0
        return found

    def _numbers(self, cells: pa.Array, place: Locator) -> np.ndarray:
        plain = cells
        if self._is_multilabel and cells.type == pa.string() and has_words(cells):
            plain = pc.replace_substring_regex(plain, "(?i)^yes$", "1")
            plain = pc.replace_substring_regex(plain, "(?i)^no$", "0")
        values = numbers(
            plain, place, decimal_comma=self._decimal_comma, advice=self._advice, gaps=True,
            kind=pa.float64(),
        )  # fmt: skip
        if (is_missing := values == self._missing_number(cells.type)).any():
            values, self._has_met_missing = np.where(is_missing, np.nan, values), True
        if not self._is_multilabel:
            refuse_rows(np.abs(values) > FLOAT32_MAX, cells, place, "leave it empty")
            return values
        if (is_odd := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            row = int(is_odd.argmax())
            raise ValueError(f"{place(row)}: {cells[row].as_py()!r} is no label; {self._advice}")
        return values.astype(np.float32)

    def _missing_number(self, kind: pa.DataType) -> float:
        """--missing-label -999 also means -999.0, as rounded by the column's type."""
        with suppress(TypeError, ValueError), np.errstate(over="ignore"):
            number = float(self._missing)  # type: ignore[arg-type]
            return float(kind.to_pandas_dtype()(number)) if pa.types.is_floating(kind) else number
        return np.nan

    def _from_vectors(self, cells: pa.Array, place: Locator) -> np.ndarray:
        rows = np.flatnonzero(cells.is_valid())
        lists = cells.drop_null()
        width = list_width(lists, lambda at: place(int(rows[at]))) if rows.size else 1
        items = cells.flatten()
        if is_text(items.type):
            items = self._without_gaps(items.cast(pa.string()))
        known = self._numbers(items, lambda item: place(int(rows[item // width])))
        values = np.full((len(cells), width), np.nan, known.dtype)
        values[rows] = known.reshape(-1, width)
        return values

    def _from_tags(self, cells: pa.Array, place: Locator) -> _Block:
        if pa.types.is_nested(cells.type.value_type):
            raise TypeError(f"{place(0)} holds {cells.type}; a tag is text or a whole number")
        items, has_list = as_text(cells.flatten(), place(0)), np.array(cells.is_valid())
        lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
        rows = np.repeat(np.arange(len(cells)), lengths)
        if self._missing is not None:
            is_missing = self._is_missing(items)  # Alone in its list, it is a gap.
            has_list[rows[np.asarray(is_missing) & (lengths[rows] == 1)]] = False
            items = null_where(items, is_missing)
        is_fraction = pc.match_substring_regex(items, r"^-?\d*\.\d*[1-9]\d*(e[-+]?\d+)?$")
        if (item := first_true(is_fraction)) is not None:
            where = place(int(rows[item]))
            raise ValueError(f"{where}: {items[item]} is no tag; for numbers, use --task regress")
        codes, names = encode_classes(self._file, items, None)
        what = f"the {len(names):,} different tags of {len(cells):,} rows in {self._file}"
        check_fits_memory(8 * len(cells) * len(names), what, "keep only the commoner tags")
        values = np.zeros((len(cells), len(names)), np.float32)
        values[rows[codes >= 0], codes[codes >= 0]] = 1
        values[~has_list] = np.nan
        if empty := np.count_nonzero(~has_list):
            logger.info(
                f"{self._file}: {empty:,} row(s) have no list of tags, so theirs are unknown; "
                "an empty list would say that they have none"
            )
        return values, names


def codes_of(values: np.ndarray) -> np.ndarray:
    """0 for a row in which something is known, else -1."""
    return np.where(np.isnan(values).all(axis=1), -1, 0)


def _joined(chunks: list[pa.Array], place: Locator) -> pa.Array:
    """Files may differ in type: pandas writes whole numbers as floats where some are missing."""
    try:
        schemas = [pa.schema({"cells": chunk.type}) for chunk in chunks]
        (kind,) = pa.unify_schemas(schemas, promote_options="permissive").types
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        kinds = " and ".join(dict.fromkeys(str(chunk.type) for chunk in chunks))
        raise TypeError(f"{place(0)}: the files hold it as {kinds}; give it one type") from None
    return pa.concat_arrays([chunk.cast(kind, safe=False) for chunk in chunks])


def _holds_flags(lists: pa.Array, missing: str | None) -> bool:
    """Lists of one length with only 0, 1 and marks for gaps are rows of a matrix, not tags."""
    shortest, longest = (n.as_py() for n in pc.min_max(pc.list_value_length(lists)).values())
    if shortest != longest or (longest or 0) < 2 or pa.types.is_nested(lists.type.value_type):
        return False
    items = pc.ascii_lower(as_text(pc.unique(lists.flatten()), "a list")).drop_null()
    marks = () if missing is None else (missing.lower(), f"{missing}.0")
    return bool(pc.all(pc.is_in(items, pa.array([*_FLAGS, *marks]))).as_py())
