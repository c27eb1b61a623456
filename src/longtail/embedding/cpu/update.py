"""Optimizer steps that read and write each touched row once. Rows are distinct: no locks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longtail.embedding import rules
from longtail.embedding.rules import Rates
from longtail.runtime import host
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, prefetch
from longtail.runtime.tiling import plan
from longtail.runtime.vector import Vector, fma, full, load, sqrt, store, total
from longtail.segments.shape import native_lanes

_LINES_AHEAD = 96


class _Row(NamedTuple):
    weight: Pointer
    gradient: Pointer
    first: Pointer  # The optimizer's state, in the accumulator's type.
    second: Pointer


def _steps(rule: str, lanes: int) -> tuple[Callable[..., Vector], Callable[..., None]]:
    """Two helpers for `lanes` columns: `slope(row, at, rates)` and `step(row, at, rates, lr)`."""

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
    at = 0
    while at < dim:
        prefetch(values + at)
        at += per_line
    prefetch(values + (dim - 1))


@kernel_family
def _update(rule: str, lanes: int) -> Body:
    # An update in place cannot let its last register overlap, so the tail goes one by one.
    (slope, step), (slope_of_one, step_one) = _steps(rule, lanes), _steps(rule, 1)
    is_rowwise, per_line = (
        rule == rules.ROWWISE_ADAGRAD,
        lanes * host.LINE_BYTES // host.VECTOR_BYTES,
    )
    has_first, has_second = rule != rules.SGD, rule == rules.ADAMW

    def body(
        start: int, stop: int, worker: int,
        rows: Pointer, num_touched: int, table: _Row, dim: int, r: Rates, ahead: int,
    ) -> None:  # fmt: skip
        whole, state_dim = dim - dim % lanes, 1 if is_rowwise else dim
        for i in range(start, stop):
            if i + ahead < num_touched:
                coming = rows[i + ahead]
                _fetch(table.weight + coming * dim, dim, per_line)
                if has_first:
                    _fetch(table.first + coming * state_dim, state_dim, per_line)
                if has_second:
                    _fetch(table.second + coming * dim, dim, per_line)
            at, state_at, lr = rows[i] * dim, rows[i] * state_dim, r.lr
            row = _Row(
                table.weight + at, table.gradient + i * dim,
                table.first + state_at, table.second + state_at,
            )  # fmt: skip
            if is_rowwise:
                squares, rest = full(row.first, 0.0, lanes, 1), full(row.first, 0.0, 1, 1)
                for at in range(0, whole, lanes):
                    squares = fma(slope(row, at, r), slope(row, at, r), squares)
                for at in range(whole, dim):
                    rest = fma(slope_of_one(row, at, r), slope_of_one(row, at, r), rest)
                row.first[0] += (total(squares) + total(rest)) * (1 / dim)
                lr = r.lr / (math.sqrt(row.first[0]) + r.eps)
            for at in range(0, whole, lanes):
                step(row, at, r, lr)
            for at in range(whole, dim):
                step_one(row, at, r, lr)

    return body


def update_rows(
    rule: str, rates: Rates, weight: np.ndarray, rows: np.ndarray, gradient: np.ndarray,
    *state: np.ndarray,
) -> None:  # fmt: skip
    """Apply `gradient[i]` to row `rows[i]` of `weight` and of the rule's `state`."""
    dim = weight.shape[1]
    lines = -(-dim * weight.itemsize // host.LINE_BYTES)
    arrays: list[Any] = [weight, gradient, *state, *[state[0] if state else weight] * 2]
    tiles = plan(rows.size, item_ns=4 + 4 * lines, item_bytes=8 * lines + 8)
    _update(rule, native_lanes(weight.dtype)).run(
        tiles,
        rows,
        rows.size,
        _Row(*arrays[:4]),
        dim,
        rates,
        max(1, min(32, _LINES_AHEAD // lines)),
    )
