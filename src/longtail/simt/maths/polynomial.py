"""Polynomials over constant tables."""

import numpy as np

from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma

ROUNDER = 1.5 * 2.0**23  # adding it leaves the nearest integer in a float's lowest bits


@Template
def horner(coefficients: np.ndarray, x: np.float32) -> np.float32:
    """A polynomial, from its highest power down."""
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = fma(total, x, coefficients[k])
    return total
