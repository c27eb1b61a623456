"""The gradients of reducing segments. Each output has one writer, so the bits repeat.

All arrays here are in the accumulator's type.
"""

import math

import numpy as np

from longtail.backends.cpu.build import index_type
from longtail.backends.cpu.reduce import balance, edge_ns, reduce_segments
from longtail.backends.cpu.rows import own_row, rows_before
from longtail.backends.cpu.shape import native_lanes
from longtail.runtime.arrays import empty
from longtail.runtime.kernel import Body, kernel, kernel_family
from longtail.runtime.memory import Pointer, prefetch
from longtail.runtime.tiling import plan
from longtail.runtime.vector import fma, full, load, total
from longtail.segments.structure import Segments

_AHEAD = 8


def row_scales(segments: Segments, reduce: str, dtype: np.dtype) -> np.ndarray | None:
    """What "mean" or "gcn" multiplies each segment's sum by."""
    if reduce not in ("mean", "gcn"):
        return None
    key = ("row scales", reduce, dtype)
    if key not in segments.derived:
        counts = np.maximum(segments.degrees() + (reduce == "gcn"), 1)
        segments.derived[key] = (1 / counts).astype(dtype)
    return segments.derived[key]


def scatter_linear(
    segments: Segments, gradient: np.ndarray, reduce: str, weights: np.ndarray | None
) -> np.ndarray:
    """The gradient of the gathered rows under "sum", "mean" or "gcn": a sum over the transpose."""
    transposed, positions = segments.transposed
    factors = None if weights is None else weights[positions]
    if (scales := row_scales(segments, reduce, gradient.dtype)) is not None:
        key = ("edge scales", reduce, gradient.dtype)
        if key not in transposed.derived:
            transposed.derived[key] = scales[transposed.columns]
        factors = transposed.derived[key] if factors is None else factors * transposed.derived[key]
    out = empty((segments.num_sources, gradient.shape[1]), gradient.dtype)
    return reduce_segments(transposed, gradient, "sum", out, factors)


@kernel
def _add_rows(
    start: int, stop: int, worker: int,
    values: Pointer, scales: Pointer, index: Pointer, width: int, out: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        source, target = values + row * width, out + own_row(index, row) * width
        for at in range(width):
            target[at] += source[at] if scales is None else source[at] * scales[row]


def add_rows(
    out: np.ndarray, index: np.ndarray | None, values: np.ndarray, scales: np.ndarray | None = None
) -> None:
    """`out[index] += values * scales[:, None]`, for an index without repeats."""
    width = values.shape[1]
    tiles = plan(len(values), item_ns=width / 4, item_bytes=8 * width + 1)
    _add_rows.run(tiles, values, scales, index, width, out)


@kernel
def _find_winners(
    start: int, stop: int, worker: int,
    indptr: Pointer, columns: Pointer, weights: Pointer, num_rows: int, row_cost: int,
    x: Pointer, width: int, sign: Pointer, scratch: Pointer, winners: Pointer,
) -> None:  # fmt: skip
    best, last_edge = scratch + worker * (width + 32), indptr[num_rows] - 1
    first = rows_before(indptr, num_rows, row_cost, start)
    for row in range(first, rows_before(indptr, num_rows, row_cost, stop)):
        winner = winners + row * width
        for at in range(width):
            best[at] = -math.inf
            winner[at] = indptr[row] if indptr[row] < indptr[row + 1] else -1
        for edge in range(indptr[row], indptr[row + 1]):
            coming = x + columns[min(edge + _AHEAD, last_edge)] * width
            for at in range(0, width, 16):
                prefetch(coming + at)
            values = x + columns[edge] * width
            factor = sign[0] if weights is None else sign[0] * weights[edge]
            for at in range(width):
                new, old, old_winner = values[at] * factor, best[at], winner[at]
                wins = (not new <= old) & (old == old)  # The first NaN wins, and stays.
                best[at] = new if wins else old
                winner[at] = edge if wins else old_winner


def find_winners(
    segments: Segments, x: np.ndarray, reduce: str, weights: np.ndarray | None
) -> np.ndarray:
    """[rows, width]: the first edge that gives each "max" or "min"; -1 in an empty segment."""
    width = x.shape[1]
    winners = empty((segments.num_rows, width), index_type(segments.num_edges))
    per_edge = 2 * edge_ns(width * x.itemsize)
    tasks, row_cost = balance(segments, per_edge, per_edge)
    sign = np.array([1 if reduce == "max" else -1], x.dtype)
    scratch = empty((tasks.workers, width + 32), x.dtype)  # Apart, so no cache line is shared.
    _find_winners.run(
        tasks, segments.indptr, segments.columns, weights, segments.num_rows, row_cost,
        x, width, sign, scratch, winners,
    )  # fmt: skip
    return winners


@kernel
def _scatter_winners(
    start: int, stop: int, worker: int,
    indptr: Pointer, rows: Pointer, positions: Pointer, weights: Pointer, num_sources: int,
    row_cost: int, gradient: Pointer, winners: Pointer, width: int, out: Pointer,
) -> None:  # fmt: skip
    last_edge = indptr[num_sources] - 1
    first = rows_before(indptr, num_sources, row_cost, start)
    for source in range(first, rows_before(indptr, num_sources, row_cost, stop)):
        target = out + source * width
        for at in range(width):
            target[at] = 0
        for edge in range(indptr[source], indptr[source + 1]):
            coming = rows[min(edge + _AHEAD, last_edge)] * width
            for at in range(0, width, 16):
                prefetch(gradient + (coming + at))
                prefetch(winners + (coming + at))
            position, offset = positions[edge], rows[edge] * width
            for at in range(width):
                share, old = gradient[offset + at], target[at]
                if weights is not None:
                    share *= weights[position]
                target[at] = old + share if winners[offset + at] == position else old


def scatter_winners(
    segments: Segments, gradient: np.ndarray, winners: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """The gradient of the gathered rows under "max" or "min"."""
    transposed, positions = segments.transposed
    width = gradient.shape[1]
    out = empty((segments.num_sources, width), gradient.dtype)
    per_edge = 2 * edge_ns(width * gradient.itemsize)
    tasks, row_cost = balance(transposed, per_edge, per_edge)
    _scatter_winners.run(
        tasks, transposed.indptr, transposed.columns, positions, weights, segments.num_sources,
        row_cost, gradient, winners, width, out,
    )  # fmt: skip
    return out


@kernel_family
def _edge_products(lanes: int) -> Body:
    def body(
        start: int, stop: int, worker: int,
        indptr: Pointer, columns: Pointer, num_rows: int, x: Pointer, gradient: Pointer,
        scales: Pointer, width: int, out: Pointer,
    ) -> None:  # fmt: skip
        row, whole = rows_before(indptr, num_rows, 0, start + 1) - 1, width - width % lanes
        for edge in range(start, stop):
            while indptr[row + 1] <= edge:
                row += 1
            coming = x + columns[min(edge + _AHEAD, stop - 1)] * width
            left, right = x + columns[edge] * width, gradient + row * width
            sums = full(x, 0.0, lanes, 1)
            for at in range(0, whole, lanes):
                prefetch(coming + at)
                sums = fma(load(left + at, lanes, 1), load(right + at, lanes, 1), sums)
            prefetch(coming + (width - 1))
            product = total(sums)
            for at in range(whole, width):
                product += left[at] * right[at]
            out[edge] = product if scales is None else product * scales[row]

    return body


@kernel
def _winner_products(
    start: int, stop: int, worker: int,
    columns: Pointer, x: Pointer, gradient: Pointer, winners: Pointer, width: int, out: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        for at in range(width):
            edge = winners[row * width + at]
            if edge >= 0:
                out[edge] += x[columns[edge] * width + at] * gradient[row * width + at]


def weight_gradient(
    segments: Segments, x: np.ndarray, gradient: np.ndarray, reduce: str, winners: np.ndarray | None
) -> np.ndarray:
    """The gradient of each edge's weight. "max" and "min" need their `winners`."""
    width, out = x.shape[1], np.zeros(segments.num_edges, x.dtype)
    if winners is not None:
        tiles = plan(segments.num_rows, item_ns=2 * width, item_bytes=8 * width + 1)
        _winner_products.run(tiles, segments.columns, x, gradient, winners, width, out)
        return out
    tiles = plan(out.size, item_ns=2 + edge_ns(width * x.itemsize), align=4096, queued=True)
    _edge_products(native_lanes(x.dtype)).run(
        tiles, segments.indptr, segments.columns, segments.num_rows, x, gradient,
        row_scales(segments, reduce, x.dtype), width, out,
    )  # fmt: skip
    return out
