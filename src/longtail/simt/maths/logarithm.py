"""Logarithms. Each writes x as 2^exponent times a significand between sqrt(1/2) and sqrt(2)."""

import math

import numpy as np

from longtail.simt.maths.log_coefficients import (
    LN2_HIGH,
    LN2_LOW,
    LOG1P_SERIES,
    LOG2_SERIES,
    LOG10_2_HIGH,
    LOG10_2_LOW,
    LOG10_SERIES,
    LOG_SERIES,
)
from longtail.simt.maths.polynomial import horner
from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma
from longtail.simt.tree import SMALLEST_NORMAL

_SQRT_HALF_BITS = 0x3F3504F3
_FOUR_BITS = 0x40800000


@Template
def log(x: np.float32) -> np.float32:
    """The natural logarithm, within 1 ulp. It has no branch."""
    subnormal = x < SMALLEST_NORMAL
    # x = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    offset = (x * 2.0**23 if subnormal else x).view(np.uint32) - _SQRT_HALF_BITS
    exponent = np.float32(offset.view(np.int32) >> 23) - (23.0 if subnormal else 0.0)
    f = ((offset & 0x7FFFFF) + _SQRT_HALF_BITS).view(np.float32) - 1
    series = LOG_SERIES[0]
    for k in range(1, len(LOG_SERIES)):
        series = fma(series, f, LOG_SERIES[k])
    # The two leading terms are added with their rounding error kept.
    high = fma(exponent, LN2_HIGH, f)
    lost = fma(exponent, LN2_HIGH, -high) + f
    result = high + fma(series * f, f, fma(exponent, LN2_LOW, lost))
    return result if 0 < x < np.inf else x if x > 0 else np.float32(-np.inf if x == 0 else np.nan)


@Template
def exponent_bits(x: np.float32) -> np.uint32:
    """The exponent of a positive normal x, in place: to subtract it from a float's bits divides."""
    return (x.view(np.uint32) - _SQRT_HALF_BITS) & 0xFF800000


@Template
def exponent_of(x: np.float32) -> np.float32:
    return np.float32(exponent_bits(x).view(np.int32) >> 23)


@Template
def significand_of(x: np.float32) -> np.float32:
    return (x.view(np.uint32) - exponent_bits(x)).view(np.float32)


@Template
def beyond(x: np.float32) -> np.float32:
    """Any logarithm of an x that is not both positive and finite."""
    return x if x > 0 else np.float32(-np.inf if x == 0 else np.nan)


@Template
def _log2(x: np.float32, scaled_by: np.float32) -> np.float32:
    """log2(x / 2^scaled_by) for a positive normal x."""
    f = significand_of(x) - 1
    return fma(horner(LOG2_SERIES, f), f, exponent_of(x) - scaled_by)


@Template
def log2(x: np.float32) -> np.float32:
    result = _log2(x, 0)
    if not SMALLEST_NORMAL <= x < np.inf:
        result = beyond(x)
        if 0 < x < SMALLEST_NORMAL:
            result = _log2(x * 2.0**23, 23)
    return result


@Template
def _log10(x: np.float32, scaled_by: np.float32) -> np.float32:
    """log10(x / 2^scaled_by) for a positive normal x."""
    exponent = exponent_of(x) - scaled_by
    f = significand_of(x) - 1
    return fma(exponent, LOG10_2_HIGH, fma(horner(LOG10_SERIES, f), f, exponent * LOG10_2_LOW))


@Template
def log10(x: np.float32) -> np.float32:
    result = _log10(x, 0)
    if not SMALLEST_NORMAL <= x < np.inf:
        result = beyond(x)
        if 0 < x < SMALLEST_NORMAL:
            result = _log10(x * 2.0**23, 23)
    return result


@Template
def log1p(x: np.float32) -> np.float32:
    # 1 + x only picks the exponent. Then x and 1 are divided apart, so x keeps its low bits.
    exponent = exponent_bits(1 + x)
    four = (_FOUR_BITS - exponent).view(np.float32)  # a 1 could become subnormal
    f = (x.view(np.uint32) - exponent).view(np.float32) + fma(four, 0.25, -1)
    near = fma(horner(LOG1P_SERIES, f), f * f, f)
    result = fma(np.float32(exponent.view(np.int32)), math.log(2) * 2.0**-23, near)
    if not -1 < x < np.inf:
        result = beyond(1 + x)
    return np.copysign(result, x)
