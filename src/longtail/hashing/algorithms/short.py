"""Text of at most 16 bytes, held in two words, `low` and `high`, with any bytes after its end.

Most ids are that short, and their lengths are what a branch predictor cannot learn. So each hash
has a form for a block of them that only selects between values, and compiles to vector code.
"""

from collections.abc import Callable
from typing import Any

from numpy import int64, uint64

from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, widen_loop
from longtail.runtime.unaligned import read32, read64

BYTES = 16
BLOCK = 128
LANES = 8  # More would spill registers.


def blockwise(of_short: Callable[..., Any]) -> Callable[..., None]:
    """From the hash of one text, the helper that turns a block's seeds into its hashes."""

    @helper
    def of_block(
        lows: Pointer, highs: Pointer, lengths: Pointer, size: int, hashes: Pointer
    ) -> None:
        for i in range(size):
            hashes[i] = of_short(lows[i], highs[i], lengths[i], hashes[i])
            widen_loop(LANES)

    return of_block


@helper
def choose(condition: Any, yes: uint64, no: uint64) -> uint64:
    """For an update in place, where a conditional may become a masked store: slow on AMD."""
    return no ^ ((no ^ yes) & uint64(-int64(condition)))


@helper
def skip(word: uint64, count: int) -> uint64:
    """A word from its byte `count` on, taken modulo 8."""
    return word >> ((8 * count) & 63)


@helper
def last_eight(low: uint64, high: uint64, length: int) -> uint64:
    """The eight bytes that end where the text does, with zeros before its start."""
    shift = (-8 * length) & 63
    return low << shift if length <= 8 else (high << shift) | (low >> 1 >> (63 - shift))


@helper
def load(text: Pointer, length: int) -> tuple[uint64, uint64]:
    """The two words, without a read past the text's end."""
    if length >= 8:
        return read64(text), skip(read64(text + (length - 8)), -length) if length > 8 else uint64(0)
    if length >= 4:
        return read32(text) | (read32(text + (length - 4)) << (8 * (length - 4))), uint64(0)
    if length == 0:
        return uint64(0), uint64(0)
    middle, last = length >> 1, length - 1
    low = uint64(text[0]) | (uint64(text[middle]) << (8 * middle))
    return low | (uint64(text[last]) << (8 * last)), uint64(0)
