"""Building segments where their edges lie. The arrays are those that the CPU would build."""

from typing import Any

import torch
from torch import Tensor

from longtail.backends.tensors.device import Device
from longtail.backends.tensors.memory import index_type
from longtail.runtime.backend import Aggregation, Segments
from longtail.runtime.sorting import check_sort


def range_and_order(on: Device, values: Tensor) -> tuple[int, int, int]:
    """One wait for the device."""
    stalls, falls = (values[1:] <= values[:-1]).any(), (values[1:] < values[:-1]).any()
    trend = 1 - stalls.to(values.dtype) - falls.to(values.dtype)
    lowest, highest, step = torch.stack([values.min(), values.max(), trend]).tolist()
    return lowest, highest, step


def _group(on: Device, keys: Tensor, count: int) -> Segments:
    """For each key below `count`, the segment of its positions, in order."""
    ordered, positions = keys.sort(stable=True)
    indptr = torch.searchsorted(ordered.to(torch.int64), on.arange(count + 1))
    return Segments(indptr, positions.to(index_type(len(keys))), len(keys))


def add_by_key(
    on: Device, keys: Tensor, values: Tensor, count: int, memo: dict[Any, Any]
) -> Tensor:
    """As segments, so without atomics."""
    if not memo:
        memo["groups"] = _group(on, keys, count)
    return on.unrounded(Aggregation(memo["groups"], values[:, None]))[:, 0]


def group_edges(
    on: Device, src: Tensor, dst: Tensor, num_sources: int, num_rows: int, both_ways: bool
) -> tuple[Segments, Tensor]:
    src, dst, listed = src.to(index_type(num_sources)), dst.to(index_type(num_rows)), None
    if both_ways:
        kept = torch.stack([torch.ones_like(src, dtype=torch.bool), src != dst], 1)
        listed = on.arange(len(src)).to(index_type(len(src)))[:, None].expand(-1, 2)[kept]
        src, dst = torch.stack([src, dst], 1)[kept], torch.stack([dst, src], 1)[kept]
    by_row = _group(on, dst, num_rows)
    segments = Segments(by_row.indptr, src[by_row.columns], num_sources)
    return segments, by_row.columns if listed is None else listed[by_row.columns]


def edge_rows(on: Device, segments: Segments) -> Tensor:
    return _owners(on, segments.indptr, segments.num_edges)


def _owners(on: Device, bounds: Tensor, size: int) -> Tensor:
    """For each of `size` positions, the range between `bounds` that it lies in."""
    dtype = index_type(len(bounds) - 1)
    if on.is_ascend:  # torch_npu documents `repeat_interleave` for under 2^22 values only.
        return torch.searchsorted(bounds, on.arange(size), right=True).sub_(1).to(dtype)
    return on.arange(len(bounds) - 1).to(dtype).repeat_interleave(bounds.diff(), output_size=size)


def cut_hubs(
    on: Device, piece_bounds: Tensor, num_pieces: int, degrees: Tensor, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For each piece of up to `size` edges: its row, that row's edges before it, and its length."""
    row = _owners(on, piece_bounds, num_pieces).long()
    skipped = (on.arange(num_pieces) - piece_bounds[row]) * size
    return row, skipped, (degrees[row] - skipped).clamp(max=size)


def merge_duplicates(on: Device, segments: Segments) -> tuple[Segments, Tensor]:
    # The edges are in order of row, so a stable sort by column brings equal ones together.
    columns, edges = segments.columns.sort(stable=True)
    rows = edge_rows(on, segments)[edges]
    is_first = torch.ones_like(edges, dtype=torch.bool)
    is_first[1:] = (columns[1:] != columns[:-1]) | (rows[1:] != rows[:-1])
    first = torch.empty_like(edges)
    first[edges] = edges[is_first][is_first.cumsum(0) - 1]
    kept = first == on.arange(len(edges))
    kept_before = torch.cat([edges.new_zeros(1), kept.cumsum(0)])
    merged = Segments(kept_before[segments.indptr], segments.columns[kept], segments.num_sources)
    return merged, kept_before[first].to(index_type(len(edges) + 1))


def check_batch(on: Device, slots: Tensor) -> None:
    """Call it before a sort of a batch's slots."""
    cause = "a table's gradient sorts the batch's {} ids"
    check_sort(on, slots.numel(), cause, "look them up in smaller batches")


def group_by_slot(
    on: Device, slots: Tensor, num_rows: int, bounds: Tensor | None
) -> tuple[Tensor, Segments]:
    check_batch(on, slots)
    (ordered, order), missing = slots.sort(stable=True), int((slots < 0).sum())
    rows, counts = ordered[missing:].unique_consecutive(return_counts=True)
    labels, num_labels = order[missing:].clone(), len(slots)
    if bounds is not None:
        labels, num_labels = torch.searchsorted(bounds, labels, right=True) - 1, len(bounds) - 1
    indptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    return rows.to(torch.int64), Segments(indptr, labels.to(index_type(num_labels)), num_labels)
