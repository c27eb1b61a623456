"""Reducing segments on the CPU."""

import functools

import numpy as np

from longtail.backends.cpu import rows
from longtail.backends.cpu.copies import copy_columns, padding_pays
from longtail.backends.cpu.rows import KEEP, MOST_REGISTERS, PIECE, Fold, Gather, rows_before
from longtail.backends.cpu.shape import fills_lines, panel_start, split_row
from longtail.runtime import host
from longtail.runtime.arrays import INT64, accumulator, empty
from longtail.runtime.backend import Aggregation, Segments
from longtail.runtime.kernel import Body, kernel, kernel_family
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import Plan, is_small, plan
from longtail.runtime.vector import full, store_row

_LINES_AHEAD = 200 if host.PREFETCHES_DEEPLY else 72
_PREFETCH_FROM_BYTES = 4 * host.L2_BYTES
_TASK_NS = 50_000
_FINISHES = {"mean": rows.DIVIDE, "gcn": rows.ADD_ROOT_AND_DIVIDE}


def edge_ns(row_bytes: int) -> float:
    """A rough time to gather one row, for planning."""
    return 0.5 + row_bytes / host.LINE_BYTES


@kernel_family
def _reduce_pieces(fold: Fold) -> Body:
    lanes, count = fold.registers
    fold_edges, start_value = rows.edge_folder(fold), rows.identity(fold)

    def body(start: int, stop: int, worker: int, g: Gather) -> None:
        for piece in range(start, stop):
            _, begin, is_whole = rows.piece_at(g.indptr, g.num_rows, piece)
            nominal = 0
            while is_whole and nominal < g.width:
                at = panel_start(nominal, g.panel, g.width)
                result = full(g.x, start_value, lanes, count)
                result = fold_edges(result, g, at, begin, begin + PIECE)
                store_row(g.pieces + (piece * g.width + at), g.panel, result)
                nominal += g.panel

    return body


@kernel_family
def _reduce(fold: Fold) -> Body:
    reduce_rows = rows.row_reducer(fold)

    def body(start: int, stop: int, worker: int, g: Gather, row_cost: int, out: Pointer) -> None:
        first = rows_before(g.indptr, g.num_rows, row_cost, start)
        last = rows_before(g.indptr, g.num_rows, row_cost, stop)
        reduce_rows(g, first, last, out + first * g.width, g.width)

    return body


@kernel
def _longest(start: int, stop: int, worker: int, indptr: Pointer, found: Pointer) -> None:
    longest = 0
    for row in range(stop):
        longest = max(longest, indptr[row + 1] - indptr[row])
    found[0] = longest


def has_hubs(segments: Segments) -> bool:
    if segments.num_edges < PIECE:
        return False
    if "longest" not in segments.derived:
        _longest.run(segments.num_rows, segments.indptr, found := np.empty(1, INT64))
        segments.derived["longest"] = found.item()
    return bool(segments.derived["longest"] >= PIECE)


def prefetching(x: np.ndarray, panel: int) -> tuple[bool, bool, bool]:
    """Whether to prefetch panels of `x`, and a Fold's `is_far` and `is_aligned`."""
    if x.nbytes <= _PREFETCH_FROM_BYTES:
        return False, False, False
    return True, host.HAS_FAR_PREFETCH and x.nbytes > host.L3_BYTES, fills_lines(x, panel)


def edges_ahead(panel_bytes: int, is_far: bool) -> int:
    lines_ahead, most_ahead = (400, 128) if is_far else (_LINES_AHEAD, 64)
    return min(most_ahead, max(4, lines_ahead * host.LINE_BYTES // panel_bytes))


def piece_tasks(count: int, per_edge_ns: float) -> Plan:
    return plan(count, item_ns=PIECE * per_edge_ns, align=4, queued=True)


@functools.lru_cache(maxsize=1024)
def _folding(
    width: int, dtype: np.dtype, reduce: str, is_far: bool, is_aligned: bool, is_strip: bool,
    stride: int,
) -> tuple[Fold, int, np.ndarray]:  # fmt: skip
    """The constants, how many edges ahead to fetch, and room for no pieces."""
    registers, panel = split_row(width, dtype, MOST_REGISTERS)
    combine, ahead = rows.combine_of(reduce), edges_ahead(panel * dtype.itemsize, is_far)
    fold = Fold(combine, registers, dtype.itemsize, is_far, is_aligned, False, is_strip, stride)
    return fold, ahead, np.empty((0, width), accumulator(dtype))


def prepare(a: Aggregation, is_strip: bool = False) -> tuple[Fold, Gather]:
    """What `row_reducer` needs, with the hubs' pieces already reduced."""
    segments, x, reduce, weights, roots = a
    width, roots = x.shape[1], roots if reduce == "gcn" else x
    panel, stride = split_row(width, x.dtype, MOST_REGISTERS)[1], 0
    if panel == width and padding_pays(x, segments.num_edges):
        stride = (x := copy_columns(x, 0, width)).shape[1]
    prefetches, is_far, is_aligned = prefetching(x, stride or panel)
    fold, ahead, pieces = _folding(width, x.dtype, reduce, is_far, is_aligned, is_strip, stride)
    if has_hubs(segments):
        pieces = empty((segments.num_edges // PIECE, width), pieces.dtype)
    gather = Gather(
        segments.indptr, segments.columns, weights, x, roots, segments.root_rows, pieces,
        segments.num_rows, width, panel, _FINISHES.get(reduce, KEEP), ahead,
        segments.num_edges if prefetches else 0,
    )  # fmt: skip
    if len(pieces):
        _reduce_pieces(fold).run(piece_tasks(len(pieces), edge_ns(width * x.itemsize)), gather)
    return fold, gather


def balance(segments: Segments, per_edge_ns: float, per_row_ns: float) -> tuple[Plan | int, int]:
    """Tasks of equal work, and the `row_cost` with which `rows_before` finds a task's rows."""
    row_cost = max(1, round(per_row_ns / per_edge_ns))
    cost = segments.num_edges + segments.num_rows * row_cost
    return tasks_for(cost, per_edge_ns, per_row_ns), row_cost


def task_ns(total_ns: float, per_row_ns: float) -> float:
    """Long enough to pay for finding its rows, and for a product to reuse its weights."""
    return max(_TASK_NS, 48 * per_row_ns, min(total_ns / 256, 20 * _TASK_NS))


def tasks_for(cost: int, per_edge_ns: float, per_row_ns: float) -> Plan | int:
    if is_small(cost * per_edge_ns):
        return cost
    task = task_ns(cost * per_edge_ns, per_row_ns)
    return plan(cost, item_ns=per_edge_ns, align=int(task / per_edge_ns), queued=True)


def gather_tasks(a: Aggregation) -> tuple[Plan | int, int]:
    per_edge = edge_ns(a.x.shape[1] * a.x.itemsize)
    return balance(a.segments, per_edge, 5 + 2 * per_edge)


def reduce_whole_rows(a: Aggregation, out: np.ndarray) -> None:
    if out.size:
        (fold, gather), (tasks, row_cost) = prepare(a), gather_tasks(a)
        _reduce(fold).run(tasks, gather, row_cost, out)
