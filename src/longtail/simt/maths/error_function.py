"""erf and erfc, with no branch."""

import numpy as np

from longtail.simt.maths import erf_coefficients as fitted
from longtail.simt.maths.exp_coefficients import LOG2_E
from longtail.simt.maths.exponential import small_expm1
from longtail.simt.maths.log_coefficients import LN2_HIGH, LN2_LOW
from longtail.simt.maths.pieces import half_octave, piecewise
from longtail.simt.maths.polynomial import ROUNDER
from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma

_LIFT = 64  # octaves, which keep a power of two normal until the last product
_LIFTED_ROUNDER = ROUNDER + 127 + _LIFT


@Template
def erf(x: np.float32) -> np.float32:
    size = min(abs(x), fitted.ERF_LIMIT)  # a NaN passes, as it comes first
    piece = fma(size, fitted.ERF_PIECES_PER_UNIT, ROUNDER).view(np.uint32)
    value = piecewise(fitted.ERF_CENTRES, fitted.ERF_PIECES, piece, size)
    # The first piece leaves x out, since the slope at 0 is far from any float.
    return np.copysign(value if piece & 7 else value + size, x)


@Template
def erfc(x: np.float32) -> np.float32:
    """exp(-x²) times a smooth factor. Whole octaves are taken from x² before it is rounded."""
    size = min(abs(x), fitted.ERFC_LIMIT)
    rounded = fma(size * size, -LOG2_E, _LIFTED_ROUNDER)
    n = rounded - _LIFTED_ROUNDER
    r = fma(n, -LN2_LOW, fma(-size, size, n * -LN2_HIGH))
    piece = half_octave(fma(size, fitted.ERFC_STRETCH, 2))
    factor = piecewise(fitted.ERFC_CENTRES, fitted.ERFC_PIECES, piece, size)
    factor *= (rounded.view(np.uint32) << 23).view(np.float32)
    lifted = fma(factor, small_expm1(r), factor)
    return fma(lifted, -(2.0**-_LIFT), 2) if x < 0 else lifted * 2.0**-_LIFT
