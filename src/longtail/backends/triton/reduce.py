"""Reducing segments on a device, and the gradients of that."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from longtail.backends.tensors.build import edge_rows
from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.tensors.memory import accumulator, index_type
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.lanes import shape_for, shape_for_heads
from longtail.backends.triton.reduce_kernels import edge_products, reduce_runs
from longtail.backends.triton.schedule import SHORT, Runs, schedule_of
from longtail.runtime.backend import Aggregation, Segments


class Source(NamedTuple):
    """What the edges of a run read: see `reduce_kernels.fold`."""

    x: Tensor  # [rows, width], or [rows, heads, width]
    columns: Tensor | None = None
    weights: Tensor | None = None
    best: Tensor | None = None
    winners: Tensor | None = None
    positions: Tensor | None = None


def reduce_segments(on: Accelerator, a: Aggregation, out: Tensor) -> None:
    reduce_into(on, a.segments, Source(a.x, a.segments.columns, a.weights), a.reduce, out, a.roots)


def buckets(
    on: Accelerator, segments: Segments, source: Source, reduce: str
) -> Iterator[tuple[Source, Runs]]:
    """Runs that are whole rows, a launch for each bucket. The hubs' pieces are reduced here."""
    schedule = schedule_of(on, segments)
    if pieces := len(schedule.pieces.rows):
        dtype = index_type(segments.num_edges) if reduce == "first" else accumulator(source.x.dtype)
        totals = on.allocate((pieces, *source.x.shape[1:]), dtype)
        _launch(on, segments, source, schedule.pieces, reduce, totals, None, is_whole=False)
        yield Source(totals), schedule.hubs
    yield source, schedule.medium
    yield source, schedule.short


def reduce_into(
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
    if not is_whole and reduce in ("mean", "gcn"):
        reduce = "sum"
    root_parts = (roots, segments.root_rows) if reduce == "gcn" else (None, None)
    indptr = segments.indptr if is_whole else None
    launch_runs(on, reduce_runs, source, runs, indptr, *root_parts, out, REDUCE=reduce)


def _heads_and_width(x: Tensor) -> tuple[int, int]:
    return x.shape[1] if x.ndim == 3 else 1, x.shape[-1]


def launch_runs(
    on: Accelerator, kernel: Any, source: Sequence[Any], runs: Runs, *rest: Any, **constants: Any
) -> None:
    """Launch `kernel(*source, the runs, *rest)`. `source` begins with `x` and the columns."""
    x, columns = source[:2]
    # Short runs get their loads in flight from more rows, long ones from unrolling.
    is_short = runs.mean_count <= SHORT and columns is not None
    shape = on.shape("short rows" if is_short else "long rows")
    (heads, width), tile = _heads_and_width(x), shape.tile
    rows, panel = shape_for_heads(on, x, tile) if x.ndim == 3 else shape_for(on, width, tile)
    size = len(runs.rows) * heads
    on.launch(
        kernel, on.blocks(size, rows, EDGE_NS * (runs.mean_count + 1)),
        *source, runs.starts, runs.counts, runs.rows, size, *rest,
        **constants, HEADS=heads, WIDTH=width, ROWS=rows, PANEL=panel,
        UNROLL=1 if on.is_ascend else shape.unroll, warps=shape.warps,
    )  # fmt: skip


def find_winners(on: Accelerator, a: Aggregation) -> Tensor:
    best = on.unrounded(a)
    winners = on.allocate(best.shape, index_type(a.segments.num_edges))
    source = Source(a.x, a.segments.columns, a.weights, best)
    return reduce_into(on, a.segments, source, "first", winners)


def scatter_winners(
    on: Accelerator, transposed: Segments, positions: Tensor, gradient: Tensor, winners: Tensor,
    weights: Tensor | None,
) -> Tensor:  # fmt: skip
    source = Source(gradient, transposed.columns, weights, None, winners, positions)
    out = on.allocate((transposed.num_rows, gradient.shape[1]), gradient.dtype)
    return reduce_into(on, transposed, source, "sum", out)


def reduce_heads(
    on: Accelerator, segments: Segments, x: Tensor, weights: Tensor, positions: Tensor
) -> Tensor:
    out = on.allocate((segments.num_rows, *x.shape[1:]), x.dtype)
    source = Source(x, segments.columns, weights, positions=positions)
    return reduce_into(on, segments, source, "sum", out)


def edge_dot(
    on: Accelerator, segments: Segments, x: Tensor, gradient: Tensor, scales: Tensor | None,
    winners: Tensor | None,
) -> Tensor:  # fmt: skip
    owners = edge_rows(on, segments)
    out = _edge_dot(on, segments, owners, x, gradient, winners)
    return out if scales is None else out.mul_(scales[owners])


def edge_dot_heads(on: Accelerator, segments: Segments, x: Tensor, gradient: Tensor) -> Tensor:
    return _edge_dot(on, segments, kept_edge_rows(on, segments), x, gradient, None)


def kept_edge_rows(on: Accelerator, segments: Segments) -> Tensor:
    if "edge rows" not in segments.derived:
        owners = edge_rows(on, segments)
        on.synchronize()  # The next call may be on another stream.
        segments.derived["edge rows"] = owners
    return segments.derived["edge rows"]


def _edge_dot(
    on: Accelerator, segments: Segments, owners: Tensor, x: Tensor, gradient: Tensor,
    winners: Tensor | None,
) -> Tensor:  # fmt: skip
    out = on.allocate((segments.num_edges, *x.shape[1:-1]), gradient.dtype)
    size, (heads, width) = out.numel(), _heads_and_width(x)
    if not width:
        return out.zero_()
    rows, panel = shape_for(on, width, 1024)
    on.launch(
        edge_products, on.blocks(size, rows, 2 * EDGE_NS),
        x, segments.columns, gradient, owners, winners, out, size,
        HEADS=heads, WIDTH=width, ROWS=rows, PANEL=panel,
    )  # fmt: skip
    return out
