"""Reducing segments on a device, and the gradients of that."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from longtail.backends.tensors.build import edge_rows
from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.tensors.memory import accumulator, index_type
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.reduce_kernels import edge_products, reduce_runs
from longtail.backends.triton.schedule import SHORT, Runs, schedule_of
from longtail.runtime.backend import Aggregation, Segments


class Source(NamedTuple):
    """What the edges of a run read: see `kernels.fold`."""

    x: Tensor
    columns: Tensor | None = None
    weights: Tensor | None = None
    best: Tensor | None = None
    winners: Tensor | None = None
    positions: Tensor | None = None


def reduce_segments(on: Accelerator, a: Aggregation, out: Tensor) -> None:
    _reduce(on, a.segments, Source(a.x, a.segments.columns, a.weights), a.reduce, out, a.roots)


def buckets(
    on: Accelerator, segments: Segments, source: Source, reduce: str
) -> Iterator[tuple[Source, Runs]]:
    """Runs that are whole rows, a launch for each bucket. The hubs' pieces are reduced here."""
    schedule = schedule_of(on, segments)
    if pieces := len(schedule.pieces.rows):
        dtype = index_type(segments.num_edges) if reduce == "first" else accumulator(source.x.dtype)
        totals = on.allocate((pieces, source.x.shape[1]), dtype)
        _launch(on, segments, source, schedule.pieces, reduce, totals, None, is_whole=False)
        yield Source(totals), schedule.hubs
    yield source, schedule.medium
    yield source, schedule.short


def _reduce(
    on: Accelerator, segments: Segments, source: Source, reduce: str, out: Tensor,
    roots: Tensor | None = None,
) -> Tensor:  # fmt: skip
    if out.numel():
        for read, runs in buckets(on, segments, source, reduce):
            _launch(on, segments, read, runs, reduce, out, roots, is_whole=True)
    return out


def _launch(
    on: Accelerator, segments: Segments, source: Source, runs: Runs, reduce: str, out: Tensor,
    roots: Tensor | None, is_whole: bool,
) -> None:  # fmt: skip
    size, width = len(runs.rows), out.shape[1]
    # Short runs get their loads in flight from more rows, long ones from unrolling.
    is_short = runs.mean_count <= SHORT and source.columns is not None
    shape = on.shape("short rows" if is_short else "long rows")
    rows, panel = shape_for(on, width, shape.tile)
    if not is_whole and reduce in ("mean", "gcn"):
        reduce = "sum"
    root_parts = (roots, segments.root_rows) if reduce == "gcn" else (None, None)
    on.launch(
        reduce_runs, on.blocks(size, rows, EDGE_NS * (runs.mean_count + 1)),
        *source, runs.starts, runs.counts, runs.rows, size,
        segments.indptr if is_whole else None, *root_parts, out,
        REDUCE=reduce, WIDTH=width, ROWS=rows, PANEL=panel,
        UNROLL=1 if on.is_ascend else shape.unroll, warps=shape.warps,
    )  # fmt: skip


def find_winners(on: Accelerator, a: Aggregation) -> Tensor:
    best = on.unrounded(a)
    winners = on.allocate(best.shape, index_type(a.segments.num_edges))
    source = Source(a.x, a.segments.columns, a.weights, best)
    return _reduce(on, a.segments, source, "first", winners)


def scatter_winners(
    on: Accelerator, transposed: Segments, positions: Tensor, gradient: Tensor, winners: Tensor,
    weights: Tensor | None,
) -> Tensor:  # fmt: skip
    weights = None if weights is None else weights[positions]
    source = Source(gradient, transposed.columns, weights, None, winners, positions)
    out = on.allocate((transposed.num_rows, gradient.shape[1]), gradient.dtype)
    return _reduce(on, transposed, source, "sum", out)


def edge_dot(
    on: Accelerator, segments: Segments, x: Tensor, gradient: Tensor, scales: Tensor | None,
    winners: Tensor | None,
) -> Tensor:  # fmt: skip
    size, width, owners = segments.num_edges, x.shape[1], edge_rows(on, segments)
    out = on.allocate((size,), gradient.dtype)
    if not width:
        return out.zero_()
    rows, panel = shape_for(on, width, 1024)
    on.launch(
        edge_products, on.blocks(size, rows, 2 * EDGE_NS),
        x, segments.columns, gradient, owners, winners, out, size,
        WIDTH=width, ROWS=rows, PANEL=panel,
    )  # fmt: skip
    return out if scales is None else out.mul_(scales[owners])
