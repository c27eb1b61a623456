"""FarmHash's Fingerprint64, and the way TensorFlow uses it. It has no seed."""

from numpy import uint8, uint64

from longtail.hashing.algorithms import decimal, short
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, stack_array
from longtail.runtime.unaligned import read64

CROSS_START = 0xDECAFCAFFE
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
def of_short(low: uint64, high: uint64, length: int, seed: uint64) -> uint64:
    size, byte, half = uint64(length), uint64(0xFF), uint64(0xFFFFFFFF)
    factor = _K2 + size + size
    a, b = low + _K2, short.last_eight(low, high, length)
    u = _right(b, 37) * factor + a if length >= 8 else size + ((low & half) << 3)
    v = (_right(a, 25) + b) * factor if length >= 8 else b >> 32
    y = (low & byte) + ((short.skip(low, length >> 1) & byte) << 8)
    tiny = _fold((y * _K2) ^ ((size + (b >> 56 << 2)) * _K0)) if length else uint64(1)
    return _pair(u, v, factor) if length >= 4 else tiny * _K2


@helper
def _up_to_64(text: Pointer, length: int) -> uint64:
    size, end = uint64(length), text + length
    factor = _K2 + size + size
    if length > 16:
        a, b = read64(text) * (_K1 if length <= 32 else _K2), read64(text + 8)
        c = read64(end + -8) * factor
        y = _right(a + b, 43) + _right(c, 30) + read64(end + -16) * _K2
        z = _pair(y, a + _right(b + _K2, 18) + c, factor)
        if length <= 32:
            return z
        e, f = read64(text + 16) * factor, read64(text + 24)
        g, h = (y + read64(end + -32)) * factor, (z + read64(end + -24)) * factor
        return _pair(_right(e + f, 43) + _right(g, 30) + h, e + _right(f + a, 18) + g, factor)
    low, high = short.load(text, length)
    return of_short(low, high, length, uint64(0))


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
def of_integer(value: uint64, seed: uint64) -> uint64:
    end = stack_array(uint8, 32) + 32
    length = decimal.write_before(end, value)
    return _up_to_64(end + -length, length)


@helper
def join(state: uint64, h: uint64) -> uint64:
    return _fold(_fold(((state ^ _JOIN) ^ (_fold(h * _JOIN) * _JOIN)) * _JOIN) * _JOIN)
