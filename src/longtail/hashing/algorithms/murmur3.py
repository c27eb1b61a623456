"""MurmurHash3_x86_32, and Spark's variant of it. Numba widens each result, hence the casts."""

from typing import Any

from numpy import int8, uint32, uint64

from longtail.hashing.algorithms import short
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer
from longtail.runtime.unaligned import read32


@helper
def _left(h: uint32, bits: int) -> uint32:
    return uint32((h << bits) | (h >> (32 - bits)))


@helper
def _scramble(block: Any) -> uint32:
    return uint32(_left(uint32(uint32(block) * uint32(0xCC9E2D51)), 15) * uint32(0x1B873593))


@helper
def _take(h: uint32, block: Any) -> uint32:
    return uint32(_left(uint32(h ^ _scramble(block)), 13) * uint32(5) + uint32(0xE6546B64))


@helper
def _avalanche(h: uint32, length: int) -> uint64:
    h = uint32(h ^ uint32(length))
    h = uint32((h ^ (h >> 16)) * uint32(0x85EBCA6B))
    h = uint32((h ^ (h >> 13)) * uint32(0xC2B2AE35))
    return uint64(h ^ (h >> 16))


@helper
def _take_blocks(text: Pointer, length: int, seed: uint64) -> uint32:
    h, at = uint32(seed), 0
    while at + 4 <= length:
        h = _take(h, read32(text + at))
        at += 4
    return h


@helper
def of_integer(value: uint64, seed: uint64) -> uint64:
    return _avalanche(_take(_take(uint32(seed), value), value >> 32), 8)


@helper
def of_int32(value: uint64, seed: uint64) -> uint64:
    return _avalanche(_take(uint32(seed), value), 4)


@helper
def of_text(text: Pointer, length: int, seed: uint64) -> uint64:
    h = _take_blocks(text, length, seed)
    if length >= 4:
        tail = read32(text + (length - 4)) >> (32 - 8 * (length & 3))
    else:
        tail = short.load(text, length)[0]
    # An empty tail scrambles to 0, so it needs no branch.
    return _avalanche(uint32(h ^ _scramble(tail)), length)


@helper
def of_text_as_spark(text: Pointer, length: int, seed: uint64) -> uint64:
    h = _take_blocks(text, length, seed)
    at = length & ~3
    while at < length:
        h = _take(h, uint64(int8(text[at])))
        at += 1
    return _avalanche(h, length)


@helper
def _take_short(low: uint64, high: uint64, length: int, seed: uint64) -> tuple[uint32, uint32]:
    """The hash of the whole blocks, and the bytes after them."""
    h = uint32(seed)
    h = _take(h, low) if length >= 4 else h
    h = _take(h, low >> 32) if length >= 8 else h
    h = _take(h, high) if length >= 12 else h
    h = _take(h, high >> 32) if length >= 16 else h
    tail = short.skip(high if length >= 8 else low, length & 4)
    return h, uint32(tail & ~(uint64(0xFFFFFFFF) << (8 * (length & 3))))


@helper
def of_short(low: uint64, high: uint64, length: int, seed: uint64) -> uint64:
    h, tail = _take_short(low, high, length, seed)
    return _avalanche(uint32(h ^ _scramble(tail)), length)


@helper
def of_short_as_spark(low: uint64, high: uint64, length: int, seed: uint64) -> uint64:
    h, tail = _take_short(low, high, length, seed)
    h = _take(h, uint64(int8(tail))) if length & 3 > 0 else h
    h = _take(h, uint64(int8(tail >> 8))) if length & 3 > 1 else h
    h = _take(h, uint64(int8(tail >> 16))) if length & 3 > 2 else h
    return _avalanche(h, length)
