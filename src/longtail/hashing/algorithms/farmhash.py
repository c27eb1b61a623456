"""FarmHash's Fingerprint64, and the way TensorFlow uses it. It has no seed."""

from numpy import int64, uint64

from longtail.hashing.algorithms import digits, short
from longtail.hashing.algorithms.short import BLOCK, LANES
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, stack_array, widen_loop
from longtail.runtime.unaligned import read64

CROSS_START = 0xDECAFCAFFE
_THREE_ROWS = 3 * BLOCK
_UP_TO_3, _FROM_4_TO_16 = 0xF, 0x1FFF0  # Sets of lengths, with a bit for each.
_K0, _K1 = uint64(0xC3A5C85C97CB3127), uint64(0xB492B66FBE98F273)
_K2, _JOIN = uint64(0x9AE16A3B2F90404F), uint64(0xC6A4A7935BD1E995)


@helper
def _right(h: uint64, bits: int) -> uint64:
    return (h >> bits) | (h << (64 - bits))


@helper
def _fold(h: uint64) -> uint64:
    return h ^ (h >> 47)


@helper
def _pair(u: uint64, v: uint64, factor: uint64) -> uint64:
    return _fold((v ^ _fold((u ^ v) * factor)) * factor) * factor


@helper
def _factor(length: int) -> uint64:
    return _K2 + uint64(2 * length)


@helper
def _up_to_3(first: uint64, length: int) -> uint64:
    byte = uint64(0xFF)
    y = (first & byte) + ((short.skip(first, length >> 1) & byte) << 8)
    z = uint64(length & 3) + ((short.skip(first, length - 1) & byte) << 2)
    return (_fold((y * _K2) ^ (z * _K0)) if length else uint64(1)) * _K2


@helper
def _mix_16(first: uint64, last: uint64, length: int) -> tuple[uint64, uint64]:
    """What `_pair` takes for 4 to 16 bytes, from the words at the text's two ends."""
    a, factor = first + _K2, _factor(length)
    u, v = _right(last, 37) * factor + a, (_right(a, 25) + last) * factor
    return (u, v) if length >= 8 else (uint64(length) + (first << 32 >> 29), last >> 32)


@helper
def _mix_32(a: uint64, b: uint64, d: uint64, last: uint64, length: int) -> tuple[uint64, uint64]:
    """The same for more, from the first two words (`a` is multiplied already) and the last two."""
    c = last * _factor(length)
    return _right(a + b, 43) + _right(c, 30) + d * _K2, a + _right(b + _K2, 18) + c


@helper
def _up_to_64(text: Pointer, length: int) -> uint64:
    factor, end = _factor(length), text + length
    if length > 16:
        a = read64(text) * (_K1 if length <= 32 else _K2)
        y, v = _mix_32(a, read64(text + 8), read64(end + -16), read64(end + -8), length)
        z = _pair(y, v, factor)
        if length <= 32:
            return z
        e, f = read64(text + 16) * factor, read64(text + 24)
        g, h = (y + read64(end + -32)) * factor, (z + read64(end + -24)) * factor
        return _pair(_right(e + f, 43) + _right(g, 30) + h, e + _right(f + a, 18) + g, factor)
    low, high = short.load(text, length)
    last = short.last_eight(low, high, length)
    u, v = _mix_16(low, last, length)
    return _pair(u, v, factor) if length >= 4 else _up_to_3(low, length)


@helper
def _take32(text: Pointer, a: uint64, b: uint64) -> tuple[uint64, uint64]:
    last = read64(text + 24)
    first = a + read64(text)
    a = first + read64(text + 8) + read64(text + 16)
    return a + last, _right(b + first + last, 21) + _right(a, 44) + first


@helper
def _above_64(text: Pointer, length: int) -> uint64:
    x, y = uint64(81) * _K2 + read64(text), uint64(81) * _K1 + uint64(113)
    z = _fold(y * _K2 + uint64(113)) * _K2
    v0 = v1 = w0 = w1 = uint64(0)
    factor, weight, at = _K1, uint64(1), 0
    while at < length:
        if at + 64 >= length:  # The last block overlaps the one before, and mixes differently.
            factor, weight, at = _K1 + ((z & uint64(255)) << 1), uint64(9), length - 64
            w0 += uint64((length - 1) & 63)
            v0 += w0
            w0 += v0
        block = text + at
        x = (_right(x + y + v0 + read64(block + 8), 37) * factor) ^ (w1 * weight)
        y = _right(y + v1 + read64(block + 48), 42) * factor + v0 * weight + read64(block + 40)
        z = _right(z + w0, 33) * factor
        v0, v1 = _take32(block, v1 * factor, x + w0)
        w0, w1 = _take32(block + 32, z + w1, y + read64(block + 16))
        x, z = z, x
        at += 64
    return _pair(_pair(v0, w0, factor) + _fold(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)


@helper
def of_text(text: Pointer, length: int, seed: uint64) -> uint64:
    return _up_to_64(text, length) if length <= 64 else _above_64(text, length)


@helper
def _finish_block(
    firsts: Pointer, lengths: Pointer, size: int, present: int, us: Pointer, hashes: Pointer
) -> None:
    """`hashes` holds the second of each pair, and `present` a bit for each length in the block."""
    for i in range(size if present & ~_UP_TO_3 else 0):
        hashes[i] = _pair(us[i], hashes[i], _factor(lengths[i]))
        widen_loop(LANES)
    for i in range(size if present & _UP_TO_3 else 0):
        hashes[i] = short.choose(lengths[i] < 4, _up_to_3(firsts[i], lengths[i]), hashes[i])
        widen_loop(LANES)


@helper
def of_block(lows: Pointer, highs: Pointer, lengths: Pointer, size: int, hashes: Pointer) -> None:
    us, present = stack_array(uint64, BLOCK), 0
    for i in range(size):
        last = short.last_eight(lows[i], highs[i], lengths[i])
        us[i], hashes[i] = _mix_16(lows[i], last, lengths[i])
        present |= 1 << lengths[i]
        widen_loop(LANES)
    _finish_block(lows, lengths, size, present, us, hashes)


@helper
def of_integers(ids: Pointer, size: int, hashes: Pointer) -> Pointer:
    """A block of integers, as their signed decimal text. Lengths that it lacks cost nothing."""
    firsts, lows = stack_array(uint64, BLOCK), stack_array(uint64, _THREE_ROWS)
    lengths, us = stack_array(int64, BLOCK), stack_array(uint64, BLOCK)
    middles, tops, present = lows + size, lows + 2 * size, 0
    digits.spell(ids, size, lows)
    for i in range(size):
        firsts[i], lengths[i] = digits.beginning(tops[i], middles[i], lows[i], int64(ids[i]) < 0)
        present |= 1 << lengths[i]
        widen_loop(LANES)
    for i in range(size if present & _FROM_4_TO_16 else 0):
        last = digits.ending(firsts[i], lows[i], lengths[i])
        us[i], hashes[i] = _mix_16(firsts[i], last, lengths[i])
        widen_loop(LANES)
    for i in range(size if present >> 17 else 0):
        second, before_last, last = digits.remainder(middles[i], lows[i], lengths[i])
        u, v = _mix_32(firsts[i] * _K1, second, before_last, last, lengths[i])
        is_long = (lengths[i] + 15) >> 5  # LLVM would see through a comparison.
        us[i], hashes[i] = short.choose(is_long, u, us[i]), short.choose(is_long, v, hashes[i])
        widen_loop(LANES)
    _finish_block(firsts, lengths, size, present, us, hashes)
    return hashes


@helper
def join(state: uint64, h: uint64) -> uint64:
    return _fold(_fold(((state ^ _JOIN) ^ (_fold(h * _JOIN) * _JOIN)) * _JOIN) * _JOIN)
