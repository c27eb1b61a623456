"""The gradients of a lookup on a device: each touched row is a segment, summed in a fixed order."""

from typing import NamedTuple

import torch
from torch import Tensor

from longtail.backends.triton import reduce as launch
from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.pool import DeviceBags
from longtail.backends.triton.schedule import DeviceSegments


class RowGradient(NamedTuple):
    rows: Tensor  # int64, rising and distinct
    values: Tensor  # [rows, dim]


def group_by_slot(on: Accelerator, slots: Tensor) -> tuple[Tensor, DeviceSegments]:
    """The distinct slots, and for each the segment of its positions in `slots`."""
    ordered, positions = slots.sort(stable=True)
    rows, counts = ordered.unique_consecutive(return_counts=True)
    indptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    positions = positions.to(tensors.index_type(len(slots)))
    return rows.to(torch.int64), DeviceSegments(on, indptr, positions, len(slots))


def merge_rows(on: Accelerator, rows: Tensor, values: Tensor) -> RowGradient:
    """Coalesce a sparse gradient."""
    distinct, groups = group_by_slot(on, rows)
    return RowGradient(distinct, launch.add_up(groups, values))


def lookup_gradients(
    bags: DeviceBags, table: Tensor | None, gradient: Tensor, mode: str, factors: Tensor | None,
    of_table: bool, of_factors: bool,
) -> tuple[RowGradient | None, Tensor | None]:  # fmt: skip
    """The gradients that are asked for. Only "max" and `of_factors` need the table."""
    on, dtype, is_present = bags.on, gradient.dtype, bags.slots >= 0
    kept = is_present.nonzero()[:, 0]
    kept_before = torch.cat([kept.new_zeros(1), is_present.cumsum(0)])
    segments = DeviceSegments(on, kept_before[bags.bounds], bags.slots[kept], bags.num_rows)
    factors = None if factors is None else factors[kept]
    gradient = gradient.to(tensors.accumulator(dtype))
    rows = shares = winners = None
    if mode == "mean":
        gradient = gradient / segments.degrees().clamp(min=1)[:, None].to(gradient.dtype)
    elif mode == "max":
        assert table is not None
        winners = launch.find_winners(segments, table, mode, factors)
    if of_table:
        touched, groups = group_by_slot(on, segments.columns)
        owners = segments.edge_rows()[groups.columns]
        by_row = DeviceSegments(on, groups.indptr, owners, segments.num_rows)
        values = launch.scatter(by_row, groups.columns, gradient, factors, winners, dtype)
        rows = RowGradient(touched, values)
    if of_factors:
        assert table is not None
        shares = gradient.new_zeros(len(bags.slots))
        shares[kept] = launch.weight_gradient(segments, table, gradient, winners)
    return rows, shares
