"""erf and erfc, in eight pieces each."""

from itertools import pairwise

from mpmath import mp, mpf

from fits import minimax, single

FILE = "simt/maths/erf_coefficients.py"

ERF_LIMIT = 3.96875  # where erf rounds to 1
ERF_PIECES_PER_UNIT = 1.875  # rounds the limit into the last piece
ERFC_LIMIT = 10.125  # where erfc rounds to 0
ERFC_STRETCH = 2.75
HALF_OCTAVES = (2, 3, 4, 6, 8, 12, 16, 24, 32)  # the edges of `maths.pieces.half_octave`


def exact_centre(function, start, stop):
    """A point near the middle at which the function's value is very nearly a float32."""
    near = (single((start + stop) / 2 + (stop - start) * k / 1024) for k in range(-32, 33))
    return min(near, key=lambda x: abs(single(value := function(mpf(x))) - value))


def piece(function, start, stop, terms, centre=None, size=None):
    """A polynomial in x - centre, then the centre.

    Its error is least relative to `size(x)`, which by default is the function.
    """
    centre = exact_centre(function, start, stop) if centre is None else centre
    value, size = function(mpf(centre)), size or function

    def slope(t):
        return (function(centre + t) - value) / t

    limits = start - centre, stop - centre
    return [
        *minimax(slope, *limits, terms - 1, lambda t: t / size(centre + t)),
        single(value),
        centre,
    ]


def table(name, pieces):
    *powers, centres = zip(*pieces, strict=True)
    return {f"{name}_CENTRES": centres, f"{name}_PIECES": powers}


def erf():
    """The first piece is erf(x) - x."""
    edges = [min(ERF_LIMIT, (k + mpf(0.5)) / ERF_PIECES_PER_UNIT) for k in range(8)]
    pieces = [piece(lambda x: mp.erf(x) - x, 0, edges[0], 7, centre=0.0, size=mp.erf)]
    pieces += [piece(mp.erf, start, stop, 7) for start, stop in pairwise(edges)]
    constants = {"ERF_LIMIT": ERF_LIMIT, "ERF_PIECES_PER_UNIT": ERF_PIECES_PER_UNIT}
    return constants | table("ERF", pieces)


def erfc():
    def factor(x):
        return mp.erfc(x) * mp.exp(x**2)

    edges = [min(ERFC_LIMIT, (mpf(edge) - 2) / ERFC_STRETCH) for edge in HALF_OCTAVES]
    pieces = [piece(factor, 0, edges[1], 8, centre=0.0)]  # so that erfc(0) is exactly 1
    pieces += [piece(factor, start, stop, 8) for start, stop in pairwise(edges[1:])]
    return {"ERFC_LIMIT": ERFC_LIMIT, "ERFC_STRETCH": ERFC_STRETCH} | table("ERFC", pieces)


FITS = {"erf": erf, "erfc": erfc}
