"""The kernel that hashes integers. It sees 64-bit arrays as pairs of int32."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.lanes import first_item, item_step
from longtail.backends.triton.recipes import cross_with, fmix64, hash_of, slot_of
from longtail.backends.triton.words import halves

# Triton would otherwise compile again for words that happen to be 1 or multiples of 16.
WORDS = ["key_low", "key_high", "by_low", "by_high", "reciprocal_low", "reciprocal_high"]


@triton.jit
def _load_pairs(
    pairs: tensor, first: tensor, count: tensor, TILE: constexpr, NATIVE: constexpr
) -> tuple[tensor, tensor]:
    if NATIVE:
        at = tl.arange(0, TILE)
        low, high = halves(tl.load(pairs.to(tl.pointer_type(tl.int64)) + first + at, at < count, 0))
    else:
        at = tl.arange(0, 2 * TILE)
        words = tl.load(pairs + 2 * first + at, at < 2 * count, 0)
        low, high = tl.split(tl.reshape(words, (TILE, 2)))
    return low, high


@triton.jit
def _hash_tile(
    ids: tensor, state: tensor, slots: tensor, fingerprints: tensor, signs: tensor,
    first: tensor, count: tensor, key_low: tensor, key_high: tensor,
    by_low: tensor, by_high: tensor, reciprocal_low: tensor, reciprocal_high: tensor,
    ID_TYPE: constexpr, RECIPE: constexpr, MASKS: constexpr, WIDE_SLOTS: constexpr,
    NATIVE: constexpr, TILE: constexpr,
) -> None:  # fmt: skip
    at = tl.arange(0, TILE)
    if ID_TYPE == "int64":
        id_low, id_high = _load_pairs(ids, first, count, TILE, NATIVE)
    else:
        id_low = tl.load(ids + first + at, at < count, 0)
        id_high = id_low >> 31 if ID_TYPE == "int32" else id_low & 0
    if state is None:
        low, high = hash_of(id_low, id_high, key_low, key_high, RECIPE, NATIVE)
    else:
        low, high = _load_pairs(state, first, count, TILE, NATIVE)
        low, high = cross_with(low, high, id_low, id_high, key_low, key_high, RECIPE, NATIVE)
    if fingerprints is not None:
        top = high
        if RECIPE == "murmur3":
            _, top = fmix64(id_low, id_high, NATIVE)
        # A signed shift leaves a value that int16 holds, however the device narrows.
        tl.store(fingerprints + first + at, (top >> 16).to(tl.int16), at < count)
    if signs is not None:
        sign = ((low if RECIPE == "murmur3" else high) >> 31) | 1
        tl.store(signs + first + at, sign.to(tl.int8), at < count)
    low, high = slot_of(low, high, by_low, by_high, reciprocal_low, reciprocal_high, MASKS, NATIVE)
    if WIDE_SLOTS:
        twice = tl.arange(0, 2 * TILE)
        pairs = tl.reshape(tl.join(low, high), (2 * TILE,))
        tl.store(slots + 2 * first + twice, pairs, twice < 2 * count)
    else:
        tl.store(slots + first + at, low, at < count)


@triton.jit(do_not_specialize=["size", *WORDS])
def hash_integers(
    ids: tensor, state: tensor, slots: tensor, fingerprints: tensor, signs: tensor, size: tensor,
    key_low: tensor, key_high: tensor, by_low: tensor, by_high: tensor,
    reciprocal_low: tensor, reciprocal_high: tensor,
    ID_TYPE: constexpr, RECIPE: constexpr, MASKS: constexpr, WIDE_SLOTS: constexpr,
    NATIVE: constexpr, TILE: constexpr,
) -> None:  # fmt: skip
    """With `state`, the ids are one more column of a cross."""
    start, step = first_item(TILE), item_step(TILE)
    if NATIVE:  # Whole tiles come first: a mask that may end inside a vector forbids vector loads.
        for first in range(start, size - (TILE - 1), step):
            _hash_tile(
                ids, state, slots, fingerprints, signs, first, TILE,
                key_low, key_high, by_low, by_high, reciprocal_low, reciprocal_high,
                ID_TYPE, RECIPE, MASKS, WIDE_SLOTS, NATIVE, TILE,
            )  # fmt: skip
            start += step
    for first in range(start, size, step):
        count = tl.minimum(size - first, TILE).to(tl.int32)
        _hash_tile(
            ids, state, slots, fingerprints, signs, first, count,
            key_low, key_high, by_low, by_high, reciprocal_low, reciprocal_high,
            ID_TYPE, RECIPE, MASKS, WIDE_SLOTS, NATIVE, TILE,
        )  # fmt: skip
