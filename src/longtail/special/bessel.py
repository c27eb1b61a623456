"""The Bessel functions J0 and J1 in float32 alone, over three ranges of |x|.

Beyond the low range J(x) is an amplitude times sin(x + phase), and the work is to reduce x without
losing its low bits. Angles are in half turns, so that a whole number only changes the sign.
"""

import numpy as np

from longtail import simt
from longtail.simt import fma
from longtail.simt.maths import trig_coefficients
from longtail.simt.maths.polynomial import ROUNDER, horner
from longtail.special import coefficients as fitted

LOW_LIMIT = 8.0
MIDDLE_LIMIT = 1e13
J0_PHASE, J1_PHASE = 0.25, -0.25

_TERMS = len(fitted.J0_PIECES[0])
TURN_BITS = np.array(trig_coefficients.TURN_BITS[1:7], np.uint32)  # of 1 / (2 pi), after the point
_SQRT_2_OVER_PI = float(np.sqrt(2 / np.pi))


@simt.function
def _low(centres: np.ndarray, pieces: np.ndarray, x: np.float32) -> np.float32:
    """0 <= x <= 8: one of eight polynomials, centred on a zero of J where there is one."""
    # Not `maths.pieces`, whose tables are transposed: a GPU reads a piece's row here in vectors.
    piece = fma(x, fitted.PIECES_PER_UNIT, ROUNDER).view(np.uint32) & 7
    offset = x - centres[piece]
    total = pieces[piece, 0]
    for k in range(1, _TERMS):
        total = fma(total, offset, pieces[piece, k])
    return total


@simt.function
def _sine(half_turns: np.uint32, rest: np.float32) -> np.float32:
    """sin(pi (half_turns + rest)), for a rest of about 1/2 at most."""
    turned = (rest.view(np.uint32) ^ (half_turns << 31)).view(np.float32)
    return turned * horner(fitted.SINE, rest * rest)


@simt.function
def _middle(square: np.ndarray, lag: np.ndarray, phase: np.float32, x: np.float32) -> np.float32:
    """8 < x <= 1e13: x times three pieces of 1/pi, with whole turns removed after each product."""
    high = fma(x, fitted.INVERSE_PI_HIGH, -2 * np.rint(x * (fitted.INVERSE_PI_HIGH / 2)))
    rounded = fma(x, fitted.INVERSE_PI_MIDDLE, high) + phase + ROUNDER
    rest = fma(x, fitted.INVERSE_PI_MIDDLE, high + (phase - (rounded - ROUNDER)))
    inverse = 1 / x
    z = inverse * inverse
    rest += fma(inverse, horner(lag, z), x * fitted.INVERSE_PI_LOW)
    return np.sqrt(inverse * horner(square, z)) * _sine(rounded.view(np.uint32), rest)


@simt.function
def _huge(phase: np.float32, x: np.float32) -> np.float32:
    """x > 1e13: x is an integer times 2^exponent, so only 64 bits of 1/(2 pi) matter."""
    bits = x.view(np.uint32)
    significand = (bits & 0x7FFFFF) | 0x800000
    exponent = (bits >> 23) - 150
    word = (exponent >> 5) & 3
    shift = exponent & 31
    second = TURN_BITS[word + 1]
    upper = (TURN_BITS[word] << shift) | (second >> (32 - shift))
    lower = (second << shift) | (TURN_BITS[word + 2] >> (32 - shift))
    # The angle in units of 2^-32 turns: whole turns overflow and vanish.
    angle = significand * upper + np.uint32((np.uint64(significand) * np.uint64(lower)) >> 32)
    angle += np.int32(phase * 2.0**31).view(np.uint32)
    rest = np.float32((angle << 1).view(np.int32)) * 2.0**-32
    return _SQRT_2_OVER_PI / np.sqrt(x) * _sine((angle + 0x40000000) >> 31, rest)


@simt.function
def j0_low(x: np.float32) -> np.float32:
    return _low(fitted.J0_CENTRES, fitted.J0_PIECES, x)


@simt.function
def j0_middle(x: np.float32) -> np.float32:
    return _middle(fitted.J0_SQUARE, fitted.J0_LAG, J0_PHASE, x)


@simt.function
def j0_huge(x: np.float32) -> np.float32:
    return _huge(J0_PHASE, x)


@simt.function
def j0(x: np.float32) -> np.float32:
    size = abs(x)
    if size <= LOW_LIMIT:
        return j0_low(size)
    if size <= MIDDLE_LIMIT:
        return j0_middle(size)
    if size < np.inf:
        return j0_huge(size)
    return x if np.isnan(x) else np.float32(0)


@simt.function
def j1(x: np.float32) -> np.float32:
    size = abs(x)
    if size <= LOW_LIMIT:
        value = _low(fitted.J1_CENTRES, fitted.J1_PIECES, size)
    elif size <= MIDDLE_LIMIT:
        value = _middle(fitted.J1_SQUARE, fitted.J1_LAG, J1_PHASE, size)
    elif size < np.inf:
        value = _huge(J1_PHASE, size)
    else:
        value = x if np.isnan(x) else np.float32(0)
    return (value.view(np.uint32) ^ (x.view(np.uint32) & 0x80000000)).view(np.float32)
