"""x^y as 2^(y log2 x). The product multiplies the logarithm's error, so that takes two floats."""

import numpy as np

from longtail.simt.maths.exp_coefficients import EXP2_SERIES
from longtail.simt.maths.exponential import SCALE_ROUNDER, scale
from longtail.simt.maths.log_coefficients import POW_SERIES, POW_SLOPE_HIGH, POW_SLOPE_LOW
from longtail.simt.maths.logarithm import exponent_of, significand_of
from longtail.simt.maths.polynomial import horner
from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma
from longtail.simt.tree import SMALLEST_NORMAL

_OCTAVES = 200.0  # beyond float32's range, and within that of `scale`


@Template
def _special(x: np.float32, y: np.float32, octaves: np.float32, usual: np.float32) -> np.float32:
    """C99's cases. `usual` is |x|^y, if x is finite and not 0 and `octaves` is in range."""
    size = abs(x)
    limit = np.float32(1 if size == 1 else np.inf if (size > 1) == (y > 0) else 0)
    result = usual if 0 < size < np.inf and abs(octaves) < _OCTAVES else limit
    whole = np.rint(y) == y
    odd = whole and np.rint(0.5 * y) != 0.5 * y
    result = np.copysign(result, x) if odd else result
    undefined = np.isnan(x) or np.isnan(y) or (-np.inf < x < 0 and not whole)
    return 1 if x == 1 or y == 0 else np.nan if undefined else result


@Template
def pow(x: np.float32, y: np.float32) -> np.float32:
    subnormal = abs(x) < SMALLEST_NORMAL
    size = abs(x) * 2.0**23 if subnormal else abs(x)
    exponent = exponent_of(size) - (23.0 if subnormal else 0.0)
    significand = significand_of(size)
    # The significand is (1 + s) / (1 - s), whose logarithm is nearly linear in s.
    f = significand - 1
    inverse = 1 / (significand + 1)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2, f)) * inverse
    square = s * s
    cube = square * s
    series = horner(POW_SERIES, square)
    # log2 |x| = high + low, where low gathers what each sum lost in rounding.
    linear = fma(s, POW_SLOPE_HIGH, exponent)
    high = fma(cube, series, linear)
    low = fma(s, POW_SLOPE_HIGH, exponent - linear) + fma(cube, series, linear - high)
    low = fma(s_low, fma(square, POW_SLOPE_HIGH, POW_SLOPE_HIGH), fma(s, POW_SLOPE_LOW, low))
    octaves = y * high
    rounded = octaves + SCALE_ROUNDER
    rest = octaves - (rounded - SCALE_ROUNDER) + fma(y, low, fma(y, high, -octaves))
    result = scale(horner(EXP2_SERIES, rest), rounded)
    if not (0 < x < np.inf and abs(octaves) < _OCTAVES):
        result = _special(x, y, octaves, result)
    return result
