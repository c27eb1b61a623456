"""The gradients of a lookup. Each row is summed by one writer in a fixed order, so bits repeat."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail.embedding import checks
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.operators import Bags
from longtail.runtime.arrays import FLOAT32, FLOAT64, INT64, accumulator, index_type
from longtail.runtime.backend import Aggregation, Backend, BagGradients, Buffer, Segments
from longtail.runtime.buffers import as_floats, filled
from longtail.runtime.dispatch import host
from longtail.segments.gradients import aggregation_gradients


class RowGradient(NamedTuple):
    rows: Buffer | None  # int64, rising and distinct; None for all
    values: Buffer  # [rows, dim]


class UnsummedGradient(BagGradients):
    """A table's gradient, or a part of it, that waits to be summed or applied."""

    __slots__ = ()

    @property
    def traffic(self) -> int:
        return int(len(self.slots) * self.gradient.shape[1] * self.gradient.itemsize)

    def fits(self, table: np.ndarray) -> bool:
        shape = (self.num_rows, self.gradient.shape[1])
        return table.shape == shape and accumulator(table.dtype) == self.gradient.dtype

    def without(self, rows: np.ndarray) -> "UnsummedGradient":
        is_gone = np.isin(self.slots, rows)
        if self.bounds is None:
            return self._replace(slots=self.slots[~is_gone], gradient=self.gradient[~is_gone])
        return self._replace(slots=np.where(is_gone, -1, self.slots))

    def summed(self, on: Backend, dtype: np.dtype) -> RowGradient:
        if on.defers_gradients:
            return sum_tables([[self]], dtype)[0]
        if self.factors is None:
            rows, groups = on.group_by_slot(self.slots, self.num_rows, self.bounds)
            return add_up(on, rows, Aggregation(groups, self.gradient), dtype)
        rows, groups = on.group_by_slot(self.slots, self.num_rows, None)
        bags = on.edge_rows(Segments(self.bounds, self.slots, self.num_rows))[groups.columns]
        segments = Segments(groups.indptr, bags, len(self.gradient))
        factors = self.factors[groups.columns]
        return add_up(on, rows, Aggregation(segments, self.gradient, "sum", factors), dtype)

    def apart_from(self, gradient: np.ndarray) -> "UnsummedGradient":
        """Copied where it shares memory with `gradient`, which may change before the step."""
        is_shared = np.may_share_memory(self.gradient, gradient)
        return self._replace(
            factors=None if self.factors is None else self.factors.copy(),
            gradient=host().divide_rows(self.gradient, None) if is_shared else self.gradient,
        )


def sum_tables(tables: Sequence[Sequence[UnsummedGradient]], dtype: np.dtype) -> list[RowGradient]:
    """On the host, for tables of one width and type."""
    parts = [part for table in tables for part in table]
    if len(parts) == 1 and parts[0].bounds is None:
        return [RowGradient(parts[0].slots, host().convert(parts[0].gradient, dtype))]
    with host().record("embedding backward", sum([part.traffic for part in parts])):
        return [RowGradient(*found) for found in host().add_by_slot(tables, dtype)]


def add_up(on: Backend, rows: Buffer, a: Aggregation, dtype: np.dtype) -> RowGradient:
    on.reduce(a, values := on.empty((len(rows), a.x.shape[1]), dtype))
    return RowGradient(rows, values)


def checked_bags(on: Backend, slots: Any, bounds: Any, num_rows: int, mode: str) -> Bags:
    """The Bags of `forward`, from arrays that a registered operator's caller may have changed."""
    slots = READY_SLOTS.slots(on, slots, num_rows)
    bounds = checks.bag_bounds(on, slots.shape, bounds, True)
    ends = bounds
    if not (kept := slots >= 0).all():
        before = filled(on, (len(slots) + 1,), INT64, 0)
        before[1:] = kept.cumsum(0)
        ends = before[bounds]
    slots = on.convert(slots, index_type(num_rows))
    return Bags(on, bounds, slots, ends[1:] - ends[:-1], num_rows, checks.mode(mode))


def backward(
    bags: Bags, weight: Any, sample_weights: Any, gradient: Any,
    of_table: bool, of_factors: bool, defers: bool,
) -> tuple[RowGradient | UnsummedGradient | None, Buffer | None]:  # fmt: skip
    """The gradients that are asked for. Only "max" and `of_factors` need the `weight`.

    With `defers`, the table's may be left unsummed, on the memory of the arguments.
    """
    on, bounds, slots, sizes, num_rows, mode, by_slot = bags
    reads_table = of_factors or (of_table and mode == "max")
    if reads_table or not _has_whole_rows(gradient):
        gradient = as_floats(on, gradient, "gradient")
    if not gradient.ndim or math.prod(gradient.shape[:-1]) != len(sizes):
        raise ValueError(f"a gradient of the shape {tuple(gradient.shape)} does not fit the output")
    dtype, dim = on.dtype(gradient), gradient.shape[-1]
    gradient = on.convert(gradient, accumulator(dtype)).reshape(len(sizes), dim)
    factors, shares = None, None
    rows: RowGradient | UnsummedGradient | None = None
    if sample_weights is not None:
        flat = on.read(sample_weights, "per_sample_weights").reshape(-1)
        factors = checks.sample_weights(on, flat, (len(slots),), dtype)
    with on.record("embedding backward", len(slots) * dim * dtype.itemsize):
        is_sum = of_table and mode != "max"
        if is_sum and (by_slot := by_slot or on.sort_slots(slots, None, num_rows)):
            divisors = sizes if mode == "mean" else None
            rows = RowGradient(*by_slot.add_up(bounds, factors, divisors, gradient, dtype))
        elif is_sum:
            divides = mode == "mean" and (not on.defers_gradients or sizes.max(initial=0) > 1)
            rows = UnsummedGradient(bounds, slots, factors, gradient, num_rows)
            if divides:
                counts = on.convert(sizes + (sizes == 0), accumulator(dtype))
                rows = rows._replace(gradient=on.divide_rows(gradient, counts))
            if not (defers and on.defers_gradients):
                rows = rows.summed(on, dtype)
        if reads_table:
            of_winners = of_table and mode == "max"
            table = as_floats(on, weight, "weight")
            if table.shape != (num_rows, dim) or on.dtype(table) != dtype:
                raise ValueError("weight has changed its shape or type since the lookup; repeat it")
            touched, a, kept = _on_touched_rows(bags, table, factors)
            values, dots = aggregation_gradients(on, a, gradient, of_winners, of_factors)
            if values is not None:
                rows = RowGradient(touched, on.convert(values, dtype))
            if dots is not None:
                shares = filled(on, (len(slots),), accumulator(dtype), 0)
                shares[kept] = dots
    return rows, shares


def _has_whole_rows(gradient: Any) -> bool:
    """Whether the host can read it where it lies, as some columns of a wider matrix."""
    is_matrix = type(gradient) is np.ndarray and gradient.ndim == 2 and gradient.flags.aligned
    is_wide = is_matrix and gradient.dtype in (FLOAT32, FLOAT64)
    return is_wide and gradient.strides[1] == gradient.itemsize


def _on_touched_rows(
    bags: Bags, table: Buffer, factors: Buffer | None
) -> tuple[Buffer, Aggregation, Any]:
    """The touched rows, the lookup in a table of just those, and the ids that are not missing."""
    on, indptr = bags.on, filled(bags.on, (len(bags.bounds),), INT64, 0)
    indptr[1:] = bags.sizes.cumsum(0)
    kept = ... if indptr[-1] == len(bags.slots) else bags.slots >= 0
    rows, groups = on.group_by_slot(bags.slots[kept], bags.num_rows, None)
    places = on.empty((groups.num_edges,), index_type(len(rows)))
    places[groups.columns] = on.edge_rows(groups)
    segments = Segments(indptr, places, len(rows))
    factors = None if factors is None else factors[kept]
    return rows, Aggregation(segments, table[rows], bags.mode, factors), kept
