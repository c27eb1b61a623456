"""Reducing segments on the CPU."""

import numpy as np

from longtail.backends.cpu.rows import (
    ADD_OWN_AND_DIVIDE,
    DIVIDE,
    KEEP,
    MOST_REGISTERS,
    PIECE,
    Fold,
    Gather,
    edge_folder,
    identity,
    row_reducer,
    rows_before,
)
from longtail.backends.cpu.shape import panel_start, split_row
from longtail.runtime import host
from longtail.runtime.arrays import accumulator, empty
from longtail.runtime.entry import fills_lines
from longtail.runtime.kernel import Body, kernel_family
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import Plan, plan
from longtail.runtime.vector import full, store_row
from longtail.segments.structure import Segments

_LINES_AHEAD = 200 if host.PREFETCHES_DEEPLY else 72
_PREFETCH_FROM_BYTES = 4 * host.L2_BYTES
_TASK_NS = 50_000
_FINISHES = {"mean": DIVIDE, "gcn": ADD_OWN_AND_DIVIDE}


def edge_ns(row_bytes: int) -> float:
    """A rough time to gather one row, for planning."""
    return 0.5 + row_bytes / host.LINE_BYTES


@kernel_family
def _reduce_pieces(fold: Fold) -> Body:
    lanes, count = fold.registers
    fold_edges, start_value = edge_folder(fold), identity(fold)

    def body(start: int, stop: int, worker: int, g: Gather) -> None:
        for piece in range(start, stop):
            # A piece that starts in this stretch of edges covers the stretch's last edge.
            last = (piece + 1) * PIECE - 1
            row = rows_before(g.indptr, g.num_rows, 0, last + 1) - 1
            begin = last - (last - g.indptr[row]) % PIECE
            nominal = 0
            while begin + PIECE <= g.indptr[row + 1] and nominal < g.width:
                at = panel_start(nominal, g.panel, g.width)
                result = full(g.x, start_value, lanes, count)
                result = fold_edges(result, g, at, begin, begin + PIECE)
                store_row(g.pieces + (piece * g.width + at), g.panel, result)
                nominal += g.panel

    return body


@kernel_family
def _reduce(fold: Fold) -> Body:
    reduce_rows = row_reducer(fold)

    def body(start: int, stop: int, worker: int, g: Gather, row_cost: int, out: Pointer) -> None:
        first = rows_before(g.indptr, g.num_rows, row_cost, start)
        last = rows_before(g.indptr, g.num_rows, row_cost, stop)
        reduce_rows(g, first, last, out + first * g.width, g.width)

    return body


def prepare(
    segments: Segments,
    x: np.ndarray,
    reduce: str,
    weights: np.ndarray | None = None,
    own: np.ndarray | None = None,
) -> tuple[Fold, Gather]:
    """What `row_reducer` needs, with the hubs' pieces already reduced."""
    width = x.shape[1]
    registers, panel = split_row(width, x.dtype, MOST_REGISTERS)
    prefetches = x.nbytes > _PREFETCH_FROM_BYTES
    is_far = prefetches and host.HAS_FAR_PREFETCH and x.nbytes > host.L3_BYTES
    is_aligned = prefetches and fills_lines(x, panel)
    combine = reduce if reduce in ("max", "min") else "sum"
    fold = Fold(combine, registers, x.itemsize, is_far, is_aligned)
    lines_ahead, most_ahead = (400, 128) if is_far else (_LINES_AHEAD, 64)
    num_pieces = segments.num_edges // PIECE if segments.max_degree >= PIECE else 0
    gather = Gather(
        indptr=segments.indptr,
        columns=segments.columns,
        weights=weights,
        x=x,
        own=own if reduce == "gcn" else x,
        own_rows=segments.own_rows,
        pieces=empty((num_pieces, width), accumulator(x.dtype)),
        num_rows=segments.num_rows,
        width=width,
        panel=panel,
        finish=_FINISHES.get(reduce, KEEP),
        ahead=min(most_ahead, max(4, lines_ahead * host.LINE_BYTES // (panel * x.itemsize))),
        prefetch_end=segments.num_edges if prefetches else 0,
    )
    if num_pieces:
        piece_ns = PIECE * edge_ns(width * x.itemsize)
        tasks = plan(num_pieces, item_ns=piece_ns, align=4, queued=True)
        _reduce_pieces(fold).run(tasks, gather)
    return fold, gather


def balance(segments: Segments, per_edge_ns: float, per_row_ns: float) -> tuple[Plan, int]:
    """Tasks of equal work, and the `row_cost` with which `rows_before` finds a task's rows."""
    row_cost = max(1, round(per_row_ns / per_edge_ns))
    cost = segments.num_edges + segments.num_rows * row_cost
    # Long enough to pay for finding its rows, and for a product to reuse its weights.
    task = max(_TASK_NS, 48 * per_row_ns, min(cost * per_edge_ns / 1024, 20 * _TASK_NS))
    return plan(cost, item_ns=per_edge_ns, align=int(task / per_edge_ns), queued=True), row_cost


def reduce_segments(
    segments: Segments,
    x: np.ndarray,
    reduce: str,
    out: np.ndarray,
    weights: np.ndarray | None = None,
    own: np.ndarray | None = None,
) -> np.ndarray:
    """Fill `out[v]` with the sum, mean, max, min or gcn of segment v's weighted rows of `x`."""
    if out.size:
        fold, gather = prepare(segments, x, reduce, weights, own)
        per_edge = edge_ns(x.shape[1] * x.itemsize)
        tasks, row_cost = balance(segments, per_edge, 5 + 2 * per_edge)
        _reduce(fold).run(tasks, gather, row_cost, out)
    return out
