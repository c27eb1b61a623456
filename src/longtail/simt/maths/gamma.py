"""lgamma, which is log|Γ(x)|, and its derivative."""

import math

import numpy as np

from longtail.simt.maths import gamma_coefficients as fitted
from longtail.simt.maths.pieces import half_octave, piecewise
from longtail.simt.maths.polynomial import horner
from longtail.simt.reading.statements import Template
from longtail.simt.scalar import fma

STIRLING_FROM = 8
LONGEST_PRODUCT = 32  # its factorial is still a float
_STIRLING_CONSTANT = (math.log(2 * math.pi) - 1) / 2
_ZERO = fitted.DIGAMMA_ZERO_HIGH + fitted.DIGAMMA_ZERO_LOW


@Template
def _log_factorial(u: np.float32, addend: np.float32) -> np.float32:
    """lgamma(1 + u) + addend, for -1/2 <= u < 7. The zeros at 0 and 1 are a factor of their own."""
    piece = half_octave(fma(u, 4, 4))
    quotient = piecewise(fitted.LGAMMA_CENTRES, fitted.LGAMMA_PIECES, piece, u)
    return fma(fma(u, u, -u), quotient, addend)


@Template
def _stirling(x: np.float32, log_x: np.float32, constant: np.float32) -> np.float32:
    """(x - 1/2) (log(x) - 1) + constant + a series in 1/x."""
    inverse = 1 / x
    factor = min(log_x, 100) - 1  # finite, so that an infinite x is not subtracted from itself
    series = fma(horner(fitted.STIRLING_SERIES, inverse * inverse), inverse, constant)
    return fma(x, factor, fma(factor, -0.5, series))


@Template
def _raised(x: np.float32) -> np.float32:
    """Γ(x) = Γ(1 + u) / (x (x + 1) ... u). Near a zero this cancels far less than reflection."""
    product = x
    lost = 0.0
    for k in range(1, LONGEST_PRODUCT + 1):
        factor = x + np.float32(k)
        lost = fma(lost, factor, fma(product, factor, -(product * factor)))
        product *= factor
        if factor > 0:
            break
    return _log_factorial(x - np.floor(x), -lost / product) - np.log(abs(product))


@Template
def _reflected(x: np.float32) -> np.float32:
    """|Γ(x)| Γ(-x) = pi / |x sin(pi f)| = Γ(1 + f) Γ(1 - f) / |x f|, where f is x's fraction."""
    f = x - np.rint(x)
    constant = np.log(abs(x * f)) - _log_factorial(f, _log_factorial(-f, -_STIRLING_CONSTANT))
    return -_stirling(-x, np.log(-x), constant)


@Template
def lgamma(x: np.float32) -> np.float32:
    if x < -0.5:
        if x == np.floor(x):
            return np.inf
        if x < -LONGEST_PRODUCT:
            return _reflected(x)
        return _raised(x)
    log_size = np.log(abs(x))
    tiny = x < 0.5  # Γ(x) = Γ(1 + x) / x
    low = _log_factorial(x if tiny else x - 1, -log_size if tiny else 0.0)
    return low if x < STIRLING_FROM else _stirling(x, log_size, _STIRLING_CONSTANT)


@Template
def _positive_digamma(x: np.float32) -> np.float32:
    """The change since the zero, in terms that all have one sign."""
    offset = x - fitted.DIGAMMA_ZERO_HIGH - fitted.DIGAMMA_ZERO_LOW
    series = horner(fitted.DIGAMMA_SERIES, 1 / (x + 2))
    poles = offset / (x + 1) * (1 / (_ZERO + 1)) + offset * (1 / _ZERO) / x
    return fma(offset / (x + 2), series, poles) + np.log1p(offset * (1 / (_ZERO + 2)))


@Template
def digamma(x: np.float32) -> np.float32:
    """In plain arithmetic, so that it can be differentiated in turn."""
    value = _positive_digamma(1 - x if x < 0 else x)
    if x < 0:
        angle = math.pi * (x - np.rint(x))
        return value - math.pi * np.cos(angle) / np.sin(angle) if angle != 0 else np.nan
    return x if x == np.inf else value
