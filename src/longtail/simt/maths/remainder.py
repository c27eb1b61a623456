"""Python's `%` on floats."""

import numpy as np

from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma

# One division settles this much of a quotient, and 14 span the ratio of any two float32s.
_DIGIT = 2.0**22
_DIGITS = 14


@Template
def remainder(x: np.float32, y: np.float32) -> np.float32:
    """x % y, with y's sign, by long division in which no step rounds."""
    rest, size = -x if y < 0 else x, -y if y < 0 else y
    step = size
    for _ in range(_DIGITS):
        if not abs(rest) > step * _DIGIT:
            break
        step *= _DIGIT
    for _ in range(_DIGITS + 1):
        # A quotient that rounds up to a whole number only flips the sign of what is left.
        rest = rest if abs(rest) < step else fma(-np.trunc(rest / step), step, rest)
        if not step > size:
            break
        step *= 1 / _DIGIT
    rest += size if rest < 0 else 0  # Adding 0 turns -0 into 0.
    return -rest if y < 0 else rest
