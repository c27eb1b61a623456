"""Signed integers as decimal text that is held in words, by steps that compile to vector code.

No vector unit has the upper half of a 64-bit product. So each division multiplies 32 bits or fewer
by a reciprocal, and is exact for the values that reach it.
"""

from typing import Any

from numpy import int64, uint16, uint32, uint64

from longtail.hashing.algorithms.decimal import MINUS, ZEROS
from longtail.hashing.algorithms.short import LANES
from longtail.runtime.integers import shift_pair, trailing_zeros
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, reinterpret, widen_loop

_LOW = uint64(0xFFFFFFFF)
_TEN_TO_8, _FIVE_TO_8 = uint64(10**8), uint64(5**8)
_BY_TEN_TO_4, _BY_FIVE_TO_8 = uint64(2**40 // 10**4 + 1), uint64(2**50 // 5**8 + 1)
_BY_TEN_TO_8 = uint64(2**58 // 10**8)


@helper
def _in_fours(eight: uint64) -> uint64:
    """Eight digits in the low half of a word, as four in each half."""
    first = ((eight & _LOW) * _BY_TEN_TO_4) >> 40
    return first | ((eight - first * uint64(10**4)) << 32)


@helper
def spell(ids: Pointer, size: int, words: Pointer) -> None:
    """Three rows of `size` words: the last eight digits, the eight before, and the rest.

    A byte holds a digit from 0 to 9, the first in the lowest.
    """
    middles, tops, heads = words + size, words + 2 * size, uint64(0)
    for i in range(size):
        value = uint64(0) - uint64(ids[i]) if int64(ids[i]) < 0 else uint64(ids[i])
        head = ((value >> 32) * _BY_TEN_TO_8) >> 26  # Up to 61 short of value // 10^8.
        head += ((((value >> 8) - (head & _LOW) * _FIVE_TO_8) & _LOW) * _BY_FIVE_TO_8) >> 50
        words[i], middles[i], tops[i] = value - (head & _LOW) * _TEN_TO_8, head, 0
        heads |= head
        widen_loop(LANES)
    for i in range(size if heads >= _TEN_TO_8 else 0):
        top = (((middles[i] >> 8) & _LOW) * _BY_FIVE_TO_8) >> 50
        middles[i], tops[i] = middles[i] - top * _TEN_TO_8, top << 32
    for i in range(2 * size if heads else size):
        words[i] = _in_fours(words[i])
    used = size * (3 if heads >= _TEN_TO_8 else 2 if heads else 1)
    # A lane x becomes the two half lanes q and x - 100q, and then q and x - 10q.
    fours, twos = reinterpret(words, uint32), reinterpret(words, uint16)
    for i in range(2 * used):
        fours[i] = (fours[i] << 16) - (((fours[i] & 0x3FFF) * 5243) >> 19) * ((100 << 16) - 1)
    for i in range(4 * used):
        twos[i] = (twos[i] << 8) - (twos[i] // uint16(10)) * ((10 << 8) - 1)


@helper
def beginning(top: uint64, middle: uint64, low: uint64, is_negative: Any) -> tuple[uint64, Any]:
    """From `spell`'s words: the first eight bytes, with any after the end, and the length."""
    lead, following = (top, middle) if top else (middle if middle else low, low)
    zeros = trailing_zeros(lead | uint64(1 << 56)) & uint64(56)  # In bits.
    first = shift_pair(lead, following, zeros) | ZEROS
    length = (24 if top else 16 if middle else 8) - int64(zeros >> 3)
    return (first << 8) | MINUS if is_negative else first, length + is_negative


@helper
def ending(first: uint64, low: uint64, length: int) -> uint64:
    """The eight bytes that end where the text does."""
    return low | ZEROS if length > 8 else first << ((-8 * length) & 63)


@helper
def remainder(middle: uint64, low: uint64, length: int) -> tuple[uint64, uint64, uint64]:
    """Of a text above 16 bytes: the eight after its first eight, and its last sixteen."""
    middle, low = middle | ZEROS, low | ZEROS
    return shift_pair(middle, low, -8 * length), middle, low
