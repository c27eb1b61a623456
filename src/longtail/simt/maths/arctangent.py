"""atan and atan2, with no branch. Each finds the angle from the nearest axis."""

import numpy as np

from longtail.simt.maths.polynomial import horner
from longtail.simt.maths.trig_coefficients import ATAN_SERIES, HALF_PI_FACTORS
from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma

# A fused product of these adds pi/2 with twice a float's bits.
_FIRST, _SECOND = HALF_PI_FACTORS


@Template
def _within_one(slope: np.float32) -> np.float32:
    square = slope * slope
    return fma(horner(ATAN_SERIES, square) * square, slope, slope)


@Template
def atan(x: np.float32) -> np.float32:
    size = abs(x)
    angle = _within_one(min(size, 1 / size))
    return np.copysign(fma(_FIRST, _SECOND, -angle) if size > 1 else angle, x)


@Template
def atan2(y: np.float32, x: np.float32) -> np.float32:
    steep = abs(y) > abs(x)
    leftward = x.view(np.int32) < 0
    short = abs(x) if steep else abs(y)
    long = abs(y) if steep else abs(x)
    # Two zeros have the slope 0, and two infinities 1.
    angle = _within_one(np.float32(long > 0) if short == long else short / long)
    axis = _FIRST if steep else 2 * _FIRST if leftward else 0.0
    return np.copysign(fma(axis, _SECOND, angle if steep == leftward else -angle), y)
