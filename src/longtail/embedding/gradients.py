"""The gradients of a lookup. Each row is summed by one writer in a fixed order, so bits repeat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longtail.backends.cpu.build import index_type
from longtail.backends.cpu.gradients import find_winners, scatter_winners, weight_gradient
from longtail.backends.cpu.grouping import group_by_slot
from longtail.backends.cpu.reduce import reduce_segments
from longtail.embedding.bags import Bags
from longtail.runtime.arrays import accumulator, convert, empty
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan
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


class Unsummed(NamedTuple):
    """A table's gradient before any sum: each id of bag b adds `gradient[b]` to its row."""

    bounds: np.ndarray
    slots: np.ndarray
    factors: np.ndarray | None
    gradient: np.ndarray  # [bags, dim], in the accumulator's type
    num_rows: int

    @classmethod
    def of(
        cls, bags: Bags, gradient: np.ndarray, mode: str, factors: np.ndarray | None
    ) -> "Unsummed":
        """For "sum" or "mean". The gradient is copied, since its owner may change it."""
        gradient = convert(gradient, accumulator(gradient.dtype))
        shares = empty(gradient.shape, gradient.dtype)
        sizes = np.maximum(bags.sizes, 1).astype(gradient.dtype) if mode == "mean" else None
        tiles = plan(len(shares), item_ns=shares.shape[1] / 8, item_bytes=shares[:1].nbytes + 1)
        _share_out.run(tiles, gradient, shares.shape[1], sizes, shares)
        return cls(bags.bounds, bags.slots, factors, shares, bags.num_rows)

    @classmethod
    def join(cls, parts: Sequence["Unsummed"]) -> "Unsummed":
        if len(parts) == 1:
            return parts[0]
        bounds, slots, factors, gradients, num_rows = zip(*parts, strict=True)
        ends = np.concatenate([[0], *map(np.diff, bounds)]).cumsum()
        joined = None
        if any(given is not None for given in factors):
            pairs = zip(factors, slots, strict=True)
            ones = gradients[0].dtype
            joined = np.concatenate([np.ones(s.size, ones) if f is None else f for f, s in pairs])
        return cls(ends, np.concatenate(slots), joined, np.concatenate(gradients), num_rows[0])

    def fits(self, table: np.ndarray) -> bool:
        shape = (self.num_rows, self.gradient.shape[1])
        return table.shape == shape and accumulator(table.dtype) == self.gradient.dtype

    def without(self, rows: np.ndarray) -> "Unsummed":
        return self._replace(slots=np.where(np.isin(self.slots, rows), -1, self.slots))

    def by_row(self) -> tuple[np.ndarray, Segments, np.ndarray | None]:
        """The touched rows, the bags that each sums, and the factors in that order."""
        if self.factors is None:
            return *group_by_slot(self.slots, self.num_rows, self.bounds), None
        rows, groups = group_by_slot(self.slots, self.num_rows)
        bags = Segments(self.bounds, self.slots, self.num_rows).edge_rows().take(groups.columns)
        factors = self.factors.take(groups.columns)
        return rows, Segments(groups.indptr, bags, len(self.gradient)), factors

    def summed(self, dtype: np.dtype) -> RowGradient:
        rows, groups, factors = self.by_row()
        values = empty((rows.size, self.gradient.shape[1]), dtype)
        return RowGradient(rows, reduce_segments(groups, self.gradient, "sum", values, factors))


@kernel
def _share_out(
    start: int, stop: int, worker: int,
    gradient: Pointer, dim: int, sizes: Pointer, out: Pointer,
) -> None:  # fmt: skip
    for bag in range(start, stop):
        for at in range(bag * dim, (bag + 1) * dim):
            out[at] = gradient[at] if sizes is None else gradient[at] / sizes[bag]


def merge_rows(rows: np.ndarray, values: np.ndarray, num_rows: int) -> RowGradient:
    """Coalesce a sparse gradient."""
    distinct, groups = group_by_slot(rows, num_rows)
    merged = empty((distinct.size, values.shape[1]), values.dtype)
    return RowGradient(distinct, reduce_segments(groups, values, "sum", merged))


def localize(bags: Bags, table: np.ndarray) -> Batch:
    segments, kept = bags.without_missing()
    rows, groups = group_by_slot(segments.columns, bags.num_rows)
    local = np.empty(segments.num_edges, index_type(rows.size))
    local[groups.columns] = groups.edge_rows()
    touched = convert(table.take(rows, axis=0), accumulator(table.dtype))
    return Batch(Segments(segments.indptr, local, rows.size), kept, rows, touched)


def lookup_gradients(
    bags: Bags, table: np.ndarray | None, gradient: np.ndarray, mode: str,
    factors: np.ndarray | None, of_table: bool, of_factors: bool,
) -> tuple[RowGradient | None, np.ndarray | None]:  # fmt: skip
    """The gradients that are asked for. Only "max" and `of_factors` need the table."""
    rows = shares = None
    if mode == "sum" and of_table and gradient.dtype == accumulator(gradient.dtype):
        unsummed = Unsummed(bags.bounds, bags.slots, factors, gradient, bags.num_rows)
        rows = unsummed.summed(gradient.dtype)  # At once, so the gradient needs no copy.
    elif mode != "max" and of_table:
        rows = Unsummed.of(bags, gradient, mode, factors).summed(gradient.dtype)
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
