"""The kernels of a lookup."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.hash_kernels import WORDS
from longtail.backends.triton.lanes import (
    cells,
    combine,
    first_item,
    item_step,
    items_from,
    load_each,
    longest,
    start_of,
    store_each,
    widened,
)
from longtail.backends.triton.recipes import hash_of, slot_of
from longtail.backends.triton.words import halves, whole

_RULE = ["fields", "padding_low", "padding_high", *WORDS[2:]]


@triton.jit
def _slot(
    word: tensor, key: tensor, padding_low: tensor, padding_high: tensor,
    by_low: tensor, by_high: tensor, reciprocal_low: tensor, reciprocal_high: tensor,
    RECIPE: constexpr, MASKS: constexpr, PADS: constexpr, NATIVE: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """The slot, and whether it is a row. That is known without the hash, so counting needs none."""
    id_low, id_high = halves(word)
    key_low, key_high = halves(key)
    low, high = hash_of(id_low, id_high, key_low, key_high, RECIPE, NATIVE)
    low, high = slot_of(low, high, by_low, by_high, reciprocal_low, reciprocal_high, MASKS, NATIVE)
    slot, has_row = whole(low, high), id_low == id_low
    if PADS:
        has_row = (id_low != padding_low) | (id_high != padding_high)
        slot = tl.where(has_row, slot, -1)
    return slot, has_row


@triton.jit(do_not_specialize=["size", *_RULE])
def find_slots(
    ids: tensor, slots: tensor, size: tensor,
    keys: tensor, fields: tensor, padding_low: tensor, padding_high: tensor,
    by_low: tensor, by_high: tensor, reciprocal_low: tensor, reciprocal_high: tensor,
    RECIPE: constexpr, MASKS: constexpr, PADS: constexpr, NATIVE: constexpr, TILE: constexpr,
) -> None:  # fmt: skip
    """Id i has the key `keys[i % fields]`. Without `keys` the ids are ready slots."""
    first, at = first_item(TILE), tl.arange(0, TILE)
    slot = tl.load(ids + first + at, first + at < size, 0).to(tl.int64)
    if keys is not None:
        slot, _ = _slot(
            slot, tl.load(keys + ((first % fields).to(tl.int32) + at) % fields),
            padding_low, padding_high, by_low, by_high, reciprocal_low, reciprocal_high,
            RECIPE, MASKS, PADS, NATIVE,
        )  # fmt: skip
    tl.store(slots + first + at, slot.to(slots.dtype.element_ty), first + at < size)


@triton.jit(do_not_specialize=["num_bags", *_RULE])
def pool_bags(
    table: tensor, ids: tensor, bounds: tensor, factors: tensor,
    out: tensor, slots: tensor, sizes: tensor, num_bags: tensor,
    keys: tensor, fields: tensor, padding_low: tensor, padding_high: tensor,
    by_low: tensor, by_high: tensor, reciprocal_low: tensor, reciprocal_high: tensor,
    RECIPE: constexpr, MASKS: constexpr, PADS: constexpr, NATIVE: constexpr, MODE: constexpr,
    WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr, UNROLL: constexpr,
) -> None:  # fmt: skip
    """Find the slots as `find_slots` does, gather and pool."""
    for first in range(first_item(ROWS), num_bags, item_step(ROWS)):
        bag = items_from(first, ROWS)
        live = bag < num_bags
        start = load_each(bounds + bag, live, ROWS)
        count = load_each(bounds + bag + 1, live, ROWS) - start
        steps = longest(count, ROWS)
        for left in range(0, WIDTH, PANEL):
            at = left + tl.arange(0, PANEL)
            nothing = start_of(MODE, table, ROWS, PANEL)
            total, size = nothing, count * 0
            field = (count * 0).to(tl.int32) if keys is None else (start % fields).to(tl.int32)
            for step in range(0, steps, UNROLL):
                for ahead in tl.static_range(UNROLL):
                    place, has_id = start + step + ahead, step + ahead < count
                    slot = load_each(ids + place, has_id, ROWS).to(tl.int64)
                    has_row = slot >= 0
                    if keys is not None:
                        slot, has_row = _slot(
                            slot, tl.load(keys + field), padding_low, padding_high,
                            by_low, by_high, reciprocal_low, reciprocal_high,
                            RECIPE, MASKS, PADS, NATIVE,
                        )  # fmt: skip
                        field = tl.where(field + 1 == fields, 0, field + 1)
                    if slots is not None:
                        store_each(slots + place, slot.to(slots.dtype.element_ty), has_id, ROWS)
                    present = has_id & has_row
                    row = table + tl.maximum(slot, 0) * WIDTH
                    values = widened(tl.load(row + at, cells(present, at < WIDTH, ROWS), 0))
                    if factors is not None:
                        values *= load_each(factors + place, has_id, ROWS)
                    total = combine(total, tl.where(present, values, nothing), MODE)
                    size += present.to(tl.int64)
            if sizes is not None:
                store_each(sizes + bag, size, live, ROWS)
            if MODE == "mean":
                total = total / tl.maximum(size, 1).to(total.dtype)
            elif MODE == "max":
                total = tl.where(size > 0, total, 0.0)
            mask = cells(live, at < WIDTH, ROWS)
            tl.store(out + bag * WIDTH + at, total.to(out.dtype.element_ty), mask)
