"""Gather-reduce and edge-dot for rows of several heads, each with its own weight on an edge."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.reduce import (
    balance,
    edge_ns,
    edges_ahead,
    has_hubs,
    piece_tasks,
    prefetching,
)
from longtail.backends.cpu.rows import (
    MOST_REGISTERS,
    PIECE,
    Fold,
    panel_prefetcher,
    piece_at,
    rows_before,
)
from longtail.backends.cpu.shape import Registers, dividing_lanes, panel_start, split_row
from longtail.runtime import host
from longtail.runtime.arrays import accumulator, empty
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch
from longtail.runtime.tiling import Plan, plan, workers_of
from longtail.runtime.vector import (
    Vector,
    fma,
    full,
    load,
    load_row,
    spread,
    store,
    store_row,
    total,
)

SCALARS_AHEAD = 24  # Edges, when what is fetched for one is a few numbers.
_DOTS_AHEAD, _MOST_DOT_REGISTERS = 8, 8


class Panels(NamedTuple):
    """Compile-time constants. A panel is some whole heads, or a part of one."""

    fold: Fold
    per_head: int  # Registers.
    head_lanes: int  # Of a vector that has a number for each of some heads.


class Heads(NamedTuple):
    """The run-time arguments of a reduction."""

    indptr: Pointer
    columns: Pointer
    num_rows: int
    x: Pointer  # [sources, heads, width]
    heads: int
    width: int
    group: int  # The heads of a panel.
    panel: int
    ahead: int
    prefetch_end: int
    pieces: Pointer  # [edges // PIECE, heads, width]: the sums of hubs' pieces.
    scratch: Pointer  # [workers, room]: the weights of a piece's edges, and two more rows.
    room: int


@functools.lru_cache(maxsize=256)
def _split(heads: int, width: int, dtype: np.dtype) -> tuple[Registers, int, int]:
    """A panel's registers, its width, and its number of heads."""
    (lanes, count), panel = split_row(width, dtype, MOST_REGISTERS)
    most = MOST_REGISTERS // count if lanes * count == width else 1
    group = max(n for n in range(1, most + 1) if heads % n == 0)
    return Registers(lanes, count * group), panel * group, group


def _edge_ns(x: np.ndarray) -> float:
    _, heads, width = x.shape
    return edge_ns(heads * width * x.itemsize) + heads


def prepare(segments: Segments, x: np.ndarray) -> tuple[Panels, Heads, Plan | int, int]:
    """The constants and arguments, the tasks, and their `row_cost`."""
    (_, heads, width), dtype = x.shape, accumulator(x.dtype)
    registers, panel, group = _split(heads, width, x.dtype)
    prefetches, is_far, is_aligned = prefetching(x, panel)
    ahead = edges_ahead(panel * x.itemsize, is_far)
    fold = Fold("sum", registers, x.itemsize, is_far, is_aligned)
    per_edge = _edge_ns(x)
    tasks, row_cost = balance(segments, per_edge, 30 + 2 * per_edge)
    pieces = empty((segments.num_edges // PIECE * has_hubs(segments), heads, width), dtype)
    workers = max(workers_of(tasks), workers_of(piece_tasks(len(pieces), per_edge)))
    room = (min(PIECE, segments.num_edges) + 2) * heads + host.LINE_BYTES
    h = Heads(
        segments.indptr, segments.columns, segments.num_rows, x, heads, width, group, panel, ahead,
        segments.num_edges if prefetches else 0, pieces, empty((workers, room), dtype), room,
    )  # fmt: skip
    return Panels(fold, registers.count // group, dividing_lanes(heads, dtype)), h, tasks, row_cost


def tasks_of_pieces(h: Heads) -> Plan:
    tasks = piece_tasks(len(h.pieces), _edge_ns(h.x))
    return tasks._replace(workers=min(tasks.workers, len(h.scratch)))


@functools.cache
def head_reducer(panels: Panels) -> Callable[..., None]:
    """`reduce(h, first, begin, end, weights, factors, scales, out)`: one row of `out`.

    It adds the whole pieces from edge `first` to `begin`, each times its `factors`, and the edges
    from there to `end`, times `weights`. The sum is multiplied by `scales`. Either may be None.
    """
    (lanes, count), per_head = panels.fold.registers, panels.per_head
    fetch = panel_prefetcher(panels.fold)

    @helper
    def times(values: Vector, factors: Pointer, at: int) -> Vector:
        if factors is None:
            return values
        return values * spread(factors + at, lanes, count, per_head)

    @helper
    def add_edges(
        result: Vector, h: Heads, x: Pointer, begin: int, end: int, weights: Pointer, fetches: bool
    ) -> Vector:
        size = h.heads * h.width
        for edge in range(begin, end):
            keep_loop_rolled()
            if fetches:
                fetch(x + h.columns[edge + h.ahead] * size, h.panel)
            values = load_row(x + h.columns[edge] * size, h.panel, lanes, count)
            result = fma(values, spread(weights, lanes, count, per_head), result)
            weights = weights + h.heads
        return result

    @helper
    def reduce(
        h: Heads, first: int, begin: int, end: int, weights: Pointer, factors: Pointer,
        scales: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        head, nominal, span = 0, 0, h.group * h.width
        while head < h.heads:
            at = head * h.width + panel_start(nominal, h.panel, span)
            result = full(h.x, 0.0, lanes, count)
            for piece in range(first // PIECE, begin // PIECE):
                keep_loop_rolled()
                sums = load_row(h.pieces + (piece * h.heads * h.width + at), h.panel, lanes, count)
                result = result + times(sums, factors, piece * h.heads + head)
            if end + h.ahead <= h.prefetch_end:
                result = add_edges(result, h, h.x + at, begin, end, weights + head, True)
            else:
                result = add_edges(result, h, h.x + at, begin, end, weights + head, False)
            store_row(out + at, h.panel, times(result, scales, head))
            nominal += h.panel
            if nominal >= span:
                head, nominal = head + h.group, 0

    return reduce


@helper
def after_pieces(first: int, end: int) -> int:
    """Where the edges of a row begin that are in no whole piece."""
    return first + (end - first) // PIECE * PIECE


def _edge_reducer(panels: Panels) -> Callable[..., None]:
    reduce, lanes = head_reducer(panels), panels.head_lanes

    @helper
    def reduce_edges(
        h: Heads, worker: int, first: int, begin: int, end: int, weights: Pointer,
        positions: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        listed, last = h.scratch + worker * h.room, h.indptr[h.num_rows] - 1
        for edge in range(begin, end):
            prefetch(weights + positions[min(edge + SCALARS_AHEAD, last)] * h.heads)
            source, target = weights + positions[edge] * h.heads, listed + (edge - begin) * h.heads
            for head in range(0, h.heads, lanes):
                keep_loop_rolled()
                store(target + head, load(source + head, lanes, 1))
        reduce(h, first, begin, end, listed, None, None, out)

    return reduce_edges


@kernel_family
def _reduce_pieces(panels: Panels) -> Body:
    reduce_edges = _edge_reducer(panels)

    def body(
        start: int, stop: int, worker: int, h: Heads, weights: Pointer, positions: Pointer
    ) -> None:
        for piece in range(start, stop):
            _, begin, is_whole = piece_at(h.indptr, h.num_rows, piece)
            if is_whole:
                out = h.pieces + piece * h.heads * h.width
                reduce_edges(h, worker, begin, begin, begin + PIECE, weights, positions, out)

    return body


@kernel_family
def _reduce_rows(panels: Panels) -> Body:
    reduce_edges = _edge_reducer(panels)

    def body(
        start: int, stop: int, worker: int,
        h: Heads, row_cost: int, weights: Pointer, positions: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        first_row = rows_before(h.indptr, h.num_rows, row_cost, start)
        for row in range(first_row, rows_before(h.indptr, h.num_rows, row_cost, stop)):
            first, end, target = h.indptr[row], h.indptr[row + 1], out + row * h.heads * h.width
            begin = after_pieces(first, end)
            reduce_edges(h, worker, first, begin, end, weights, positions, target)

    return body


def reduce_heads(
    segments: Segments, x: np.ndarray, weights: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    out = empty((segments.num_rows, *x.shape[1:]), x.dtype)
    if out.size:
        panels, h, tasks, row_cost = prepare(segments, x)
        _reduce_pieces(panels).run(tasks_of_pieces(h), h, weights, positions)
        _reduce_rows(panels).run(tasks, h, row_cost, weights, positions, out)
    return out


@kernel_family
def _edge_products(registers: Registers, per_line: int) -> Body:
    lanes, count = registers
    step = lanes * count

    def body(
        start: int, stop: int, worker: int, indptr: Pointer, columns: Pointer, num_rows: int,
        x: Pointer, gradient: Pointer, heads: int, width: int, out: Pointer,
    ) -> None:  # fmt: skip
        row, size = rows_before(indptr, num_rows, 0, start + 1) - 1, heads * width
        whole = width - width % step
        for edge in range(start, stop):
            while indptr[row + 1] <= edge:
                row += 1
            coming = x + columns[min(edge + _DOTS_AHEAD, stop - 1)] * size
            left, right = x + columns[edge] * size, gradient + row * size
            for head in range(heads):
                keep_loop_rolled()
                for at in range(0, step, per_line):
                    prefetch(coming + at)
                sums: Any = load(left, lanes, count) * load(right, lanes, count)
                product = total(sums)
                if width != step:
                    for at in range(step, whole, step):
                        keep_loop_rolled()
                        for line in range(0, step, per_line):
                            prefetch(coming + (at + line))
                        values = load(left + at, lanes, count)
                        sums = fma(values, load(right + at, lanes, count), sums)
                    product = total(sums)
                    for at in range(whole, width):
                        keep_loop_rolled()
                        product += total(load(left + at, 1, 1)) * right[at]
                out[edge * heads + head] = product
                left, right, coming = left + width, right + width, coming + width

    return body


def edge_dot_heads(segments: Segments, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    _, heads, width = x.shape
    if not heads * width:
        return np.zeros((segments.num_edges, heads), gradient.dtype)
    out = empty((segments.num_edges, heads), gradient.dtype)
    lanes = split_row(width, x.dtype, MOST_REGISTERS)[0].lanes
    count = max(n for n in range(1, _MOST_DOT_REGISTERS + 1) if width // lanes % n == 0)
    tiles = plan(len(out), item_ns=_edge_ns(x), align=4096, queued=True)
    _edge_products(Registers(lanes, count), host.LINE_BYTES // x.itemsize).run(
        tiles, segments.indptr, segments.columns, segments.num_rows, x, gradient, heads, width, out
    )
    return out
