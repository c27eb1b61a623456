"""lgamma and digamma."""

from itertools import pairwise

from mpmath import mp, mpf

from fits import minimax, split
from fits.error_function import HALF_OCTAVES, piece, table

FILE = "simt/maths/gamma_coefficients.py"


def lgamma():
    def quotient(u):
        """lgamma(1 + u) without its two zeros."""
        return mp.loggamma(1 + u) / (u * (u - 1))

    def stirling(z):
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    edges = [mpf(edge) / 4 - 1 for edge in HALF_OCTAVES]
    pieces = [piece(quotient, start, stop, 8) for start, stop in pairwise(edges)]
    return table("LGAMMA", pieces) | {"STIRLING_SERIES": minimax(stirling, 0, mpf(1) / 64, 2)}


def digamma():
    """What is left when the zero is divided out, and a logarithm and two poles are taken away."""
    zero = mp.findroot(mp.digamma, 1.5)

    def rest(inverse):
        x = 1 / inverse - 2
        smooth = mp.digamma(x + 2) - mp.digamma(zero + 2) - mp.log((x + 2) / (zero + 2))
        return smooth / (x - zero) / inverse

    high, low = split(zero, 24, 24)
    series = minimax(rest, 0, 0.5, 5)
    return {"DIGAMMA_ZERO_HIGH": high, "DIGAMMA_ZERO_LOW": low, "DIGAMMA_SERIES": series}


FITS = {"lgamma": lgamma, "digamma": digamma}
