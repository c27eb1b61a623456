"""The kernels of a lookup and of an optimizer's step."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.hash_kernels import WORDS
from longtail.backends.triton.lanes import (
    cells,
    combine,
    each,
    filled,
    first_item,
    item_step,
    items_from,
    longest,
    put_each,
    row_sums,
    start_of,
    widened,
)
from longtail.backends.triton.recipes import hash_of, slot_of
from longtail.backends.triton.words import halves, whole


@triton.jit(do_not_specialize=["num_bags", "fields", "padding_low", "padding_high", *WORDS[2:]])
def pool_bags(
    table: tensor, ids: tensor, bounds: tensor, factors: tensor, keys: tensor,
    out: tensor, slots: tensor, num_bags: tensor, fields: tensor,
    padding_low: tensor, padding_high: tensor,
    by_low: tensor, by_high: tensor, reciprocal_low: tensor, reciprocal_high: tensor,
    RECIPE: constexpr, MASKS: constexpr, PADS: constexpr, NATIVE: constexpr, MODE: constexpr,
    WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr, UNROLL: constexpr,
) -> None:  # fmt: skip
    """Hash, gather and pool. Without `keys` the ids are ready slots; `slots` remembers the rest.

    Id i has the key `keys[i % fields]`.
    """
    for first in range(first_item(ROWS), num_bags, item_step(ROWS)):
        bag = items_from(first, ROWS)
        live = bag < num_bags
        start = each(bounds + bag, live, ROWS)
        count = each(bounds + bag + 1, live, ROWS) - start
        steps = longest(count, ROWS)
        for left in range(0, WIDTH, PANEL):
            at = left + tl.arange(0, PANEL)
            nothing = start_of(MODE, table, ROWS, PANEL)
            total, size = nothing, count * 0
            field = (count * 0).to(tl.int32) if keys is None else (start % fields).to(tl.int32)
            for step in range(0, steps, UNROLL):
                for ahead in tl.static_range(UNROLL):
                    place, has_id = start + step + ahead, step + ahead < count
                    slot = each(ids + place, has_id, ROWS).to(tl.int64)
                    if keys is not None:
                        id_low, id_high = halves(slot)
                        key_low, key_high = halves(tl.load(keys + field))
                        field = tl.where(field + 1 == fields, 0, field + 1)
                        low, high = hash_of(id_low, id_high, key_low, key_high, RECIPE, NATIVE)
                        low, high = slot_of(
                            low, high, by_low, by_high, reciprocal_low, reciprocal_high, MASKS,
                            NATIVE,
                        )  # fmt: skip
                        slot = whole(low, high)
                        if PADS:
                            is_padding = (id_low == padding_low) & (id_high == padding_high)
                            slot = tl.where(is_padding, -1, slot)
                        if slots is not None:
                            put_each(slots + place, slot.to(slots.dtype.element_ty), has_id, ROWS)
                    present = has_id & (slot >= 0)
                    row = table + tl.maximum(slot, 0) * WIDTH
                    values = widened(tl.load(row + at, cells(present, at < WIDTH, ROWS), 0))
                    if factors is not None:
                        values *= each(factors + place, has_id, ROWS)
                    total = combine(total, tl.where(present, values, nothing), MODE)
                    size += present.to(tl.int64)
            if MODE == "mean":
                total = total / tl.maximum(size, 1).to(total.dtype)
            elif MODE == "max":
                total = tl.where(size > 0, total, 0.0)
            mask = cells(live, at < WIDTH, ROWS)
            tl.store(out + bag * WIDTH + at, total.to(out.dtype.element_ty), mask)


@triton.jit
def _root(x: tensor) -> tensor:
    # The plain float32 root is approximate on NVIDIA, and takes tiny values for 0.
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def _slope(values: tensor, gradient: tensor, decay: tensor, DECAYS: constexpr) -> tensor:
    return widened(gradient) + decay * values if DECAYS else widened(gradient)


@triton.jit(do_not_specialize=["size"])
def update_rows(
    weight: tensor, gradient: tensor, rows: tensor, first_state: tensor, second_state: tensor,
    rates: tensor, size: tensor,
    RULE: constexpr, DECAYS: constexpr, WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr,
) -> None:  # fmt: skip
    """`embedding.reference.update` in place, on distinct `rows`, or without them on all."""
    lr, decay, eps = tl.load(rates), tl.load(rates + 1), tl.load(rates + 2)
    beta1, beta2, correction = tl.load(rates + 3), tl.load(rates + 4), tl.load(rates + 5)
    rest1, rest2 = tl.load(rates + 6), tl.load(rates + 7)
    for first in range(first_item(ROWS), size, item_step(ROWS)):
        item = items_from(first, ROWS)
        live = item < size
        row = item if rows is None else each(rows + item, live, ROWS)
        if RULE == "rowwise adagrad":
            squares = filled(0, rates.dtype.element_ty, ROWS, PANEL)
            for left in range(0, WIDTH, PANEL):
                at = left + tl.arange(0, PANEL)
                mask = cells(live, at < WIDTH, ROWS)
                values = widened(tl.load(weight + row * WIDTH + at, mask, 0))
                slope = _slope(
                    values, tl.load(gradient + item * WIDTH + at, mask, 0), decay, DECAYS
                )
                squares += slope * slope
            row_total = each(first_state + row, live, ROWS) + row_sums(squares, ROWS) / WIDTH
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
            tl.store(weight + place, (values - lr * change).to(weight.dtype.element_ty), mask)
        if RULE == "rowwise adagrad":
            if ROWS > 1:  # Several warps have read this value, and one of them will write it.
                tl.debug_barrier()
            put_each(first_state + row, row_total, live, ROWS)
