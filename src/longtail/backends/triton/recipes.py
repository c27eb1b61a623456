"""The recipes that devices have, for blocks of ids or for single ones."""

import triton
import triton.language as tl  # noqa: F401  Triton's interpreter looks for it here.
from triton.language import constexpr, tensor

from longtail.backends.triton.words import (
    add,
    constant,
    plus,
    remainder,
    right,
    rotate,
    rotate_word,
    times,
)


@triton.jit
def fmix64(low: tensor, high: tensor, NATIVE: constexpr) -> tuple[tensor, tensor]:
    low, high = times(low ^ right(high, 1), high, 0xFF51AFD7ED558CCD, NATIVE)
    low, high = times(low ^ right(high, 1), high, 0xC4CEB9FE1A85EC53, NATIVE)
    return low ^ right(high, 1), high


@triton.jit
def _xxh64(
    low: tensor, high: tensor, seed_low: tensor, seed_high: tensor, NATIVE: constexpr
) -> tuple[tensor, tensor]:
    low, high = times(low, high, 0xC2B2AE3D27D4EB4F, NATIVE)
    low, high = rotate_word(low, high, 31)
    low, high = times(low, high, 0x9E3779B185EBCA87, NATIVE)
    seed_low, seed_high = plus(seed_low, seed_high, 0x27D4EB2F165667C5 + 8)
    low, high = rotate_word(low ^ seed_low, high ^ seed_high, 27)
    low, high = times(low, high, 0x9E3779B185EBCA87, NATIVE)
    low, high = plus(low, high, 0x85EBCA77C2B2AE63)
    low, high = times(low ^ right(high, 1), high, 0xC2B2AE3D27D4EB4F, NATIVE)
    low, high = low ^ (right(low, 29) | (high << 3)), high ^ right(high, 29)
    low, high = times(low, high, 0x165667B19E3779F9, NATIVE)
    return low ^ high, high


@triton.jit
def _murmur3_take(h: tensor, block: tensor) -> tensor:
    scrambled = rotate(block * constant(0xCC9E2D51), 15) * constant(0x1B873593)
    return rotate(h ^ scrambled, 13) * 5 + constant(0xE6546B64)


@triton.jit
def _murmur3(low: tensor, high: tensor, seed: tensor) -> tuple[tensor, tensor]:
    h = _murmur3_take(_murmur3_take(seed, low), high) ^ 8
    h = (h ^ right(h, 16)) * constant(0x85EBCA6B)
    h = (h ^ right(h, 13)) * constant(0xC2B2AE35)
    return h ^ right(h, 16), h & 0


@triton.jit
def hash_of(
    low: tensor, high: tensor, key_low: tensor, key_high: tensor,
    RECIPE: constexpr, NATIVE: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    if RECIPE == "fmix64":
        low, high = fmix64(low ^ key_low, high ^ key_high, NATIVE)
    elif RECIPE == "xxh64":
        low, high = _xxh64(low, high, key_low, key_high, NATIVE)
    else:
        low, high = _murmur3(low, high, key_low)
    return low, high


@triton.jit
def cross_with(
    state_low: tensor, state_high: tensor, low: tensor, high: tensor,
    key_low: tensor, key_high: tensor, RECIPE: constexpr, NATIVE: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """The state of a cross after one more column."""
    if RECIPE == "fmix64":
        low, high = hash_of(low, high, key_low, key_high, RECIPE, NATIVE)
        state_low, state_high = times(state_low, state_high, 0x9E3779B97F4A7C15, NATIVE)
        low, high = add(state_low, state_high, low, high)
        low, high = fmix64(low, high, NATIVE)
    else:
        low, high = hash_of(low, high, state_low, state_high, RECIPE, NATIVE)
    return low, high


@triton.jit
def slot_of(
    low: tensor, high: tensor, by_low: tensor, by_high: tensor,
    reciprocal_low: tensor, reciprocal_high: tensor, MASKS: constexpr, NATIVE: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """A hash's slot. With `MASKS` the slots are a power of two, and `by` is one less."""
    if MASKS:
        low, high = low & by_low, high & by_high
    else:
        low, high = remainder(low, high, by_low, by_high, reciprocal_low, reciprocal_high, NATIVE)
    return low, high
