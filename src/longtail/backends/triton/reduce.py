"""Reducing segments on a device, and the gradients of that."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.reduce_kernels import edge_products, reduce_runs
from longtail.backends.triton.schedule import SHORT, DeviceSegments, Runs
from longtail.backends.triton.tensors import accumulator, index_type

EDGE_NS = 300  # What an Ascend core takes to fetch one row.


class Source(NamedTuple):
    """What the edges of a run read: see `kernels.fold`."""

    x: Tensor
    columns: Tensor | None = None
    weights: Tensor | None = None
    best: Tensor | None = None
    winners: Tensor | None = None
    positions: Tensor | None = None


def reduce_segments(
    segments: DeviceSegments, x: Tensor, reduce: str, out: Tensor,
    weights: Tensor | None = None, own: Tensor | None = None,
) -> Tensor:  # fmt: skip
    return _reduce(segments, Source(x, segments.columns, weights), reduce, out, own)


def buckets(segments: DeviceSegments, source: Source, reduce: str) -> Iterator[tuple[Source, Runs]]:
    """Runs that are whole rows, a launch for each bucket. The hubs' pieces are reduced here."""
    schedule = segments.schedule
    if pieces := len(schedule.pieces.rows):
        dtype = index_type(segments.num_edges) if reduce == "first" else accumulator(source.x.dtype)
        totals = segments.on.empty((pieces, source.x.shape[1]), dtype)
        _launch(segments, source, schedule.pieces, reduce, totals, None, is_whole=False)
        yield Source(totals), schedule.hubs
    yield source, schedule.medium
    yield source, schedule.short


def _reduce(
    segments: DeviceSegments, source: Source, reduce: str, out: Tensor, own: Tensor | None = None
) -> Tensor:
    if out.numel():
        for read, runs in buckets(segments, source, reduce):
            _launch(segments, read, runs, reduce, out, own, is_whole=True)
    return out


def _launch(
    segments: DeviceSegments, source: Source, runs: Runs, reduce: str, out: Tensor,
    own: Tensor | None, is_whole: bool,
) -> None:  # fmt: skip
    on, size, width = segments.on, len(runs.rows), out.shape[1]
    # Short runs get their loads in flight from more rows, long ones from unrolling.
    is_short = runs.mean_count <= SHORT and source.columns is not None
    rows, panel = shape_for(on, width, 1024 if is_short else 512)
    if not is_whole and reduce in ("mean", "gcn"):
        reduce = "sum"
    own_parts = (own, segments.own_rows) if reduce == "gcn" else (None, None)
    on.launch(
        reduce_runs, on.blocks(size, rows, EDGE_NS * (runs.mean_count + 1)),
        *source, runs.starts, runs.counts, runs.rows, size,
        segments.indptr if is_whole else None, *own_parts, out,
        REDUCE=reduce, WIDTH=width, ROWS=rows, PANEL=panel,
        UNROLL=1 if on.is_ascend else 2 if is_short else 4,
    )  # fmt: skip


def find_winners(
    segments: DeviceSegments, x: Tensor, reduce: str, weights: Tensor | None
) -> Tensor:
    """For each value of a max or min, the position of the first edge that gives it."""
    shape = (segments.num_rows, x.shape[1])
    best = segments.on.empty(shape, accumulator(x.dtype))
    reduce_segments(segments, x, reduce, best, weights)
    winners = segments.on.empty(shape, index_type(segments.num_edges))
    return _reduce(segments, Source(x, segments.columns, weights, best), "first", winners)


def scatter(
    by_source: DeviceSegments, positions: Tensor, gradient: Tensor, weights: Tensor | None,
    winners: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """For each source, the sum of its edges' rows of `gradient`, where they are among `winners`.

    The first two arguments are transposed segments, and where their edges lie in the original.
    """
    source = Source(gradient, by_source.columns, None if weights is None else weights[positions])
    if winners is not None:
        source = source._replace(winners=winners, positions=positions)
    out = by_source.on.empty((by_source.num_rows, gradient.shape[1]), dtype)
    return _reduce(by_source, source, "sum", out)


def weight_gradient(
    segments: DeviceSegments, x: Tensor, gradient: Tensor, winners: Tensor | None
) -> Tensor:
    """For each edge, the product of its source's row of `x` and its row of `gradient`."""
    on, size, width = segments.on, segments.num_edges, x.shape[1]
    out = on.empty((size,), gradient.dtype)
    if not width:
        return out.zero_()
    rows, panel = shape_for(on, width, 1024)
    on.launch(
        edge_products, on.blocks(size, rows, 2 * EDGE_NS),
        x, segments.columns, gradient, segments.edge_rows(), winners, out, size,
        WIDTH=width, ROWS=rows, PANEL=panel,
    )  # fmt: skip
    return out


def add_up(segments: DeviceSegments, values: Tensor) -> Tensor:
    """Each segment's sum of the rows, or single values, that it lists."""
    out = segments.on.empty((segments.num_rows, *values.shape[1:]), values.dtype)
    if values.ndim == 1:
        return reduce_segments(segments, values[:, None], "sum", out[:, None])[:, 0]
    return reduce_segments(segments, values, "sum", out)
