"""One module for each file of coefficients, and the tools that they share.

A module names its `FILE` under src/longtail, and has `FITS`: for each function's name, what gives
that function's constants as a dict. They run with mpmath at 70 digits.
"""

import numpy as np
from mpmath import mp, mpf

_NODES = 256
_REWEIGHTINGS = 200


def single(value, bits=24):
    """The nearest number with so many significant bits."""
    with mp.workprec(bits):
        return float(+mpf(value))


def split(value, *widths):
    """Numbers of so many bits each that add up to `value`."""
    parts = []
    for bits in widths:
        parts.append(single(value - mp.fsum(parts), bits))
    return parts


def interpolate(function, start, stop, terms):
    """The polynomial through Chebyshev's nodes: close to the best in absolute error."""
    return [single(c) for c in mp.chebyfit(function, [start, stop], terms)]


def minimax(function, start, stop, terms, weight=None):
    """The polynomial with the least largest error times `weight(x)`; by default, relative error.

    From the lowest power up, each coefficient is rounded to float32 and the others are fitted
    again to make up for it. The function is not called at the ends or in the middle.
    """
    angles = ((k + mpf(0.5)) / _NODES for k in range(_NODES))
    nodes = [mpf(float(start + (stop - start) * (1 + mp.cospi(a)) / 2)) for a in angles]
    rest = [function(x) for x in nodes]
    weights = np.abs(np.float64([weight(x) for x in nodes] if weight else [1 / y for y in rest]))
    powers = np.float64(nodes)[:, None] ** np.arange(terms) * weights[:, None]
    coefficients = []
    for power in range(terms):
        lowest = single(_lawson(powers[:, power:], np.float64(rest) * weights)[0])
        rest = [y - lowest * x**power for x, y in zip(nodes, rest, strict=True)]
        coefficients.insert(0, lowest)
    return coefficients


def _lawson(matrix, target):
    """Least squares, reweighted towards the worst rows until it minimises the largest error."""
    scales = np.abs(matrix).max(axis=0)
    matrix, shares = matrix / scales, np.ones(len(target))
    for _ in range(_REWEIGHTINGS):
        roots = np.sqrt(shares)
        solution = np.linalg.lstsq(matrix * roots[:, None], target * roots, rcond=None)[0]
        shares *= np.abs(matrix @ solution - target)
        shares = shares / shares.max() + 1e-12
    return solution / scales
