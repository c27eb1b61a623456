"""Optimizer steps that read and write each touched row once. Rows are distinct: no locks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.reduce import balance, edge_ns, prepare, reduce_segments
from longtail.backends.cpu.rows import KEEP, Fold, Gather, row_reducer, rows_before
from longtail.backends.cpu.shape import split_row
from longtail.embedding import rules
from longtail.runtime import host
from longtail.runtime.arrays import empty
from longtail.runtime.backend import Aggregation, Rates
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, prefetch_far, stack_array
from longtail.runtime.tiling import plan
from longtail.runtime.vector import Vector, fma, full, load, sqrt, store, total

_LINES_AHEAD = 240 if host.HAS_FAR_PREFETCH else 128 if host.PREFETCHES_DEEPLY else 64
_WIDEST_UNROLLED = 512


class _Shape(NamedTuple):
    """The compile-time constants of an update."""

    rule: str
    item_bytes: int
    # A known width unrolls every loop and keeps a row in registers, which halves its arithmetic.
    # 0 is any width: for dense parameters, which come in many, and for very wide rows.
    dim: int

    @property
    def real(self) -> Any:
        return np.float64 if self.item_bytes == 8 else np.float32


class _Job(NamedTuple):
    weight: Pointer
    first: Pointer  # The optimizer's state, in the accumulator's type.
    second: Pointer
    dim: int
    rows: Pointer
    last: int
    rates: Rates
    ahead: int


class _Row(NamedTuple):
    weight: Pointer
    gradient: Pointer
    first: Pointer
    second: Pointer


def _steps(rule: str, lanes: int) -> tuple[Callable[..., Vector], Callable[..., None]]:
    """Helpers for `lanes` columns: `slope(row, at, rates)` and `step(row, at, rates, lr)`."""

    @helper
    def slope(row: _Row, at: int, r: Rates) -> Vector:
        gradient = load(row.gradient + at, lanes, 1)
        return fma(load(row.weight + at, lanes, 1), r.decay, gradient) if r.decay else gradient

    def descend(row: _Row, at: int, r: Rates, lr: float) -> None:
        store(row.weight + at, fma(slope(row, at, r), -lr, load(row.weight + at, lanes, 1)))

    def with_momentum(row: _Row, at: int, r: Rates, lr: float) -> None:
        velocity = fma(load(row.first + at, lanes, 1), r.beta1, slope(row, at, r))
        store(row.first + at, velocity)
        store(row.weight + at, fma(velocity, -lr, load(row.weight + at, lanes, 1)))

    def adagrad(row: _Row, at: int, r: Rates, lr: float) -> None:
        gradient = slope(row, at, r)
        squares = fma(gradient, gradient, load(row.first + at, lanes, 1))
        store(row.first + at, squares)
        change = gradient / (sqrt(squares) + r.eps)
        store(row.weight + at, fma(change, -lr, load(row.weight + at, lanes, 1)))

    def adamw(row: _Row, at: int, r: Rates, lr: float) -> None:
        gradient = load(row.gradient + at, lanes, 1)
        mean = fma(load(row.first + at, lanes, 1), r.beta1, gradient * (1 - r.beta1))
        square = fma(load(row.second + at, lanes, 1), r.beta2, gradient * gradient * (1 - r.beta2))
        store(row.first + at, mean)
        store(row.second + at, square)
        change = mean / fma(sqrt(square), r.correction, r.eps)
        store(row.weight + at, fma(change, -lr, load(row.weight + at, lanes, 1) * (1 - r.decay)))

    chosen = {rules.MOMENTUM: with_momentum, rules.ADAGRAD: adagrad, rules.ADAMW: adamw}
    return slope, helper(chosen.get(rule, descend))


@helper
def _fetch(values: Pointer, dim: int, per_line: int) -> None:
    for line in range((dim + per_line - 1) // per_line):
        prefetch_far(values + line * per_line)
    if dim % per_line:  # Such rows are not aligned, and may end on one line more.
        prefetch_far(values + (dim - 1))


def _row_updater(shape: _Shape) -> Callable[..., None]:
    """`update(job, i, gradient)`: apply a row of gradient to the i-th touched row."""
    rule, real, known_dim = shape.rule, shape.real, shape.dim
    lanes = split_row(known_dim or _WIDEST_UNROLLED, np.dtype(real), 1)[0].lanes
    # An update in place cannot let its last register overlap, so the tail goes one by one.
    (slope, step), (slope_of_one, step_one) = _steps(rule, lanes), _steps(rule, 1)
    per_line, state_per_line = host.LINE_BYTES // shape.item_bytes, host.LINE_BYTES // real().nbytes
    is_rowwise = rule == rules.ROWWISE_ADAGRAD
    has_first, has_second = rule != rules.SGD, rule == rules.ADAMW

    @helper
    def update(job: _Job, i: int, gradient: Pointer) -> None:
        dim, r = known_dim if known_dim else job.dim, job.rates
        state_dim, registers = 1 if is_rowwise else dim, dim // lanes
        coming = job.rows[min(i + job.ahead, job.last)]
        _fetch(job.weight + coming * dim, dim, per_line)
        if is_rowwise:
            prefetch_far(job.first + coming)
        elif has_first:
            _fetch(job.first + coming * dim, dim, state_per_line)
        if has_second:
            _fetch(job.second + coming * dim, dim, state_per_line)
        at, lr = job.rows[i] * state_dim, real(r.lr)
        row = _Row(job.weight + job.rows[i] * dim, gradient, job.first + at, job.second + at)
        if is_rowwise:
            squares, rest = full(gradient, 0.0, lanes, 1), full(gradient, 0.0, 1, 1)
            for register in range(registers):
                slopes = slope(row, register * lanes, r)
                squares = fma(slopes, slopes, squares)
            for at in range(registers * lanes, dim):
                rest = fma(slope_of_one(row, at, r), slope_of_one(row, at, r), rest)
            row.first[0] += (total(squares) + total(rest)) * real(1 / dim)
            lr = lr / (math.sqrt(row.first[0]) + real(r.eps))
        for register in range(registers):
            step(row, register * lanes, r, lr)
        for at in range(registers * lanes, dim):
            step_one(row, at, r, lr)

    return update


@kernel_family
def _update(shape: _Shape) -> Body:
    update = _row_updater(shape)

    def body(start: int, stop: int, worker: int, job: _Job, gradient: Pointer) -> None:
        for i in range(start, stop):
            update(job, i, gradient + i * job.dim)

    return body


@kernel_family
def _sum_and_update(shape: _Shape, fold: Fold, panel: int) -> Body:
    update, reduce_rows, real, dim = _row_updater(shape), row_reducer(fold), shape.real, shape.dim

    def body(start: int, stop: int, worker: int, job: _Job, g: Gather, row_cost: int) -> None:
        if g.width != dim or g.panel != panel or g.finish != KEEP:
            return  # Never so. It tells the compiler that these are constants.
        gradient = stack_array(real, dim)
        first = rows_before(g.indptr, g.num_rows, row_cost, start)
        for i in range(first, rows_before(g.indptr, g.num_rows, row_cost, stop)):
            reduce_rows(g, i, i + 1, gradient, 0)
            update(job, i, gradient)

    return body


def _job(rates: Rates, weight: np.ndarray, rows: np.ndarray, state: Sequence[np.ndarray]) -> _Job:
    first, second = (state[0], state[-1]) if state else (weight, weight)
    lines = sum(-(-values.nbytes // len(weight) // host.LINE_BYTES) for values in (weight, *state))
    ahead = max(1, min(48, _LINES_AHEAD // lines))
    return _Job(weight, first, second, weight.shape[1], rows, rows.size - 1, rates, ahead)


def update_rows(
    rule: str, rates: Rates, weight: np.ndarray, rows: np.ndarray | None,
    gradient: Aggregation | np.ndarray, state: Sequence[np.ndarray],
) -> None:  # fmt: skip
    dim, row_ns = weight.shape[1], 3 * edge_ns(weight[0].nbytes)
    rows = np.arange(len(weight)) if rows is None else rows
    job = _job(rates, weight, rows, state)
    if isinstance(gradient, Aggregation) and dim > _WIDEST_UNROLLED:
        reduce_segments(gradient, summed := empty((rows.size, dim), weight.dtype))
        gradient = summed
    if isinstance(gradient, Aggregation):
        # A row's gradient is used as soon as it is summed, and never reaches memory.
        fold, gather = prepare(gradient)
        tasks, row_cost = balance(gradient.segments, row_ns / 6, row_ns)
        code = _sum_and_update(_Shape(rule, weight.itemsize, dim), fold, gather.panel)
        code.run(tasks, job, gather, row_cost)
    else:
        is_known = rows.size < len(weight) and dim <= _WIDEST_UNROLLED
        tiles = plan(rows.size, item_ns=row_ns, item_bytes=weight[0].nbytes // 8 + 8)
        _update(_Shape(rule, weight.itemsize, dim if is_known else 0)).run(tiles, job, gradient)
