"""Integers as decimal text, and text as ids."""

from typing import Any

from numpy import int64, uint64

from longtail.hashing.algorithms import xxh64
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer
from longtail.runtime.unaligned import read32, read64

OTHER_TEXT, NOT_NEGATIVE, NEGATIVE = range(3)  # What `kind` gives.
_MINUS, _ZERO = ord("-"), ord("0")
_ZEROS = uint64(0x3030303030303030)
_TEN, _TEN_TO_8 = uint64(10), uint64(10**8)
_MOST_HEAD, _MOST_TAIL = (uint64(part) for part in divmod(2**64 - 1, 10**8))
_MOST_NEGATED = uint64(2**63)


@helper
def write_before(end: Pointer, value: uint64) -> int:
    """Write a signed value's text so that it stops at `end`. Gives its length, at most 20."""
    negative = int64(value) < 0
    rest, length = uint64(0) - value if negative else value, 0
    while length == 0 or rest:
        length += 1
        end[-length] = uint64(_ZERO) + rest % _TEN
        rest //= _TEN
    end[-length - 1] = _MINUS
    return length + int(negative)


@helper
def _not_digits(digits: uint64) -> uint64:
    """Nonzero unless each byte is from 0 to 9."""
    return (digits | (digits + uint64(0x7676767676767676))) & uint64(0x8080808080808080)


@helper
def _value(digits: uint64) -> uint64:
    """The number that eight digits spell, the first in the lowest byte."""
    pairs = (digits * _TEN + (digits >> 8)) & uint64(0x00FF00FF00FF00FF)
    fours = (pairs * uint64(100) + (pairs >> 16)) & uint64(0x0000FFFF0000FFFF)
    return (fours * uint64(10000) + (fours >> 32)) & uint64(0xFFFFFFFF)


@helper
def _parse(text: Pointer, length: int) -> tuple[Any, uint64]:
    """Whether 1 to 20 bytes are digits that spell a uint64, and its value. Eight at a time."""
    if length >= 8:
        word = read64(text)
    elif length >= 4:
        word = read32(text) | (read32(text + (length - 4)) << (8 * (length - 4)))
    else:
        middle, last = length >> 1, length - 1
        word = uint64(text[0]) | (uint64(text[middle]) << (8 * middle))
        word |= uint64(text[last]) << (8 * last)
    at = ((length - 1) & 7) + 1
    digits = (word ^ _ZEROS) << (64 - 8 * at)  # The shift pads the first group with zeros.
    if _not_digits(digits) | (_not_digits(word ^ _ZEROS) if length >= 8 else uint64(0)):
        return False, uint64(0)
    value = _value(digits)
    while at < length:
        digits = read64(text + at) ^ _ZEROS
        tail = _value(digits)
        if _not_digits(digits) or value + uint64(tail > _MOST_TAIL) > _MOST_HEAD:
            return False, uint64(0)
        value = value * _TEN_TO_8 + tail
        at += 8
    return True, value


@helper
def read(text: Pointer, length: int) -> tuple[Any, uint64]:
    """Whether text is a canonical decimal integer in [-2^63, 2^64), and its 64 bits."""
    if 0 < length <= 20:
        signed = int((text[0] == _MINUS) & (length > 1))
        is_number, value = _parse(text + signed, length - signed)
        if is_number and ((text[signed] != _ZERO) | (length == 1)):
            return (value <= _MOST_NEGATED, uint64(0) - value) if signed else (True, value)
    return False, uint64(0)


@helper
def as_id(text: Pointer, length: int, unused_key: uint64) -> uint64:
    is_number, value = read(text, length)
    return value if is_number else xxh64.of_text(text, length, uint64(0))


@helper
def kind(text: Pointer, length: int, unused_key: uint64) -> uint64:
    if not read(text, length)[0]:
        return uint64(OTHER_TEXT)
    return uint64(NEGATIVE if text[0] == _MINUS else NOT_NEGATIVE)
