"""sin, cos and tan. Each writes x as n pi/2 + r, where |r| is about pi/4 at most.

The usual path runs before the test for a huge x, so that sin(x) and cos(x) can share it.
"""

import numpy as np

from longtail.simt.maths import trig_coefficients as fitted
from longtail.simt.maths.polynomial import ROUNDER, horner
from longtail.simt.maths.trig_coefficients import HALF_PI_HIGH, HALF_PI_LOW, HALF_PI_MIDDLE
from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma

HUGE = 2.0**20  # up to here, three floats hold enough of pi
TURN_BITS = np.array(fitted.TURN_BITS, np.uint32)  # of 1 / (2 pi), from 32 before the binary point


@Template
def _remainder(x: np.float32, n: np.float32) -> np.float32:
    return fma(n, -HALF_PI_LOW, fma(n, -HALF_PI_MIDDLE, fma(n, -HALF_PI_HIGH, x)))


@Template
def _turn_bits(position: np.uint32) -> np.uint32:
    """32 bits of 1 / (2 pi), from a position in TURN_BITS."""
    word = (position >> 5) & 7
    shift = position & 31
    return (TURN_BITS[word] << shift) | (TURN_BITS[(word + 1) & 7] >> (32 - shift))


@Template
def _angle(x: np.float32) -> np.uint64:
    """A huge x in units of 2^-64 turns. Payne and Hanek's way: whole turns overflow and vanish."""
    bits = abs(x).view(np.uint32)
    significand = np.uint64((bits & 0x7FFFFF) | 0x800000)
    position = (bits >> 23) - (150 - 32)
    angle = (significand * np.uint64(_turn_bits(position))) << 32
    angle += significand * np.uint64(_turn_bits(position + 32))
    angle += (significand * np.uint64(_turn_bits(position + 64))) >> 32
    return -angle if x < 0 else angle


@Template
def _huge_quadrant(angle: np.uint64) -> np.uint32:
    return np.uint32((angle + 2**61) >> 62)


@Template
def _huge_remainder(angle: np.uint64) -> np.float32:
    """Near a zero the leading 30 bits cancel, so all of them are converted, 24 at a time."""
    top = np.float32(np.uint32(angle >> 30).view(np.int32) >> 8) * 2.0**-24
    middle = np.float32(np.int32((angle >> 14) & 0xFFFFFF)) * 2.0**-48
    high = top + middle
    low = fma(np.float32(np.int32(angle & 0x3FFF)), 2.0**-62, (top - high) + middle)
    return fma(high, HALF_PI_HIGH, fma(high, HALF_PI_MIDDLE, low * HALF_PI_HIGH))


@Template
def _turned_sine(quadrant: np.uint32, r: np.float32) -> np.float32:
    """sin(quadrant pi/2 + r)."""
    square = r * r
    sine = fma(fma(square, r, 0), horner(fitted.SIN_SERIES, square), r)  # adding 0 keeps sin(-0)
    cosine = horner(fitted.COS_SERIES, square)
    chosen = cosine if quadrant & 1 else sine
    return (chosen.view(np.uint32) ^ (quadrant << 30 & 0x80000000)).view(np.float32)


@Template
def _sine(x: np.float32, ahead: np.uint32) -> np.float32:
    """sin(x + ahead pi/2)."""
    rounded = fma(x, fitted.TWO_OVER_PI, ROUNDER)
    result = _turned_sine(rounded.view(np.uint32) + ahead, _remainder(x, rounded - ROUNDER))
    if abs(x) > HUGE:
        angle = _angle(x)
        result = _turned_sine(_huge_quadrant(angle) + ahead, _huge_remainder(angle))
        result += x - x  # NaN for an infinity
    return result


@Template
def sin(x: np.float32) -> np.float32:
    return _sine(x, 0)


@Template
def cos(x: np.float32) -> np.float32:
    return _sine(x, 1)


@Template
def _turned_tangent(quadrant: np.uint32, r: np.float32) -> np.float32:
    """tan(quadrant pi/2 + r)."""
    square = r * r
    tangent = fma(square * r, horner(fitted.TAN_SERIES, square), r)
    return -1 / tangent if quadrant & 1 else tangent


@Template
def tan(x: np.float32) -> np.float32:
    rounded = fma(x, fitted.TWO_OVER_PI, ROUNDER)
    result = _turned_tangent(rounded.view(np.uint32), _remainder(x, rounded - ROUNDER))
    if abs(x) > HUGE:
        angle = _angle(x)
        result = _turned_tangent(_huge_quadrant(angle), _huge_remainder(angle))
        result += x - x  # NaN for an infinity
    return result
