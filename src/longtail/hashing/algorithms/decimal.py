"""Text as ids: the integer that it spells, or else its hash."""

from typing import Any

from numpy import int64, uint64

from longtail.hashing.algorithms import short, xxh64
from longtail.hashing.algorithms.short import BLOCK, LANES
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, stack_array, widen_loop
from longtail.runtime.unaligned import read64

OTHER_TEXT, _NOT_NEGATIVE, NEGATIVE = range(3)  # What `kind` gives.
MINUS, _ZERO = uint64(ord("-")), uint64(ord("0"))
_BYTE, ZEROS = uint64(0xFF), uint64(0x3030303030303030)
_MOST_BYTES = 20
_TEN, _TEN_TO_8 = uint64(10), uint64(10**8)
_MOST_HEAD, _MOST_TAIL = (uint64(part) for part in divmod(2**64 - 1, 10**8))
_MOST_NEGATED = uint64(2**63)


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
def _read_short(low: uint64, high: uint64, length: int) -> tuple[Any, Any, uint64]:
    """Whether short text is a canonical decimal, whether it has a minus, and its magnitude."""
    has_minus = (low & _BYTE == MINUS) & (length > 1)
    first_digit = (low >> 8 if has_minus else low) & _BYTE
    low = (low ^ uint64(MINUS ^ _ZERO) if has_minus else low) ^ ZEROS
    head = low << ((-8 * length) & 63) if length > 8 else uint64(0)
    tail = short.last_eight(low, high ^ ZEROS, length)
    are_digits = (_not_digits(head) | _not_digits(tail) == 0) & (length > 0)
    is_number = are_digits & ((first_digit != _ZERO) | (length == 1))
    return is_number, has_minus, _value(head) * _TEN_TO_8 + _value(tail)


@helper
def _read(text: Pointer, length: int) -> tuple[Any, Any, uint64]:
    """The same of any text. Beyond 16 bytes, the last eight digits are read apart."""
    if length > _MOST_BYTES:
        return False, False, uint64(0)
    front = length if length <= short.BYTES else length - 8
    low, high = short.load(text, front)
    is_number, has_minus, value = _read_short(low, high, front)
    if front < length:
        digits = read64(text + front) ^ ZEROS
        tail = _value(digits)
        is_number &= (_not_digits(digits) == 0) & (value + uint64(tail > _MOST_TAIL) <= _MOST_HEAD)
        value = value * _TEN_TO_8 + tail
        is_number &= (value <= _MOST_NEGATED) | (not has_minus)
    return is_number, has_minus, value


@helper
def as_id(text: Pointer, length: int, unused_key: uint64) -> uint64:
    """The integer that canonical decimal text in [-2^63, 2^64) spells; else the text's XXH64."""
    is_number, has_minus, value = _read(text, length)
    if is_number:
        return uint64(0) - value if has_minus else value
    return xxh64.of_text(text, length, uint64(0))


@helper
def _may_start_number(low: uint64) -> Any:
    return (low & _BYTE) - MINUS <= _ZERO + uint64(9) - MINUS


@helper
def block_as_ids(lows: Pointer, highs: Pointer, lengths: Pointer, size: int, ids: Pointer) -> None:
    """Most blocks are all numbers or all words, and need only half of this."""
    values, are_numbers = stack_array(uint64, BLOCK), stack_array(int64, BLOCK)
    candidates = numbers = 0
    for i in range(size):
        ids[i] = 0
        candidates += _may_start_number(lows[i])
    for i in range(size if candidates else 0):
        is_number, has_minus, value = _read_short(lows[i], highs[i], lengths[i])
        values[i], are_numbers[i] = uint64(0) - value if has_minus else value, is_number
        numbers += is_number
        widen_loop(LANES)
    xxh64.of_block(lows, highs, lengths, size if numbers < size else 0, ids)
    for i in range(size if numbers else 0):
        ids[i] = short.choose(are_numbers[i], values[i], ids[i])


@helper
def kind(text: Pointer, length: int, unused_key: uint64) -> uint64:
    is_number, has_minus, _ = _read(text, length)
    return uint64(_NOT_NEGATIVE + has_minus if is_number else OTHER_TEXT)


@helper
def short_kind(low: uint64, high: uint64, length: int, unused_key: uint64) -> uint64:
    is_number, has_minus, _ = _read_short(low, high, length)
    return uint64(_NOT_NEGATIVE + has_minus if is_number else OTHER_TEXT)
