"""log10 in float32, and correctly rounded in the 16-bit types, as a test of every input proves."""

import numpy as np

from longtail import simt
from longtail.simt import fma
from longtail.simt.maths.log_coefficients import LOG10_2_HIGH
from longtail.simt.maths.logarithm import beyond, exponent_bits, significand_of
from longtail.simt.maths.polynomial import horner
from longtail.special.coefficients import SHORT_LOG10_SERIES

# Their logarithms lie so near the middle of two float16 values that `_rough` picks the wrong one.
_HARD = np.array([0.2362060546875, 126.0625], np.float16)
_HARD_BITS = _HARD.view(np.uint16)
_HARD_RESULTS = np.log10(_HARD.astype(np.float64)).astype(np.float16)


@simt.function
def log10(x: np.float32) -> np.float32:
    return np.log10(x)


@simt.function
def _rough(x: np.float32) -> np.float32:
    """log10 of a positive normal x, just well enough to round to 16 bits."""
    f = significand_of(x) - 1
    octaves = np.float32(exponent_bits(x).view(np.int32)) * (LOG10_2_HIGH * 2.0**-23)
    return fma(horner(SHORT_LOG10_SERIES, f), f, octaves)


@simt.function
def log10_bfloat16(x: np.float32) -> np.float32:
    """Rounds to the correct bfloat16 for every bfloat16 x."""
    result = _rough(x)
    if x.view(np.uint32) - 0x00800000 >= 0x7F000000:  # not positive and normal
        result = np.log10(x)
    return result


@simt.function
def log10_float16(x: np.float16) -> np.float16:
    result = np.float16(_rough(np.float32(x)))
    bits = x.view(np.uint16)  # testing these takes half the registers that float32 would
    if bits == 0 or bits >= 0x7C00 or bits == _HARD_BITS[0] or bits == _HARD_BITS[1]:
        result = result if 0 < x < np.inf else np.float16(beyond(np.float32(x)))
        for k in range(len(_HARD)):
            result = _HARD_RESULTS[k] if bits == _HARD_BITS[k] else result
    return result
