"""Polynomials over constant tables."""

import numpy as np

from longtail import simt


@simt.function
def horner(coefficients: np.ndarray, x: np.float32) -> np.float32:
    """A polynomial, from its highest power down."""
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = simt.fma(total, x, coefficients[k])
    return total
