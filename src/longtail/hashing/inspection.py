"""What a column of ids holds, and what hashing it costs."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from longtail.hashing import collisions
from longtail.hashing.algorithms.decimal import NEGATIVE, OTHER_TEXT
from longtail.hashing.collisions import Collisions
from longtail.hashing.columns import as_column
from longtail.hashing.distinct import distinct
from longtail.hashing.hasher import Hasher
from longtail.hashing.identity import identity_slots
from longtail.hashing.ids import flat_ids
from longtail.hashing.recipes import IDENTITY, KINDS
from longtail.runtime.arrays import whole_number
from longtail.runtime.dispatch import host
from longtail.runtime.id_columns import Column
from longtail.runtime.profiling import record

_CURVE_POINTS = 64


@dataclass(frozen=True)
class Recommendation:
    """The fewest slots that keep the expected share of colliding ids within `budget`."""

    budget: float
    num_slots: int
    dim: int
    table_bytes: int  # Of float32 rows of `dim` values, without an optimizer's state.


@dataclass(frozen=True)
class IdReport:
    """Statistics of ids, in plain Python values: `dataclasses.asdict` of it is fit for JSON.

    Counts are of rows, except `distinct`, and shares are of all rows. Text that spells an integer,
    as `as_ids` reads it, counts as that integer.
    """

    rows: int
    distinct: int
    distinct_share: float
    missing: int
    missing_share: float
    zeros: int
    zero_share: float
    text: int  # Rows whose id is no integer. The next four fields leave them out.
    minimum: int | None
    maximum: int | None
    negative: int
    changed_by_int32: int
    hottest: tuple[tuple[int | str, int], ...]  # (id, rows), most rows first.
    rows_by_rank: tuple[tuple[int, int], ...]  # (rank, rows), at ranks even on a log scale.
    recommendation: Recommendation
    collisions: Collisions | None  # None without a hasher.


def inspect_ids(
    ids: Any, hasher: Hasher | None = None, *, budget: float = 0.01, dim: int = 64, top: int = 10
) -> IdReport:
    """Statistics of integer or text ids and, with a `hasher`, its collisions against theory.

    The report lists the `top` hottest ids, and recommends a slot count in which the share `budget`
    of the distinct ids collides, with the memory of a table of `dim` floats a row.
    """
    if hasher is not None and not isinstance(hasher, Hasher):
        raise TypeError(f"hasher must be a Hasher, such as lt.Hasher(2**20), not {hasher!r:.60}")
    if not isinstance(budget, Real):
        raise TypeError(f"budget must be a number, not {budget!r:.60}")
    if not 0 < (budget := float(budget)) < 1:
        raise ValueError(f"budget must be a share above 0 and below 1, such as 0.01, not {budget}")
    dim, top = whole_number(dim, "dim", 1, 2**31), whole_number(top, "top", 0, 2**63)
    column = hasher._read(host(), ids, "ids") if hasher else as_column(ids, "ids", mixed=True)

    with record("inspect_ids", column.nbytes):
        examples, counts = _one_row_of_each(column)
        measured = None
        if hasher is not None:
            measured = collisions.measure(
                _slots(hasher, column)[examples], counts, hasher.num_slots
            )
        numbers = _describe_integers(column, examples, counts)
        falling = np.sort(counts)[::-1]
        hottest = _hottest(counts, falling, top)

    rows, missing = column.size, column.size - int(counts.sum())
    num_slots = collisions.slots_for(counts.size, budget)
    ranks = np.geomspace(1, counts.size, _CURVE_POINTS).round() if counts.size else ()
    return IdReport(
        rows=rows, distinct=counts.size, distinct_share=counts.size / max(rows, 1), missing=missing,
        missing_share=missing / max(rows, 1), zero_share=numbers["zeros"] / max(rows, 1), **numbers,
        hottest=tuple((column.value(int(examples[i])), int(counts[i])) for i in hottest),
        rows_by_rank=tuple((rank, int(falling[rank - 1])) for rank in sorted({*map(int, ranks)})),
        recommendation=Recommendation(budget, num_slots, dim, 4 * num_slots * dim),
        collisions=measured,
    )  # fmt: skip


def _slots(hasher: Hasher, column: Column) -> np.ndarray:
    if hasher.recipe == IDENTITY:
        return identity_slots(host(), column, "ids", hasher.num_slots).reshape(-1)
    slots = np.empty(column.size, hasher._slot_type)
    host().hash(hasher._hashing, [column], slots, None, None, False)
    return slots


def _one_row_of_each(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """For each distinct id, in order of appearance: a row that holds it, and how many do."""
    keys = host().digests("xxh64", 0, column) if column.dtype is None else flat_ids(column)
    rows = np.arange(column.size)
    if column.missing is not None:
        keys, rows = keys[~column.missing], rows[~column.missing]
    _, inverse, counts = distinct(keys)
    examples = np.empty(counts.size, np.int64)
    examples[inverse] = rows
    return examples, counts


def _describe_integers(column: Column, examples: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    bits = flat_ids(column)[examples]
    if column.dtype is None:
        kinds = host().digests(KINDS, 0, column)[examples]
        is_text, is_negative = kinds == OTHER_TEXT, kinds == NEGATIVE
    else:
        is_text, is_negative = np.zeros(bits.size, bool), (bits < 0) & (column.dtype.kind == "i")
    is_unsigned = ~(is_text | is_negative)
    groups = bits[is_negative], bits[is_unsigned].view(np.uint64)
    ends = [int(end) for group in groups if group.size for end in (group.min(), group.max())]
    too_wide = (is_negative & (bits < -(2**31))) | (is_unsigned & (bits.view(np.uint64) >= 2**31))
    return {
        "zeros": int(counts[is_unsigned & (bits == 0)].sum()),
        "text": int(counts[is_text].sum()),
        "minimum": min(ends, default=None),
        "maximum": max(ends, default=None),
        "negative": int(counts[is_negative].sum()),
        "changed_by_int32": int(counts[too_wide].sum()),
    }


def _hottest(counts: np.ndarray, falling: np.ndarray, top: int) -> np.ndarray:
    """The indices of the largest counts; among equals, the id that came first."""
    if not (top := min(top, counts.size)):
        return np.empty(0, np.int64)
    candidates = np.flatnonzero(counts >= falling[top - 1])
    return candidates[np.argsort(-counts[candidates], kind="stable")[:top]]
