"""Attention on a device. A hub's pieces each have their own peak, and are scaled as they meet."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.attention_kernels import attend_runs, weigh_edges
from longtail.backends.triton.hashing import halves
from longtail.backends.triton.lanes import bits_of, shape_for
from longtail.backends.triton.reduce import Source, kept_edge_rows, launch_runs, reduce_into
from longtail.backends.triton.schedule import Runs, schedule_of
from longtail.runtime.backend import Softmax

_EDGE_TILE = 512


class _Sums(NamedTuple):
    """What `attend_runs` fills."""

    totals: Tensor  # [runs, heads, width]
    peaks: Tensor | None = None  # [runs, heads]
    masses: Tensor | None = None


def _new_sums(on: Accelerator, runs: int, heads: int, width: int, dtype: torch.dtype) -> _Sums:
    shapes = (runs, heads, width), (runs, heads), (runs, heads)
    return _Sums(*(on.allocate(shape, dtype) for shape in shapes))


def _numbers(on: Accelerator, softmax: Softmax) -> tuple[Any, ...]:
    factors = [softmax.negative_slope, softmax.scale_of_kept]
    bits = bits_of(factors, on.dtype(softmax.source_scores))
    return *bits, *halves(softmax.key), float(softmax.threshold)


def _attend(on: Accelerator, softmax: Softmax, x: Tensor, out: _Sums, by_edge: bool) -> None:
    segments, scores, row_scores = softmax[:3]
    schedule, numbers = schedule_of(on, segments), _numbers(on, softmax)

    def launch(source: tuple[Tensor | None, ...], runs: Runs, into: _Sums) -> None:
        gathers = source[1] is not None
        launch_runs(
            on, attend_runs, source, runs, *into, *numbers,
            DROPS=gathers and softmax.threshold > 0, NATIVE=not on.is_ascend,
            LOWEST=torch.finfo(scores.dtype).min, BY_EDGE=gathers and by_edge, WHOLE=into is out,
        )  # fmt: skip

    edges = x, segments.columns, scores, None, row_scores
    if count := len(schedule.pieces.rows):
        pieces = _new_sums(on, count, x.shape[1], x.shape[2], scores.dtype)
        launch(edges, schedule.pieces, pieces)
        launch((pieces.totals, None, pieces.peaks, pieces.masses, None), schedule.hubs, out)
    launch(edges, schedule.medium, out)
    launch(edges, schedule.short, out)


def attend(on: Accelerator, softmax: Softmax, x: Tensor, out: Tensor) -> None:
    if out.numel():
        _attend(on, softmax, x, _Sums(out), by_edge=False)


def softmax_backward(on: Accelerator, softmax: Softmax, gradient: Tensor) -> tuple[Tensor, Tensor]:
    segments, scores, row_scores = softmax[:3]
    weights, of_rows = (on.allocate(like.shape, like.dtype) for like in (gradient, row_scores))
    if not of_rows.numel():
        return weights, of_rows
    # What the softmax takes from each edge's gradient is attention to those gradients.
    size, heads = gradient.shape
    sums = _new_sums(on, segments.num_rows, heads, 1, gradient.dtype)
    _attend(on, softmax, gradient[:, :, None], sums, by_edge=True)
    rows, panel = shape_for(on, heads, _EDGE_TILE)
    on.launch(
        weigh_edges, on.blocks(size, rows, 6 * EDGE_NS),
        gradient, segments.columns, kept_edge_rows(on, segments), scores, row_scores, *sums,
        weights, size, *_numbers(on, softmax),
        DROPS=softmax.threshold > 0, NATIVE=not on.is_ascend, HEADS=heads, ROWS=rows, PANEL=panel,
    )  # fmt: skip
    return weights, reduce_into(on, segments, Source(gradient), "sum", of_rows)
