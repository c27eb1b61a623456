"""Polynomials in eight pieces: so few that reading a coefficient is a register permutation."""

import numpy as np

from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma


@Template
def half_octave(x: np.float32) -> np.uint32:
    """The piece of an x from 2 up to 32, in the lowest three bits. They start at 2, 3, 4, 6, ..."""
    return x.view(np.uint32) >> 22


@Template
def piecewise(
    centres: np.ndarray, powers: np.ndarray, piece: np.uint32, x: np.float32
) -> np.float32:
    """A polynomial in x - centre. `powers` has a row for each, and a column for each piece."""
    column = piece & 7
    offset = x - centres[column]
    total = powers[0, column]
    for k in range(1, len(powers)):
        total = fma(total, offset, powers[k, column])
    return total
