"""The primitives of gradients. Each output has one writer, so the bits repeat.

All arrays here are in the accumulator's type.
"""

import math

import numpy as np

from longtail.backends.cpu.reduce import balance, edge_ns
from longtail.backends.cpu.rows import root_row, rows_before
from longtail.backends.cpu.shape import first_row_and_stride, native_lanes
from longtail.runtime import buffer_pool, recycling
from longtail.runtime.arrays import accumulator, convert, empty, index_type
from longtail.runtime.backend import NORMALIZE_EPS, Aggregation, Segments
from longtail.runtime.kernel import Body, kernel, kernel_family
from longtail.runtime.memory import Pointer, prefetch
from longtail.runtime.tiling import plan, plan_rows, workers_of
from longtail.runtime.vector import fma, full, load, total

_AHEAD = 8


@kernel
def _add_rows(
    start: int, stop: int, worker: int,
    values: Pointer, scales: Pointer, index: Pointer, width: int, out: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        source, target = values + row * width, out + root_row(index, row) * width
        for at in range(width):
            target[at] += source[at] if scales is None else source[at] * scales[row]


def add_rows(
    out: np.ndarray, index: np.ndarray | None, values: np.ndarray, scales: np.ndarray | None = None
) -> None:
    work = plan_rows(values.nbytes, len(values), 1 / 16)
    _add_rows.run(work, values, scales, index, values.shape[1], out)


@kernel
def _divide_rows(
    start: int, stop: int, worker: int,
    values: Pointer, stride: int, width: int, divisors: Pointer, out: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        source, target = values + row * stride, out + row * width
        for at in range(width):
            target[at] = source[at] if divisors is None else source[at] / divisors[row]


def divide_rows(values: np.ndarray, divisors: np.ndarray | None) -> np.ndarray:
    out = buffer_pool.empty(values.shape, values.dtype)
    work = plan_rows(out.nbytes, len(out), 1 / 32)
    _divide_rows.run(work, *first_row_and_stride(values), out.shape[1], divisors, out)
    return out


@kernel
def _relu_backward(
    start: int, stop: int, worker: int, out: Pointer, gradient: Pointer, width: int, result: Pointer
) -> None:
    for i in range(start * width, stop * width):
        passed = gradient[i]
        result[i] = 0 if out[i] <= 0 else passed


def relu_backward(out: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    result = recycling.empty(gradient.shape, gradient.dtype)
    _relu_backward.run(plan_rows(out.nbytes, len(out), 1 / 8), out, gradient, out.shape[1], result)
    return result


@kernel
def _normalize_backward(
    start: int, stop: int, worker: int, rows: Pointer, gradient: Pointer, width: int, relu: bool
) -> None:
    for row in range(start, stop):
        y, g = rows + row * width, gradient + row * width
        squares = along = 0.0
        for at in range(width):
            squares += y[at] * y[at]
            along += 0.0 if relu and y[at] <= 0 else y[at] * g[at]
        length = math.sqrt(squares)
        is_tiny = length < NORMALIZE_EPS
        scale, along = (1 / NORMALIZE_EPS, 0.0) if is_tiny else (1 / length, along / squares)
        for at in range(width):
            y[at] = ((0.0 if relu and y[at] <= 0 else g[at]) - y[at] * along) * scale


def normalize_backward(rows: np.ndarray, gradient: np.ndarray, relu: bool) -> np.ndarray:
    work = plan_rows(rows.nbytes, len(rows), 1 / 4)
    _normalize_backward.run(work, rows, gradient, rows.shape[1], relu)
    return rows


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


def find_winners(a: Aggregation) -> np.ndarray:
    """-1 in an empty segment."""
    segments, x, reduce, weights, _ = a
    x = convert(x, accumulator(x.dtype))
    width = x.shape[1]
    winners = empty((segments.num_rows, width), index_type(segments.num_edges))
    per_edge = 2 * edge_ns(width * x.itemsize)
    tasks, row_cost = balance(segments, per_edge, per_edge)
    sign = np.array([1 if reduce == "max" else -1], x.dtype)
    scratch = empty((workers_of(tasks), width + 32), x.dtype)  # Apart, so no cache line is shared.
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
    transposed: Segments, positions: np.ndarray, gradient: np.ndarray, winners: np.ndarray,
    weights: np.ndarray | None,
) -> np.ndarray:  # fmt: skip
    width = gradient.shape[1]
    out = empty((transposed.num_rows, width), gradient.dtype)
    per_edge = 2 * edge_ns(width * gradient.itemsize)
    tasks, row_cost = balance(transposed, per_edge, per_edge)
    _scatter_winners.run(
        tasks, transposed.indptr, transposed.columns, positions, weights, transposed.num_rows,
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


def edge_dot(
    segments: Segments, x: np.ndarray, gradient: np.ndarray, scales: np.ndarray | None,
    winners: np.ndarray | None,
) -> np.ndarray:  # fmt: skip
    x = convert(x, gradient.dtype)
    width, out = x.shape[1], np.zeros(segments.num_edges, x.dtype)
    if winners is not None:
        tiles = plan(segments.num_rows, item_ns=2 * width, item_bytes=8 * width + 1)
        _winner_products.run(tiles, segments.columns, x, gradient, winners, width, out)
        return out
    tiles = plan(out.size, item_ns=2 + edge_ns(width * x.itemsize), align=4096, queued=True)
    _edge_products(native_lanes(x.dtype)).run(
        tiles, segments.indptr, segments.columns, segments.num_rows, x, gradient,
        scales, width, out,
    )  # fmt: skip
    return out


@kernel
def _invert(start: int, stop: int, worker: int, indptr: Pointer, extra: int, out: Pointer) -> None:
    for row in range(stop):
        out[row] = 1 / max(indptr[row + 1] - indptr[row] + extra, 1)


def row_scales(segments: Segments, extra: int, dtype: np.dtype) -> np.ndarray:
    out = np.empty(segments.num_rows, dtype)
    _invert.run(len(out), segments.indptr, extra, out)
    return out
