"""One column of a table as features: numbers with their gaps filled, or categories as one-hots.

A column's encoding is what another table needs to get the same features, in JSON's types:
{"name", "mean", "marked"} for numbers, {"name", "categories"}, or just {"name"} for lists.
"""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import (
    FLOAT32_MAX,
    Locator,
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
from longtail.io.columns import format_names
from longtail.io.node_tables import is_mostly_words

logger = logging.getLogger(__name__)

_MAX_CATEGORIES = 1000

_ADVICE = "choose the features with --feature-columns"
_TEXT_ADVICE = f"name a column of categories in --categories, or {_ADVICE}"
# A number with a currency, a unit or separators, or a date: no category unless the user says so.
_LIKE_A_NUMBER = r"(?i)^([^\pL\d]*\d[^\pL]*([ed][-+]?\d+)?\pL{0,3}|[-+]?inf(inity)?|true|false)$"
_ROUNDING_ALLOWED = 1e-4  # Of a column's standard deviation.


class FeatureColumn:
    """`add` each chunk, `finish`, and then `fill` its part of the matrix."""

    def __init__(
        self, what: str, name: str | None, *, is_category: bool, decimal_comma: bool,
        encoding: dict[str, Any] | None,
    ) -> None:  # fmt: skip
        self._where, self._decimal_comma = what, decimal_comma
        self._is_trained = encoding is not None
        self.encoding: dict[str, Any] = dict(encoding or {"name": name})
        self._is_named_category = "categories" in encoding if encoding else is_category
        self._is_category = self._is_named_category if encoding or is_category else None
        self._chunks: list[Any] = []
        self._is_list = False
        self.gaps = 0

    def add(self, cells: pa.Array, place: Locator) -> None:
        if pa.types.is_dictionary(cells.type):
            if self._is_category is None and is_mostly_words(cells.dictionary):
                self._is_category = self._is_named_category = True  # The file says so.
            cells = cells.dictionary_decode()
        if is_list(cells.type):
            self._is_list = True
            self._chunks.append(self._from_lists(cells, place))
            return
        if is_text(cells.type):
            cells = cells.cast(pa.string())
        if self._is_category is None and cells.null_count < len(cells):
            self._decide(cells)
        if self._is_category:
            self._chunks.append(self._as_categories(cells, place))
        elif self._is_category is None:
            self._chunks.append(cells)
        else:
            self._chunks.append(self._as_numbers(cells, place))

    def finish(self) -> np.ndarray:
        """The numbers, or each row's category from 0; NaN for a gap."""
        chunks, self._chunks = self._chunks, []
        if self._is_category:
            text = pa.chunked_array([c.cast(pa.string()) for c in chunks], pa.string())
            self._values = self._codes(text)
        else:  # A chunk is still Arrow's if it was all gaps, before the column's kind was known.
            chunks = [c if isinstance(c, np.ndarray) else np.full(len(c), np.nan) for c in chunks]
            self._values = np.concatenate(chunks)
        if not self._is_list and not self._is_category:
            self._settle_gaps()
        return self._values

    @property
    def width(self) -> int:
        if self._is_category:
            return len(self.encoding["categories"])
        return self._values.shape[1] if self._is_list else 1 + bool(self.encoding.get("marked"))

    def fits_float32(self) -> bool:
        """Whether whole numbers would stay exact, and others far closer than they lie apart."""
        values = self._values[~np.isnan(self._values)] if self.gaps else self._values
        if self._is_category or values.dtype == np.float32 or not values.size:
            return True
        error = np.abs(values - values.astype(np.float32)).max(axis=0)
        spread = values.std(axis=0) * (np.ptp(values, axis=0) > 0)
        is_whole = (values == np.floor(values)).all(axis=0)
        is_close = ~is_whole & (error <= _ROUNDING_ALLOWED * spread)
        return bool(((error == 0) | (spread == 0) | is_close).all())

    def fill(self, out: np.ndarray, rows: slice) -> None:
        """`out` is zeros, of this column's width."""
        values = self._values[rows]
        if self._is_category:
            known = np.flatnonzero(values >= 0)
            out[known, values[known].astype(np.int64)] = 1
        elif self._is_list:
            out[:] = values
        else:
            out[:, 0] = (
                np.where(np.isnan(values), self.encoding["mean"], values) if self.gaps else values
            )
            out[:, 1:] = np.isnan(values)[:, None]

    def _decide(self, cells: pa.Array) -> None:
        if cells.type != pa.string() or not has_words(cells):
            self._is_category = False
        elif len(words := null_for_na(cells, "").drop_null()):
            self._is_category = not pc.any(pc.match_substring_regex(words, _LIKE_A_NUMBER)).as_py()

    def _as_numbers(self, cells: pa.Array, place: Locator) -> np.ndarray:
        if cells.type == pa.string() and has_words(cells):
            cells = null_for_na(cells, "")
        kind = pa.float32() if cells.type == pa.float32() else pa.float64()
        advice = "it held numbers in training" if self._is_trained else _TEXT_ADVICE
        values = numbers(
            cells, place, decimal_comma=self._decimal_comma, advice=advice, gaps=True, kind=kind
        )
        refuse_rows(np.abs(values) > FLOAT32_MAX, cells, place, _ADVICE)
        return values

    def _from_lists(self, cells: pa.Array, place: Locator) -> np.ndarray:
        width = list_width(cells, place, *self._chunks[:1])
        values = self._as_numbers(flat := cells.flatten(), lambda item: place(item // width))
        refuse_rows(np.isnan(values), flat, lambda item: place(item // width), _ADVICE)
        return values.reshape(-1, width)

    def _as_categories(self, cells: pa.Array, place: Locator) -> pa.Array:
        if pa.types.is_floating(cells.type):
            cells = null_where(cells, pc.is_nan(cells))
        try:
            text = trimmed(cells.cast(pa.string()))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise TypeError(f"{place(0)} holds {cells.type}, not categories; {_ADVICE}") from None
        if self._is_named_category:
            # pandas writes 3 as 3.0 once a cell is empty, and each writer has its own true.
            text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
            is_boolean = pc.match_substring_regex(text, "(?i)^(true|false)$")
            return pc.if_else(is_boolean, pc.ascii_lower(text), text)
        if (row := first_true(pc.match_substring_regex(text, _LIKE_A_NUMBER))) is not None:
            raise ValueError(
                f"{place(row)}: {text[row].as_py()!r} is like a number, among words; {_TEXT_ADVICE}"
            )
        return text

    def _codes(self, text: pa.ChunkedArray) -> np.ndarray:
        if not self._is_trained:
            found = pc.unique(text).drop_null().sort()
            is_names = len(found) > max(20, len(text) / 2) and not self._is_named_category
            if len(found) > _MAX_CATEGORIES or is_names:
                raise ValueError(
                    f"{self._where} has {len(found):,} different values in {len(text):,} rows, too "
                    f"many for categories; if it is the id, pass --id-column, or {_ADVICE}"
                )
            self.encoding["categories"] = found.to_pylist()
        codes = pc.index_in(text, pa.array(self.encoding["categories"], pa.string()))
        if len(new := text.filter(pc.and_(codes.is_null(), text.is_valid()))):
            logger.warning(
                f"{self._where}: {len(new):,} row(s) have a category that training did not see "
                f"({format_names(pc.unique(new)[:3].to_pylist())}), and get none"
            )
        return codes.cast(pa.float32()).to_numpy()

    def _settle_gaps(self) -> None:
        is_gap = np.isnan(self._values)
        self.gaps = int(np.count_nonzero(is_gap))
        if self._is_trained and "mean" not in self.encoding:
            raise ValueError(f"{self._where} held lists in training, and now holds single numbers")
        if not self._is_trained:
            if self.gaps == len(is_gap):
                raise ValueError(f"{self._where} is empty in every row; {_ADVICE}")
            mean = np.mean(self._values, dtype=np.float64, where=~is_gap if self.gaps else True)
            self.encoding |= {"mean": float(mean), "marked": self.gaps > 0}
        elif self.gaps and not self.encoding["marked"]:
            logger.warning(
                f"{self._where}: {self.gaps:,} empty cell(s) get the mean from training, where "
                "none was empty"
            )


def check_encoding(encoding: Any) -> None:
    forms: tuple[dict[str, type], ...] = ({}, {"categories": list}, {"mean": float, "marked": bool})
    for column in encoding or ():
        types = {k: type(v) for k, v in column.items()} if isinstance(column, dict) else {}
        if types.pop("name", None) not in (str, type(None)) or types not in forms:
            raise ValueError(f"feature_encoding holds {column!r:.80}; pass a GraphData's own")
