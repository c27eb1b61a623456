"""Exponentials and tanh, with no branch. Each writes e^x as 2^n e^r, where |r| <= log(2) / 2."""

import math

import numpy as np

from longtail.simt.maths.exp_coefficients import EXP2_SERIES, EXP_SERIES, EXPM1_SERIES, LOG2_E
from longtail.simt.maths.log_coefficients import LN2_HIGH, LN2_LOW
from longtail.simt.maths.polynomial import ROUNDER, horner
from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma

_LN2 = math.log(2)
_BIAS = 127  # of a float's exponent
SCALE_ROUNDER = ROUNDER + 2 * _BIAS


@Template
def scale(value: np.float32, rounded: np.float32) -> np.float32:
    """value * 2^n, where `rounded` is n + SCALE_ROUNDER and |n| <= 250.

    It takes two factors, so that it overflows, or rounds to a subnormal, only in the last product.
    """
    bits = rounded.view(np.uint32)
    half = bits >> 1 << 23
    return value * half.view(np.float32) * ((bits << 23) - half).view(np.float32)


@Template
def _remainder(x: np.float32, n: np.float32) -> np.float32:
    return fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))


@Template
def small_expm1(r: np.float32) -> np.float32:
    return fma(horner(EXPM1_SERIES, r), r * r, r)


@Template
def exp(x: np.float32) -> np.float32:
    bounded = min(max(x, -105), 89)  # a NaN passes, as it comes first
    rounded = fma(bounded, LOG2_E, SCALE_ROUNDER)
    return scale(horner(EXP_SERIES, _remainder(bounded, rounded - SCALE_ROUNDER)), rounded)


@Template
def exp2(x: np.float32) -> np.float32:
    bounded = min(max(x, -151), 128)
    rounded = bounded + SCALE_ROUNDER
    return scale(horner(EXP2_SERIES, bounded - (rounded - SCALE_ROUNDER)), rounded)


@Template
def expm1(x: np.float32) -> np.float32:
    bounded = min(max(x, -18), 89)
    rounded = fma(bounded, LOG2_E, ROUNDER + _BIAS - 1)
    small = small_expm1(_remainder(bounded, rounded - (ROUNDER + _BIAS - 1)))
    half = (rounded.view(np.uint32) << 23).view(np.float32)  # of 2^n, which itself may overflow
    result = 2 * fma(half, small, half - 0.5)
    return x if abs(x) < 2.0**-25 else result  # keeps -0, and a subnormal's last bit


@Template
def tanh(x: np.float32) -> np.float32:
    twice = 2 * min(abs(x), 10)
    rounded = fma(twice, LOG2_E, ROUNDER + _BIAS)
    # One piece of log(2) is enough: the quotient forgets an error faster than n multiplies it.
    small = small_expm1(fma(rounded - (ROUNDER + _BIAS), -_LN2, twice))
    power = (rounded.view(np.uint32) << 23).view(np.float32)
    grown = fma(power, small, power - 1)
    return np.copysign(grown / (grown + 2), x)
