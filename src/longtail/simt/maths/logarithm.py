"""Logarithms."""

import numpy as np

from longtail.simt.maths.log_coefficients import LN2_HIGH, LN2_LOW, LOG_SERIES
from longtail.simt.scalar import fma
from longtail.simt.statements import Template

SMALLEST_NORMAL = 2.0**-126
SQRT_HALF_BITS = 0x3F3504F3


@Template
def log(x: np.float32) -> np.float32:
    """The natural logarithm, within 1 ulp. It has no branch."""
    subnormal = x < SMALLEST_NORMAL
    # x = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    offset = (x * 2.0**23 if subnormal else x).view(np.uint32) - SQRT_HALF_BITS
    exponent = np.float32(offset.view(np.int32) >> 23) - (23.0 if subnormal else 0.0)
    f = ((offset & 0x7FFFFF) + SQRT_HALF_BITS).view(np.float32) - 1
    series = LOG_SERIES[0]
    for k in range(1, len(LOG_SERIES)):
        series = fma(series, f, LOG_SERIES[k])
    # The two leading terms are added with their rounding error kept.
    high = fma(exponent, LN2_HIGH, f)
    lost = fma(exponent, LN2_HIGH, -high) + f
    result = high + fma(series * f, f, fma(exponent, LN2_LOW, lost))
    return result if 0 < x < np.inf else x if x > 0 else np.float32(-np.inf if x == 0 else np.nan)
