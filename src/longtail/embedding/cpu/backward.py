"""The gradients of a lookup. Each row is summed by one writer in a fixed order, so bits repeat."""

from typing import NamedTuple

import numpy as np

from longtail.embedding.bags import Bags
from longtail.embedding.cpu.grouping import group_by_slot
from longtail.runtime.arrays import accumulator, convert, empty
from longtail.segments.cpu import reduce_segments
from longtail.segments.gradients import find_winners, scatter_winners, weight_gradient
from longtail.segments.structure import Segments


class RowGradient(NamedTuple):
    rows: np.ndarray  # int64, rising and distinct
    values: np.ndarray  # [rows, dim]


class Batch(NamedTuple):
    """Bags over a table of just the rows that they touch."""

    segments: Segments
    kept: np.ndarray | slice  # The ids that are not missing.
    rows: np.ndarray
    table: np.ndarray  # In the accumulator's type.


def linear_gradient(
    bags: Bags, gradient: np.ndarray, mode: str, factors: np.ndarray | None
) -> RowGradient:
    """The table's gradient under "sum" or "mean": each row sums the gradients of its bags."""
    dtype = gradient.dtype
    if mode == "mean":
        gradient = convert(gradient, accumulator(dtype))
        gradient = gradient / np.maximum(bags.sizes, 1).astype(gradient.dtype)[:, None]
    if factors is None:
        rows, groups = group_by_slot(bags.slots, bags.num_rows, bags.bounds)
    else:
        rows, groups = group_by_slot(bags.slots, bags.num_rows)
        owners = Segments(bags.bounds, bags.slots, bags.num_rows).edge_rows()
        factors = factors.take(groups.columns)
        groups = Segments(groups.indptr, owners.take(groups.columns), len(gradient))
    values = empty((rows.size, gradient.shape[1]), dtype)
    return RowGradient(rows, reduce_segments(groups, gradient, "sum", values, factors))


def merge_rows(rows: np.ndarray, values: np.ndarray, num_rows: int) -> RowGradient:
    """Coalesce a sparse gradient."""
    distinct, groups = group_by_slot(rows, num_rows)
    merged = empty((distinct.size, values.shape[1]), values.dtype)
    return RowGradient(distinct, reduce_segments(groups, values, "sum", merged))


def localize(bags: Bags, table: np.ndarray) -> Batch:
    segments, kept = bags.without_missing()
    rows, groups = group_by_slot(segments.columns, bags.num_rows)
    local = np.empty(segments.num_edges, groups.columns.dtype)
    local[groups.columns] = groups.edge_rows()
    touched = convert(table.take(rows, axis=0), accumulator(table.dtype))
    return Batch(Segments(segments.indptr, local, rows.size), kept, rows, touched)


def lookup_gradients(
    bags: Bags, table: np.ndarray | None, gradient: np.ndarray, mode: str,
    factors: np.ndarray | None, of_table: bool, of_factors: bool,
) -> tuple[RowGradient | None, np.ndarray | None]:  # fmt: skip
    """The gradients that are asked for. Only "max" and `of_factors` need the table."""
    rows = shares = None
    if mode != "max" and of_table:
        rows = linear_gradient(bags, gradient, mode, factors)
    if mode == "max" or of_factors:
        assert table is not None
        batch, winners = localize(bags, table), None
        gradient = convert(gradient, batch.table.dtype)
        if mode == "max":
            factors = None if factors is None else factors[batch.kept]
            winners = find_winners(batch.segments, batch.table, mode, factors)
            if of_table:
                values = scatter_winners(batch.segments, gradient, winners, factors)
                rows = RowGradient(batch.rows, convert(values, table.dtype))
        if of_factors:
            shares = np.zeros(bags.slots.size, gradient.dtype)
            shares[batch.kept] = weight_gradient(
                batch.segments, batch.table, gradient, mode, winners
            )
    return rows, shares
