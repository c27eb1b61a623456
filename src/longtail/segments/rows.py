"""Kernel helpers that gather and reduce segments, with the running result in registers."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from longtail.runtime import host
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, prefetch
from longtail.runtime.vector import (
    Vector,
    beats_max,
    beats_min,
    fma,
    full,
    load_row,
    store_row,
    where,
)
from longtail.segments.shape import Registers, panel_start

# A longer segment is a hub: its whole pieces of this many edges are reduced first, by any worker.
# Pieces count from the segment's start, so its result depends on nothing but its own edges.
PIECE = 2048

# What is done with a finished sum.
KEEP, DIVIDE, ADD_OWN_AND_DIVIDE = range(3)


class Fold(NamedTuple):
    """The compile-time constants of a reduction."""

    combine: str  # "sum", "max" or "min"
    registers: Registers
    item_bytes: int


class Gather(NamedTuple):
    """The run-time arguments of a reduction."""

    indptr: Pointer
    columns: Pointer
    weights: Pointer  # [edges] in the accumulator's type, or None
    x: Pointer  # [sources, width]
    own: Pointer  # [rows, width], read for ADD_OWN_AND_DIVIDE
    own_rows: Pointer  # [rows] into `own`, or None
    pieces: Pointer  # [edges // PIECE, width]: a piece that starts at edge e is row e // PIECE
    num_rows: int
    width: int
    panel: int
    finish: int
    ahead: int  # Prefetch the row of the edge this far on, across the ends of segments,
    prefetch_end: int  # unless that is this edge or later.


@helper
def own_row(own_rows: Pointer, row: int) -> int:
    if own_rows is None:
        return row
    return own_rows[row]


@helper
def rows_before(indptr: Pointer, num_rows: int, row_cost: int, cost: int) -> int:
    """How many rows start below `cost`, when an edge costs 1 and a row `row_cost` more."""
    low, high = 0, num_rows
    while low < high:
        middle = low + high >> 1
        if indptr[middle] + middle * row_cost < cost:
            low = middle + 1
        else:
            high = middle
    return low


def identity(fold: Fold) -> float:
    return {"sum": 0.0, "max": -math.inf, "min": math.inf}[fold.combine]


@functools.cache
def combiner(combine: str) -> Callable[..., Vector]:
    """`include(result, values, weights, edge)`: the result with one more weighted row in it."""
    beats = beats_min if combine == "min" else beats_max

    def add(result: Vector, values: Vector, weights: Pointer, edge: int) -> Vector:
        if weights is None:
            return result + values
        return fma(values, weights[edge], result)

    def choose(result: Vector, values: Vector, weights: Pointer, edge: int) -> Vector:
        if weights is not None:
            values = values * weights[edge]
        return where(beats(values, result), values, result)

    return helper(add if combine == "sum" else choose)


@functools.cache
def panel_prefetcher(fold: Fold) -> Callable[[Pointer, int], None]:
    """`fetch(pointer, panel)`: prefetch every cache line of one panel."""
    per_line = host.LINE_BYTES // fold.item_bytes
    lines = -(-fold.registers.lanes * fold.registers.count // per_line)

    @helper
    def fetch(values: Pointer, panel: int) -> None:
        for line in range(lines):
            prefetch(values + line * per_line)
        prefetch(values + (panel - 1))  # A row that is not aligned ends on one line more.

    return fetch


@functools.cache
def edge_folder(fold: Fold) -> Callable[..., Vector]:
    """`fold_edges(result, gather, at, begin, end)`: include those edges' panel at column `at`."""
    lanes, count = fold.registers
    include, fetch = combiner(fold.combine), panel_prefetcher(fold)

    @helper
    def fold_edges(result: Vector, g: Gather, at: int, begin: int, end: int) -> Vector:
        x = g.x + at
        for edge in range(begin, end):
            if edge + g.ahead < g.prefetch_end:
                fetch(x + g.columns[edge + g.ahead] * g.width, g.panel)
            values = load_row(x + g.columns[edge] * g.width, g.panel, lanes, count)
            result = include(result, values, g.weights, edge)
        return result

    return fold_edges


@functools.cache
def row_reducer(fold: Fold) -> Callable[..., Any]:
    """`reduce_rows(gather, first, last, out, stride)`: fill `out` from row `first` on."""
    lanes, count = fold.registers
    include, fold_edges, start_value = combiner(fold.combine), edge_folder(fold), identity(fold)

    @helper
    def reduce_rows(g: Gather, first: int, last: int, out: Pointer, stride: int) -> None:
        for row in range(first, last):
            degree, end = g.indptr[row + 1] - g.indptr[row], g.indptr[row + 1]
            nominal = 0
            while nominal < g.width:
                at = panel_start(nominal, g.panel, g.width)
                result = full(g.x, start_value if degree else 0.0, lanes, count)
                begin = end - degree
                while end - begin >= PIECE:
                    piece = g.pieces + (begin // PIECE * g.width + at)
                    result = include(result, load_row(piece, g.panel, lanes, count), None, 0)
                    begin += PIECE
                result = fold_edges(result, g, at, begin, end)
                if g.finish == ADD_OWN_AND_DIVIDE:
                    own = g.own + (own_row(g.own_rows, row) * g.width + at)
                    result = (result + load_row(own, g.panel, lanes, count)) / (degree + 1)
                elif g.finish == DIVIDE:
                    result = result / max(degree, 1)
                store_row(out + ((row - first) * stride + at), g.panel, result)
                nominal += g.panel

    return reduce_rows
