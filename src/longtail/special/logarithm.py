"""log10 in float32, and correctly rounded in the 16-bit types, as a test of every input proves."""

import numpy as np

from longtail import simt
from longtail.simt import fma
from longtail.simt.maths.logarithm import SMALLEST_NORMAL, SQRT_HALF_BITS
from longtail.special.coefficients import (
    LOG10_2_HIGH,
    LOG10_2_LOW,
    LOG10_SERIES,
    SHORT_LOG10_SERIES,
)
from longtail.special.polynomial import horner

# Their logarithms lie so near the middle of two float16 values that `_rough` picks the wrong one.
_HARD = np.array([0.2362060546875, 126.0625], np.float16)
_HARD_BITS = _HARD.view(np.uint16)
_HARD_RESULTS = np.log10(_HARD.astype(np.float64)).astype(np.float16)


@simt.function
def _normal(x: np.float32, scaled_by: np.float32) -> np.float32:
    """log10(x / 2^scaled_by) for a positive normal x."""
    offset = x.view(np.uint32) - SQRT_HALF_BITS
    exponent = np.float32(offset.view(np.int32) >> 23) - scaled_by
    f = ((offset & 0x7FFFFF) + SQRT_HALF_BITS).view(np.float32) - 1
    return fma(exponent, LOG10_2_HIGH, fma(horner(LOG10_SERIES, f), f, exponent * LOG10_2_LOW))


@simt.function
def _beyond(x: np.float32) -> np.float32:
    """log10 of an x that is not both positive and finite."""
    return x if x > 0 else np.float32(-np.inf if x == 0 else np.nan)


@simt.function
def log10(x: np.float32) -> np.float32:
    result = _normal(x, np.float32(0))
    if not SMALLEST_NORMAL <= x < np.inf:
        result = _beyond(x)
        if 0 < x < SMALLEST_NORMAL:
            result = _normal(x * 2.0**23, np.float32(23))
    return result


@simt.function
def _rough(x: np.float32) -> np.float32:
    """log10 of a positive normal x, just well enough to round to 16 bits."""
    bits = x.view(np.uint32)
    exponent = (bits - SQRT_HALF_BITS) & 0xFF800000
    f = (bits - exponent).view(np.float32) - 1
    octaves = np.float32(exponent.view(np.int32)) * (LOG10_2_HIGH * 2.0**-23)
    return fma(horner(SHORT_LOG10_SERIES, f), f, octaves)


@simt.function
def log10_bfloat16(x: np.float32) -> np.float32:
    """Rounds to the correct bfloat16 for every bfloat16 x."""
    result = _rough(x)
    if x.view(np.uint32) - 0x00800000 >= 0x7F000000:  # not positive and normal
        result = log10(x)
    return result


@simt.function
def log10_float16(x: np.float16) -> np.float16:
    result = np.float16(_rough(np.float32(x)))
    bits = x.view(np.uint16)  # testing these takes half the registers that float32 would
    if bits == 0 or bits >= 0x7C00 or bits == _HARD_BITS[0] or bits == _HARD_BITS[1]:
        result = result if 0 < x < np.inf else np.float16(_beyond(np.float32(x)))
        for k in range(len(_HARD)):
            result = _HARD_RESULTS[k] if bits == _HARD_BITS[k] else result
    return result
