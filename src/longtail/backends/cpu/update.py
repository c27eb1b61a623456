"""Optimizer steps that read and write each touched row once. Rows are distinct: no locks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.reduce import edge_ns
from longtail.backends.cpu.shape import split_row
from longtail.embedding import rules
from longtail.runtime import host
from longtail.runtime.backend import Rates
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, prefetch_far, prefetch_near
from longtail.runtime.stochastic import store_stochastically
from longtail.runtime.tiling import plan
from longtail.runtime.vector import Vector, fma, full, load, sqrt, store, total

_LINES_AHEAD = 240 if host.HAS_FAR_PREFETCH else 128 if host.PREFETCHES_DEEPLY else 64
_prefetch = prefetch_far
if host.GATHERS_INTO_L1:
    _LINES_AHEAD, _prefetch = 100, prefetch_near
WIDEST_UNROLLED = 512


class Constants(NamedTuple):
    """What an update is compiled for."""

    rule: str
    item_bytes: int
    # A known width unrolls every loop and keeps a row in registers, which halves its arithmetic.
    # 0 is any width: for dense parameters, which come in many, and for very wide rows.
    dim: int
    is_stochastic: bool

    @property
    def real(self) -> Any:
        return np.float64 if self.item_bytes == 8 else np.float32


class Job(NamedTuple):
    weight: Pointer
    first: Pointer  # The optimizer's state, in the accumulator's type.
    second: Pointer
    dim: int
    rates: Rates
    ahead: int


class _Row(NamedTuple):
    weight: Pointer
    gradient: Pointer
    first: Pointer
    second: Pointer
    place: int  # Of its first weight in the table.


def _steps(constants: Constants, lanes: int) -> tuple[Callable[..., Vector], Callable[..., None]]:
    """Helpers for `lanes` columns: `slope(row, at, rates)` and `step(row, at, rates, lr)`."""

    def to_nearest(row: _Row, at: int, r: Rates, values: Vector) -> None:
        store(row.weight + at, values)

    def by_chance(row: _Row, at: int, r: Rates, values: Vector) -> None:
        store_stochastically(row.weight + at, values, row.place + at + r.rounding_key)  # type: ignore[operator]

    put = helper(by_chance if constants.is_stochastic else to_nearest)

    @helper
    def slope(row: _Row, at: int, r: Rates) -> Vector:
        gradient = load(row.gradient + at, lanes, 1)
        return fma(load(row.weight + at, lanes, 1), r.decay, gradient) if r.decay else gradient

    def descend(row: _Row, at: int, r: Rates, lr: float) -> None:
        put(row, at, r, fma(slope(row, at, r), -lr, load(row.weight + at, lanes, 1)))

    def with_momentum(row: _Row, at: int, r: Rates, lr: float) -> None:
        velocity = fma(load(row.first + at, lanes, 1), r.beta1, slope(row, at, r))
        store(row.first + at, velocity)
        put(row, at, r, fma(velocity, -lr, load(row.weight + at, lanes, 1)))

    def adagrad(row: _Row, at: int, r: Rates, lr: float) -> None:
        gradient = slope(row, at, r)
        squares = fma(gradient, gradient, load(row.first + at, lanes, 1))
        store(row.first + at, squares)
        change = gradient / (sqrt(squares) + r.eps)
        put(row, at, r, fma(change, -lr, load(row.weight + at, lanes, 1)))

    def adamw(row: _Row, at: int, r: Rates, lr: float) -> None:
        gradient = load(row.gradient + at, lanes, 1)
        mean = fma(load(row.first + at, lanes, 1), r.beta1, gradient * (1 - r.beta1))
        square = fma(load(row.second + at, lanes, 1), r.beta2, gradient * gradient * (1 - r.beta2))
        store(row.first + at, mean)
        store(row.second + at, square)
        change = mean / fma(sqrt(square), r.correction, r.eps)
        put(row, at, r, fma(change, -lr, load(row.weight + at, lanes, 1) * (1 - r.decay)))

    chosen = {rules.MOMENTUM: with_momentum, rules.ADAGRAD: adagrad, rules.ADAMW: adamw}
    return slope, helper(chosen.get(constants.rule, descend))


@helper
def _fetch(values: Pointer, dim: int, per_line: int) -> None:
    for line in range((dim + per_line - 1) // per_line):
        _prefetch(values + line * per_line)
    if dim % per_line:  # Such rows are not aligned, and may end on one line more.
        _prefetch(values + (dim - 1))


def row_updater(constants: Constants) -> tuple[Callable[..., None], Callable[..., None]]:
    """`fetch(job, row)` prefetches a row and its state; `apply(job, row, gradient)` updates it."""
    rule, real, known_dim = constants.rule, constants.real, constants.dim
    lanes = split_row(known_dim or WIDEST_UNROLLED, np.dtype(real), 1)[0].lanes
    # An update in place cannot let its last register overlap, so the tail goes one by one.
    (slope, step), (slope_of_one, step_one) = _steps(constants, lanes), _steps(constants, 1)
    per_line = host.LINE_BYTES // constants.item_bytes
    state_per_line = host.LINE_BYTES // real().nbytes
    is_rowwise = rule == rules.ROWWISE_ADAGRAD
    has_first, has_second = rule != rules.SGD, rule == rules.ADAMW

    @helper
    def fetch(job: Job, number: int) -> None:
        dim = known_dim if known_dim else job.dim
        _fetch(job.weight + number * dim, dim, per_line)
        if is_rowwise:
            _prefetch(job.first + number)
        elif has_first:
            _fetch(job.first + number * dim, dim, state_per_line)
        if has_second:
            _fetch(job.second + number * dim, dim, state_per_line)

    @helper
    def apply(job: Job, number: int, gradient: Pointer) -> None:
        dim, r = known_dim if known_dim else job.dim, job.rates
        at, lr, registers = number * (1 if is_rowwise else dim), real(r.lr), dim // lanes
        row = _Row(
            job.weight + number * dim, gradient, job.first + at, job.second + at, number * dim
        )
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

    return fetch, apply


@kernel_family
def _update(constants: Constants) -> Body:
    (fetch, apply), known_dim = row_updater(constants), constants.dim
    per_line = host.LINE_BYTES // constants.item_bytes

    def body(
        start: int, stop: int, worker: int, job: Job, rows: Pointer, last: int, gradient: Pointer
    ) -> None:
        dim = known_dim if known_dim else job.dim
        for i in range(start, min(start + job.ahead, stop)):
            fetch(job, rows[i])
        for i in range(start, stop):
            fetch(job, rows[min(i + job.ahead, last)])
            _fetch(gradient + (i + job.ahead) * dim, dim, per_line)
            apply(job, rows[i], gradient + i * job.dim)

    return body


def constants_of(rule: str, rates: Rates, weight: np.ndarray, dim: int) -> Constants:
    return Constants(rule, weight.itemsize, dim, rates.rounding_key is not None)


def job_of(rates: Rates, weight: np.ndarray, state: Sequence[np.ndarray]) -> Job:
    first, second = (state[0], state[-1]) if state else (weight, weight)
    lines = sum(
        [-(-values.nbytes // len(weight) // host.LINE_BYTES) for values in (weight, *state)]
    )
    return Job(
        weight, first, second, weight.shape[1], rates, max(1, min(48, _LINES_AHEAD // lines))
    )


def update_rows(
    rule: str, rates: Rates, weight: np.ndarray, rows: np.ndarray | None, gradient: np.ndarray,
    state: Sequence[np.ndarray],
) -> None:  # fmt: skip
    dim, row_bytes = weight.shape[1], weight.shape[1] * weight.itemsize
    rows = np.arange(len(weight)) if rows is None else rows
    is_known = rows.size < len(weight) and dim <= WIDEST_UNROLLED
    tiles = plan(rows.size, item_ns=6 * edge_ns(row_bytes), item_bytes=row_bytes // 2 + 8)
    code = _update(constants_of(rule, rates, weight, dim if is_known else 0))
    code.run(tiles, job_of(rates, weight, state), rows, rows.size - 1, gradient)
