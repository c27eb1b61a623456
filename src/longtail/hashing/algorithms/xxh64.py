"""XXH64."""

from numpy import uint64

from longtail.hashing.algorithms import short
from longtail.hashing.algorithms.short import LANES
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, widen_loop
from longtail.runtime.unaligned import read32, read64

_P1, _P2 = uint64(0x9E3779B185EBCA87), uint64(0xC2B2AE3D27D4EB4F)
_P3, _P4 = uint64(0x165667B19E3779F9), uint64(0x85EBCA77C2B2AE63)
_P5 = uint64(0x27D4EB2F165667C5)


@helper
def _left(h: uint64, bits: int) -> uint64:
    return (h << bits) | (h >> (64 - bits))


@helper
def _round(lane: uint64, word: uint64) -> uint64:
    return _left(lane + word * _P2, 31) * _P1


@helper
def _take8(h: uint64, word: uint64) -> uint64:
    return _left(h ^ _round(uint64(0), word), 27) * _P1 + _P4


@helper
def _take4(h: uint64, word: uint64) -> uint64:
    return _left(h ^ ((word & uint64(0xFFFFFFFF)) * _P1), 23) * _P2 + _P3


@helper
def _take1(h: uint64, word: uint64) -> uint64:
    return _left(h ^ ((word & uint64(0xFF)) * _P5), 11) * _P1


@helper
def _avalanche(h: uint64) -> uint64:
    h = (h ^ (h >> 33)) * _P2
    h = (h ^ (h >> 29)) * _P3
    return h ^ (h >> 32)


@helper
def of_integer(value: uint64, seed: uint64) -> uint64:
    return _avalanche(_take8(seed + _P5 + uint64(8), value))


@helper
def of_int32(value: uint64, seed: uint64) -> uint64:
    return _avalanche(_take4(seed + _P5 + uint64(4), value))


@helper
def of_text(text: Pointer, length: int, seed: uint64) -> uint64:
    at = 0
    h = seed + _P5
    if length >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while at + 32 <= length:
            a, b = _round(a, read64(text + at)), _round(b, read64(text + at + 8))
            c, d = _round(c, read64(text + at + 16)), _round(d, read64(text + at + 24))
            at += 32
        h = _left(a, 1) + _left(b, 7) + _left(c, 12) + _left(d, 18)
        h = (h ^ _round(uint64(0), a)) * _P1 + _P4
        h = (h ^ _round(uint64(0), b)) * _P1 + _P4
        h = (h ^ _round(uint64(0), c)) * _P1 + _P4
        h = (h ^ _round(uint64(0), d)) * _P1 + _P4
    h += uint64(length)
    while at + 8 <= length:
        h = _take8(h, read64(text + at))
        at += 8
    if at + 4 <= length:
        h = _take4(h, read32(text + at))
        at += 4
    while at < length:
        h = _take1(h, uint64(text[at]))
        at += 1
    return _avalanche(h)


@helper
def of_block(lows: Pointer, highs: Pointer, lengths: Pointer, size: int, hashes: Pointer) -> None:
    """Seeds to hashes. A step that no text's length calls for is skipped: ids are often alike."""
    called_for = 0
    for i in range(size):
        called_for |= lengths[i]
        hashes[i] += _P5 + uint64(lengths[i])
    for i in range(size if called_for >= 8 else 0):
        h, taken = hashes[i], _take8(hashes[i], lows[i])
        hashes[i] = taken if lengths[i] >= 8 else h
        widen_loop(LANES)
    for i in range(size if called_for & 16 else 0):
        h, taken = hashes[i], _take8(hashes[i], highs[i])
        hashes[i] = taken if lengths[i] == 16 else h
        widen_loop(LANES)
    for i in range(size if called_for & 7 else 0):
        h, length, low, high = hashes[i], lengths[i], lows[i], highs[i]
        rest = high if length >= 8 else low
        h = _take4(h, rest) if length & 4 else h
        rest, left = short.skip(rest, length & 4), length & 3
        h = _take1(h, rest) if left > 0 else h
        h = _take1(h, rest >> 8) if left > 1 else h
        hashes[i] = _take1(h, rest >> 16) if left > 2 else h
        widen_loop(LANES)
    for i in range(size):
        hashes[i] = _avalanche(hashes[i])
        widen_loop(LANES)
