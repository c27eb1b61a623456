"""Reducing segments, and the gradient of a maximum or minimum."""

from typing import NamedTuple

import torch
from torch import Tensor

from longtail.backends.ascendc import tiling
from longtail.backends.ascendc.hashing import integer_type
from longtail.backends.ascendc.launcher import Argument, Launcher, Program
from longtail.backends.ascendc.runs import runs_of
from longtail.backends.ascendc.tiling import Fold, RootRule, RowTiling
from longtail.backends.tensors.device import EDGE_NS
from longtail.runtime.backend import Aggregation, Segments


class _Reduction(NamedTuple):
    """A kernel that is built on `Reducer`, and its own arguments."""

    program: Program
    kernel: str
    fold: Fold
    panels: tuple[int, int, int, int]
    arguments: tuple[Argument, ...]


def reduce_segments(on: Launcher, a: Aggregation, out: Tensor) -> None:
    if out.numel():
        aggregate_into(on, a, out, copies_root=False)


def aggregate_into(on: Launcher, a: Aggregation, out: Tensor, copies_root: bool) -> None:
    """With `copies_root`, each row of `out` is the aggregate and then the root."""
    whole, of_pieces = neighbours(a, out.dtype, copies_root)
    _reduce(on, a, whole, of_pieces, out)


def neighbours(
    a: Aggregation, dtype: torch.dtype, copies_root: bool
) -> tuple[_Reduction, _Reduction]:
    """For whole rows, and for the hubs' pieces."""
    root_rows, adds_root = a.segments.root_rows, a.reduce == "gcn"
    roots = a.roots if adds_root or copies_root else None
    root_width = 0 if roots is None else roots.shape[1]
    averages = adds_root or a.reduce == "mean"
    rule = RootRule(averages, adds_root, copies_root, root_width, integer_type(root_rows))
    program = Program("aggregate.asc", a.x.dtype, dtype)
    panels = tiling.plan_rows(a.x.shape[1], root_width)
    whole = _Reduction(
        program, "aggregate", tiling.fold_of(a.reduce), panels, (roots, root_rows, rule)
    )
    program = program._replace(writes=torch.float32)
    return whole, whole._replace(program=program, arguments=(None, None, RootRule()))


def find_winners(on: Launcher, a: Aggregation) -> Tensor:
    best = on.unrounded(a)
    winners = on.allocate(best.shape, torch.int32)
    program, panels = Program("winners.asc", a.x.dtype), tiling.plan_rows(a.x.shape[1], copies=2)
    if winners.numel():
        first = _Reduction(program, "find_winners", Fold.MIN, panels, (best,))
        _reduce(on, a, first, first, winners)
    return winners


def scatter_winners(
    on: Launcher, transposed: Segments, positions: Tensor, gradient: Tensor, winners: Tensor,
    weights: Tensor | None,
) -> Tensor:  # fmt: skip
    a = Aggregation(transposed, gradient, "sum", None if weights is None else weights[positions])
    out = on.allocate((transposed.num_rows, gradient.shape[1]), gradient.dtype)
    program, panels = Program("winners.asc", out.dtype), tiling.plan_rows(out.shape[1], copies=2)
    if out.numel():
        won = _Reduction(program, "scatter_winners", Fold.SUM, panels, (winners, positions.int()))
        _reduce(on, a, won, won, out)
    return out


def _reduce(
    on: Launcher, a: Aggregation, whole: _Reduction, of_pieces: _Reduction, out: Tensor
) -> None:
    runs = runs_of(on, a.segments, by_degree=True)
    dtype = out.dtype if out.dtype == torch.int32 else torch.float32
    totals = reduce_pieces(on, a, of_pieces, runs.pieces, dtype)
    _launch(on, a, whole, runs.rows, totals, out, a.segments.num_edges, are_pieces=False)


def reduce_pieces(
    on: Launcher, a: Aggregation, reduction: _Reduction, pieces: Tensor, dtype: torch.dtype
) -> Tensor | None:
    if not len(pieces):
        return None
    totals = on.allocate((len(pieces), a.x.shape[1]), dtype)
    _launch(on, a, reduction, pieces, None, totals, len(pieces) * tiling.LARGE, are_pieces=True)
    return totals


def reducer_arguments(
    a: Aggregation, reduction: _Reduction, runs: Tensor, totals: Tensor | None, out: Tensor,
    are_pieces: bool,
) -> tuple[Argument, ...]:  # fmt: skip
    columns = a.segments.columns
    rows = RowTiling(
        len(runs), are_pieces, a.x.shape[1], out.shape[1], integer_type(columns), reduction.fold,
        *reduction.panels,
    )  # fmt: skip
    return runs, totals, out, a.x, columns, a.weights, rows, *reduction.arguments


def _launch(
    on: Launcher, a: Aggregation, reduction: _Reduction, runs: Tensor, totals: Tensor | None,
    out: Tensor, edges: int, are_pieces: bool,
) -> None:  # fmt: skip
    blocks = on.chip.share(len(runs), 1, EDGE_NS * (edges / len(runs) + 1)).workers
    arguments = reducer_arguments(a, reduction, runs, totals, out, are_pieces)
    on.launch(reduction.program, reduction.kernel, blocks, *arguments)
