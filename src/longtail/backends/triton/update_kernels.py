"""The kernel of an optimizer's step."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.lanes import (
    cells,
    first_item,
    full_tile,
    item_step,
    items_from,
    load_each,
    number_of,
    row_sums,
    store_each,
    widened,
)
from longtail.backends.triton.words import constant, right
from longtail.runtime.backend import Rates


@triton.jit
def _root(x: tensor) -> tensor:
    # The plain float32 root is approximate on NVIDIA, and takes tiny values for 0.
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def _slope(values: tensor, gradient: tensor, decay: tensor, DECAYS: constexpr) -> tensor:
    return widened(gradient) + decay * values if DECAYS else widened(gradient)


@triton.jit
def _round_stochastically(values: tensor, counter: tensor, dtype: constexpr) -> tensor:
    """`embedding.reference.round_stochastically`, but still as float32."""
    noise = (counter ^ right(counter, 16)) * constant(0x85EBCA6B)
    noise = (noise ^ right(noise, 13)) * constant(0xC2B2AE35)
    size = tl.abs(values)
    if dtype == tl.bfloat16:
        size = _cut(size, noise, 16)
    else:
        lift = tl.where(size < 2.0**-14, 2.0**-14, 0.0)
        size = _cut(size + lift, noise, 13) - lift
    sign = values.to(tl.int32, bitcast=True) & constant(0x80000000)
    rounded = (size.to(tl.int32, bitcast=True) | sign).to(tl.float32, bitcast=True)
    return tl.where(values == values, rounded, values)  # Noise can carry a NaN into a number.


@triton.jit
def _cut(size: tensor, noise: tensor, DROPPED: constexpr) -> tensor:
    bits = size.to(tl.int32, bitcast=True) + right(noise, 32 - DROPPED)
    return (bits & -(1 << DROPPED)).to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["size", "last_row", "rest1", "rest2", *Rates._fields])
def update_rows(
    weight: tensor, gradient: tensor, rows: tensor, first_state: tensor, second_state: tensor,
    size: tensor, last_row: tensor,
    lr: tensor, decay: tensor, eps: tensor, beta1: tensor, beta2: tensor, correction: tensor,
    rest1: tensor, rest2: tensor, rounding_key: tensor,
    RULE: constexpr, DECAYS: constexpr, STOCHASTIC: constexpr,
    WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr,
) -> None:  # fmt: skip
    """`embedding.reference.update` in place, on distinct `rows`, or without them on all."""
    lr, decay, eps = number_of(lr, weight), number_of(decay, weight), number_of(eps, weight)
    beta1, beta2 = number_of(beta1, weight), number_of(beta2, weight)
    rest1, rest2 = number_of(rest1, weight), number_of(rest2, weight)
    correction = number_of(correction, weight)
    for first in range(first_item(ROWS), size, item_step(ROWS)):
        item = items_from(first, ROWS)
        live = item < size
        row = item if rows is None else load_each(rows + item, live, ROWS)
        # A lookup's own rows are not checked again, and a write through `.data` leaves no trace.
        row = tl.minimum(tl.maximum(row, 0), last_row)
        if RULE == "rowwise adagrad":
            squares = full_tile(0, first_state.dtype.element_ty, ROWS, PANEL)
            for left in range(0, WIDTH, PANEL):
                at = left + tl.arange(0, PANEL)
                mask = cells(live, at < WIDTH, ROWS)
                values = widened(tl.load(weight + row * WIDTH + at, mask, 0))
                slope = _slope(
                    values, tl.load(gradient + item * WIDTH + at, mask, 0), decay, DECAYS
                )
                squares += slope * slope
            row_total = load_each(first_state + row, live, ROWS) + row_sums(squares, ROWS) / WIDTH
        for left in range(0, WIDTH, PANEL):
            at = left + tl.arange(0, PANEL)
            mask, place = cells(live, at < WIDTH, ROWS), row * WIDTH + at
            values = widened(tl.load(weight + place, mask, 0))
            change = _slope(values, tl.load(gradient + item * WIDTH + at, mask, 0), decay, DECAYS)
            if RULE == "momentum":
                change += beta1 * tl.load(first_state + place, mask, 0)
                tl.store(first_state + place, change, mask)
            elif RULE == "adagrad":
                total = tl.load(first_state + place, mask, 0) + change * change
                tl.store(first_state + place, total, mask)
                change = change / (_root(total) + eps)
            elif RULE == "rowwise adagrad":
                change = change / (_root(row_total) + eps)
            elif RULE == "adamw":
                mean = beta1 * tl.load(first_state + place, mask, 0) + rest1 * change
                square = beta2 * tl.load(second_state + place, mask, 0) + rest2 * change * change
                tl.store(first_state + place, mean, mask)
                tl.store(second_state + place, square, mask)
                change = mean / (_root(square) * correction + eps)
                values = values * (1 - decay)
            values -= lr * change
            if STOCHASTIC:  # In 32 bits, which Ascend's vector unit has.
                counter = (row * WIDTH).to(tl.int32) + rounding_key + at
                values = _round_stochastically(values, counter, weight.dtype.element_ty)
            tl.store(weight + place, values.to(weight.dtype.element_ty), mask)
        if RULE == "rowwise adagrad":
            if ROWS > 1:  # Several warps have read this value, and one of them will write it.
                tl.debug_barrier()
            store_each(first_state + row, row_total, live, ROWS)
