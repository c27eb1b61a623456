"""Kernel helpers that gather and reduce segments, with the running result in registers."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from longtail.backends.cpu.shape import Registers, panel_start
from longtail.runtime import host, vector
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch, prefetch_far, prefetch_near
from longtail.runtime.vector import Vector, fma, full, load_row, store_row, where

# A longer segment is a hub: its whole pieces of this many edges are reduced first, by any worker.
# Pieces count from the segment's start, so its result depends on nothing but its own edges.
PIECE = 2048

# Below this degree a row is summed edge by edge. From it on, a narrow row goes four edges at a
# time, since one chain of additions would wait on itself. Sorting a tile's rows into more buckets
# by degree gains nothing: the branches that it saves cost less than the locality that it loses.
_LOW_DEGREE = 8
_NARROW_REGISTERS = 4

MOST_REGISTERS = min(16, host.VECTOR_REGISTERS - 3)

# What is done with a finished sum.
KEEP, DIVIDE, ADD_ROOT_AND_DIVIDE = range(3)


class Fold(NamedTuple):
    """The compile-time constants of a reduction."""

    combine: str  # "sum", "max" or "min"
    registers: Registers
    item_bytes: int
    is_far: bool  # Rows need `prefetch_far`.
    is_aligned: bool  # Rows are prefetched, and every panel starts on a cache line.
    is_near: bool = False  # Rows need `prefetch_near`.
    is_strip: bool = False  # Rows are cut from wide ones, and are summed in their order.
    stride: int = 0  # From one row of `x` to the next, if they are padded.


class Gather(NamedTuple):
    """The run-time arguments of a reduction."""

    indptr: Pointer
    columns: Pointer
    weights: Pointer  # [edges] in the accumulator's type, or None
    x: Pointer  # [sources, width]
    roots: Pointer  # [rows, width], read for ADD_ROOT_AND_DIVIDE
    root_rows: Pointer  # [rows] into `roots`, or None
    pieces: Pointer  # [edges // PIECE, width]: a piece that starts at edge e is row e // PIECE
    num_rows: int
    width: int
    panel: int
    finish: int
    ahead: int  # Prefetch the row of the edge this far on, across the ends of segments,
    prefetch_end: int  # in the segments where that stays before this edge.


@helper
def root_row(root_rows: Pointer, row: int) -> int:
    if root_rows is None:
        return row
    return root_rows[row]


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


@helper
def piece_at(indptr: Pointer, num_rows: int, piece: int) -> tuple[int, int, bool]:
    """A piece's row, its first edge, and whether there is such a piece."""
    last = (piece + 1) * PIECE - 1  # A piece that starts in this stretch covers its last edge.
    row = rows_before(indptr, num_rows, 0, last + 1) - 1
    begin = last - (last - indptr[row]) % PIECE
    return row, begin, begin + PIECE <= indptr[row + 1]


def combine_of(reduce: str) -> str:
    return reduce if reduce in ("max", "min") else "sum"


def identity(fold: Fold) -> float:
    return {"sum": 0.0, "max": -math.inf, "min": math.inf}[fold.combine]


@helper
def weighted(values: Vector, weights: Pointer, edge: int) -> Vector:
    if weights is None:
        return values
    return values * weights[edge]


@functools.cache
def combiner(combine: str) -> Callable[..., Vector]:
    """`include(result, values, weights, edge)`: the result with one more weighted row in it."""
    beats = vector.beats_min if combine == "min" else vector.beats_max

    def add(result: Vector, values: Vector, weights: Pointer, edge: int) -> Vector:
        if weights is None:
            return result + values
        return fma(values, weights[edge], result)

    def choose(result: Vector, values: Vector, weights: Pointer, edge: int) -> Vector:
        values = weighted(values, weights, edge)
        return where(beats(values, result), values, result)

    return helper(add if combine == "sum" else choose)


@functools.cache
def activator(registers: Registers) -> Callable[..., Vector]:
    """`activate(values, bias, at, panel, floor)`, for the panel at column `at`."""
    lanes, count = registers

    @helper
    def activate(values: Vector, bias: Pointer, at: int, panel: int, floor: float) -> Vector:
        if bias is not None:
            values = values + load_row(bias + at, panel, lanes, count)
        return where(values < floor, floor, values)

    return activate


@functools.cache
def panel_prefetcher(fold: Fold) -> Callable[[Pointer, int], None]:
    """`fetch(pointer, panel)`: prefetch every cache line of one panel."""
    per_line = host.LINE_BYTES // fold.item_bytes
    lines = -(-fold.registers.lanes * fold.registers.count // per_line)
    fetch_line = prefetch_near if fold.is_near else prefetch_far if fold.is_far else prefetch
    may_straddle = not fold.is_aligned

    @helper
    def fetch(values: Pointer, panel: int) -> None:
        for line in range(lines):
            fetch_line(values + line * per_line)
        if may_straddle:
            fetch_line(values + (panel - 1))

    return fetch


@functools.cache
def edge_folder(fold: Fold) -> Callable[..., Vector]:
    """`fold_edges(result, gather, at, begin, end)`: include those edges' panel at column `at`.

    The rows of the edges before `fetched` are on their way already.
    """
    lanes, count = fold.registers
    include, fetch = combiner(fold.combine), panel_prefetcher(fold)

    in_fours, stride = count <= _NARROW_REGISTERS and not fold.is_strip, fold.stride

    @helper
    def start_of(g: Gather, x: Pointer, edge: int) -> Pointer:
        return x + g.columns[edge] * (stride if stride else g.width)

    @helper
    def row_of(g: Gather, x: Pointer, edge: int) -> Vector:
        return load_row(start_of(g, x, edge), g.panel, lanes, count)

    @helper
    def pair(g: Gather, x: Pointer, edge: int) -> Vector:
        first = weighted(row_of(g, x, edge), g.weights, edge)
        return include(first, row_of(g, x, edge + 1), g.weights, edge + 1)

    @helper
    def fold_range(
        result: Vector, g: Gather, x: Pointer, edge: int, end: int, fetches: bool
    ) -> Vector:
        if in_fours and end - edge >= _LOW_DEGREE:
            while edge + 4 <= end:
                keep_loop_rolled()
                if fetches:
                    for i in range(4):
                        fetch(start_of(g, x, edge + i + g.ahead), g.panel)
                four = include(pair(g, x, edge), pair(g, x, edge + 2), None, 0)
                result, edge = include(result, four, None, 0), edge + 4
        while edge < end:
            keep_loop_rolled()
            if fetches:
                fetch(start_of(g, x, edge + g.ahead), g.panel)
            result, edge = include(result, row_of(g, x, edge), g.weights, edge), edge + 1
        return result

    @helper
    def fold_edges(
        result: Vector, g: Gather, at: int, begin: int, end: int, fetched: int = 0
    ) -> Vector:
        if fetched < end + g.ahead <= g.prefetch_end:
            return fold_range(result, g, g.x + at, begin, end, True)
        return fold_range(result, g, g.x + at, begin, end, False)

    return fold_edges


@functools.cache
def row_reducer(fold: Fold) -> Callable[..., Any]:
    """`reduce_rows(gather, first, last, out, stride)`: fill `out` from row `first` on."""
    lanes, count = fold.registers
    include, fold_edges, start_value = combiner(fold.combine), edge_folder(fold), identity(fold)
    has_panels = count > MOST_REGISTERS // 2  # With fewer registers the row was not split.

    @helper
    def reduce_rows(
        g: Gather, first: int, last: int, out: Pointer, stride: int, fetched: int = 0
    ) -> None:
        for row in range(first, last):
            degree, end = g.indptr[row + 1] - g.indptr[row], g.indptr[row + 1]
            nominal = 0
            while True:
                at = panel_start(nominal, g.panel, g.width) if has_panels else 0
                result = full(g.x, start_value if degree else 0.0, lanes, count)
                begin = end - degree
                while end - begin >= PIECE:
                    keep_loop_rolled()
                    piece = g.pieces + (begin // PIECE * g.width + at)
                    result = include(result, load_row(piece, g.panel, lanes, count), None, 0)
                    begin += PIECE
                result = fold_edges(result, g, at, begin, end, fetched)
                if g.finish == ADD_ROOT_AND_DIVIDE:
                    roots = g.roots + (root_row(g.root_rows, row) * g.width + at)
                    result = (result + load_row(roots, g.panel, lanes, count)) / (degree + 1)
                elif g.finish == DIVIDE:
                    result = result / max(degree, 1)
                store_row(out + ((row - first) * stride + at), g.panel, result)
                nominal += g.panel
                if not has_panels or nominal >= g.width:
                    break

    return reduce_rows
