"""From a hash to a slot, exactly and without a divide, for any kernel to use.

    slot_of = slot_function(recipe, hashes_four_bytes(recipe, ids.dtype))  # in a kernel family
    prepare, step = integer_blocks(recipe)
    values = prepare(ids, size, room)  # in its body, for at most `step` ids
    slots[i] = slot_of(values[i], key, num_slots, reciprocal)

The last three arguments come from `constants_of`. Such a loop compiles to vector code.
"""

import functools
from typing import Any, NamedTuple

from numpy import int32, int64, uint64

from longtail.hashing.recipes import IDENTITY, RECIPES, Helper, integer_hash
from longtail.runtime.backend import Hashing
from longtail.runtime.kernel import helper

_LOW = uint64(0xFFFFFFFF)


class Constants(NamedTuple):
    key: uint64
    num_slots: uint64
    reciprocal: uint64 | None  # None for a power of two, which compiles to a mask.


def reciprocal_of(num_slots: int) -> uint64:
    """What `remainder` multiplies by. It is right for a power of two as well."""
    return uint64((2**64 - 1) // num_slots)


def reciprocal_for(num_slots: int) -> uint64 | None:
    return reciprocal_of(num_slots) if num_slots & (num_slots - 1) else None


@functools.lru_cache(maxsize=256)
def constants_of(hashing: Hashing) -> Constants:
    num_slots = hashing.num_slots
    return Constants(uint64(hashing.keys[0]), uint64(num_slots), reciprocal_for(num_slots))


@helper
def remainder(h: uint64, divisor: uint64, reciprocal: uint64 | None) -> uint64:
    if reciprocal is None:
        return h & (divisor - uint64(1))
    # Barrett's method in 32-bit products, which every vector unit has. Leaving out the lowest
    # product and the carries makes the quotient at most 3 too small, and never too large.
    high, top = h >> 32, reciprocal >> 32
    quotient = high * top + ((high * (reciprocal & _LOW)) >> 32) + (((h & _LOW) * top) >> 32)
    rest = h - quotient * divisor
    rest = min(rest, rest - divisor - divisor)  # A difference that wraps round is the larger.
    return min(rest, rest - divisor)


@functools.cache
def reducer(bits: int, reads_hash_as: str) -> Helper:
    """The helper `(hash, num_slots, reciprocal) -> slot`."""
    is_narrow, drops_sign = bits == 32, reads_hash_as == "magnitude"

    @helper
    def signed_remainder(h: uint64, divisor: uint64, reciprocal: uint64 | None) -> uint64:
        value = int64(int32(h)) if is_narrow else int64(h)
        if drops_sign:
            return remainder(uint64(abs(value)), divisor, reciprocal)
        # For a negative value, v mod M = M - 1 - (~v mod M).
        sign = uint64(value >> 63)
        return (remainder(uint64(value) ^ sign, divisor, reciprocal) ^ sign) + (divisor & sign)

    return remainder if reads_hash_as == "unsigned" else signed_remainder


@helper
def _itself(value: Any, key: uint64, num_slots: uint64, reciprocal: uint64 | None) -> int64:
    """The kernel must check the range. A negative id gives -2, since -1 would mean missing."""
    return int64(value) if int64(value) >= 0 else int64(-2)


@functools.cache
def slot_function(recipe: str, four_bytes: bool) -> Helper:
    """The helper `(value, key, num_slots, reciprocal) -> int64 slot`, for any integer type."""
    if recipe == IDENTITY:
        return _itself
    hash_of = integer_hash(recipe, four_bytes)
    reduce = reducer(RECIPES[recipe].bits, RECIPES[recipe].reads_hash_as)

    @helper
    def slot_of(value: Any, key: uint64, num_slots: uint64, reciprocal: uint64 | None) -> int64:
        return int64(reduce(hash_of(uint64(value), key), num_slots, reciprocal))

    return slot_of
