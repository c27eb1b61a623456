"""Unsigned 64-bit arithmetic on two int32 halves, low then high.

The 910B's vector unit cannot multiply or shift 64-bit integers, nor compare 32-bit ones, and its
compiler turns an unsigned right shift into a signed one. So all types here are signed, every right
shift is masked, and carries come from bit operations. NVIDIA's units have 32 bits too, and lose
nothing by this; `NATIVE` marks the places where they have a better instruction.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def constant(BITS: constexpr) -> tensor:
    """The int32 with the low 32 of these bits."""
    return tl.full((), ((BITS & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000, tl.int32)


@triton.jit
def right(x: tensor, BY: constexpr) -> tensor:
    return (x >> BY) & ((1 << (32 - BY)) - 1)


@triton.jit
def rotate(x: tensor, BY: constexpr) -> tensor:
    return (x << BY) | right(x, 32 - BY)


@triton.jit
def rotate_word(low: tensor, high: tensor, BY: constexpr) -> tuple[tensor, tensor]:
    return (low << BY) | right(high, 32 - BY), (high << BY) | right(low, 32 - BY)


@triton.jit
def add(low: tensor, high: tensor, other_low: tensor, other_high: tensor) -> tuple[tensor, tensor]:
    total = low + other_low
    carry = ((low & other_low) | ((low | other_low) & ~total)) >> 31  # 0 or -1
    return total, high + other_high - carry


@triton.jit
def _borrow(a: tensor, b: tensor, difference: tensor) -> tensor:
    """-1 where `a` less `b`, and less any borrow from below, has wrapped round; else 0."""
    return ((~a & b) | ((~a | b) & difference)) >> 31


@triton.jit
def _high_product(a: tensor, b: tensor, NATIVE: constexpr) -> tensor:
    if NATIVE:
        product = a.to(tl.uint32, bitcast=True).to(tl.uint64) * b.to(tl.uint32, bitcast=True)
        high = (product >> 32).to(tl.int32)
    else:
        a0, a1, b0, b1 = a & 0xFFFF, right(a, 16), b & 0xFFFF, right(b, 16)
        first = a1 * b0 + right(a0 * b0, 16)
        second = a0 * b1 + (first & 0xFFFF)
        high = a1 * b1 + right(first, 16) + right(second, 16)
    return high


@triton.jit
def _multiply(
    low: tensor, high: tensor, by_low: tensor, by_high: tensor, NATIVE: constexpr
) -> tuple[tensor, tensor]:
    return low * by_low, _high_product(low, by_low, NATIVE) + low * by_high + high * by_low


@triton.jit
def times(low: tensor, high: tensor, FACTOR: constexpr, NATIVE: constexpr) -> tuple[tensor, tensor]:
    return _multiply(low, high, constant(FACTOR), constant(FACTOR >> 32), NATIVE)


@triton.jit
def plus(low: tensor, high: tensor, TERM: constexpr) -> tuple[tensor, tensor]:
    return add(low, high, constant(TERM), constant(TERM >> 32))


@triton.jit
def whole(low: tensor, high: tensor) -> tensor:
    """The int64 with these halves."""
    return (high.to(tl.int64) << 32) | (low.to(tl.int64) & ((1 << 32) - 1))


@triton.jit
def halves(word: tensor) -> tuple[tensor, tensor]:
    return word.to(tl.int32), (word >> 32).to(tl.int32)


@triton.jit
def remainder(
    low: tensor, high: tensor, by_low: tensor, by_high: tensor,
    reciprocal_low: tensor, reciprocal_high: tensor, NATIVE: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """Barrett's method, with the reciprocal of `hashing.reduction`."""
    if NATIVE:
        h = whole(low, high).to(tl.uint64, bitcast=True)
        divisor = whole(by_low, by_high).to(tl.uint64, bitcast=True)
        reciprocal = whole(reciprocal_low, reciprocal_high).to(tl.uint64, bitcast=True)
        rest = h - tl.umulhi(h, reciprocal) * divisor
        low, high = halves(tl.minimum(rest, rest - divisor))  # A wrapped difference is the larger.
    else:
        # Without the lowest product and the carries, the quotient is at most 3 too small.
        q0, q1 = high * reciprocal_high, _high_product(high, reciprocal_high, NATIVE)
        q0, q1 = add(q0, q1, _high_product(high, reciprocal_low, NATIVE), 0)
        q0, q1 = add(q0, q1, _high_product(low, reciprocal_high, NATIVE), 0)
        q0, q1 = _multiply(q0, q1, by_low, by_high, NATIVE)
        low, high = low - q0, high - q1 + _borrow(low, q0, low - q0)
        for _ in tl.static_range(3):
            less_low = low - by_low
            less_high = high - by_high + _borrow(low, by_low, less_low)
            wrapped = _borrow(high, by_high, less_high)
            low = (low & wrapped) | (less_low & ~wrapped)
            high = (high & wrapped) | (less_high & ~wrapped)
    return low, high
