"""The functions in float64, and the errors that ours may have. For tests and checks only."""

from collections.abc import Callable

import numpy as np
import scipy.special

from longtail.simt.maths.bounds import BOUNDS
from longtail.simt.maths.reference import distance, ulps

LOW_LIMIT = 8.0
BESSEL_ULPS = 4.0  # up to LOW_LIMIT
BESSEL_OF_ENVELOPE = 5e-7  # beyond it
LOG10_ULPS = BOUNDS["log10"][0].ulps

_SERIES_FROM = 32.0


def unit_circle(x: np.ndarray) -> np.ndarray:
    return np.cos(x) + 1j * np.sin(x)


def bessel(
    order: int, x: np.ndarray, circle: Callable[[np.ndarray], np.ndarray] = unit_circle
) -> np.ndarray:
    """J0 or J1. SciPy's lose their phase as x grows, so Hankel's series takes over from them."""
    with np.errstate(invalid="ignore"):
        x = np.asarray(x).astype(np.float64)
    size = np.abs(x)
    result = np.where(np.isnan(x), np.nan, 0.0)
    near, far = size < _SERIES_FROM, (size >= _SERIES_FROM) & np.isfinite(x)
    result[near] = (scipy.special.j0, scipy.special.j1)[order](size[near])
    if far.any():
        result[far] = _hankel(order, size[far], circle(size[far]))
    return np.where(np.signbit(x), -result, result) if order else result


def _hankel(order: int, x: np.ndarray, circle: np.ndarray) -> np.ndarray:
    terms = [np.exp(-1j * np.pi * (2 * order + 1) / 4)]
    smallest = x.min()
    while abs(terms[-1]) * smallest ** (1 - len(terms)) > 1e-15:
        k = len(terms)
        terms.append(terms[-1] * 1j * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    inverse = 1 / x
    return np.sqrt(2 / np.pi * inverse) * (np.polyval(terms[::-1], inverse) * circle).real


def log10(x: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log10(np.asarray(x).astype(np.float64))


def of_envelope(result: np.ndarray, exact: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The error as a share of min(1, sqrt(2 / (pi |x|))), which a Bessel function swings within."""
    with np.errstate(invalid="ignore"):
        size = np.maximum(np.abs(x.astype(np.float64)), 2 / np.pi)
    return distance(result, exact, np.sqrt(2 / np.pi / size))


def bessel_within_bounds(order: int, x: np.ndarray, result: np.ndarray) -> np.ndarray:
    exact = bessel(order, x)
    return np.where(
        np.abs(x) <= LOW_LIMIT,
        ulps(result, exact) <= BESSEL_ULPS,
        of_envelope(result, exact, x) <= BESSEL_OF_ENVELOPE,
    )
