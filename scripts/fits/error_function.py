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


def piece(function, start, stop, centre, terms, size):
    """A polynomial in x - centre, then the centre. Its error is least relative to `size(x)`."""
    value = function(mpf(centre))

    def slope(t):
        return (function(centre + t) - value) / t

    series = minimax(
        slope, start - centre, stop - centre, terms - 1, lambda t: t / size(centre + t)
    )
    return [*series, single(value), centre]


def table(name, pieces):
    *powers, centres = zip(*pieces, strict=True)
    return {f"{name}_CENTRES": centres, f"{name}_PIECES": powers}


def erf():
    """The first piece is erf(x) - x."""
    edges = [min(ERF_LIMIT, (k + mpf(0.5)) / ERF_PIECES_PER_UNIT) for k in range(8)]
    pieces = [piece(lambda x: mp.erf(x) - x, 0, edges[0], 0.0, 7, mp.erf)]
    for start, stop in pairwise(edges):
        pieces.append(piece(mp.erf, start, stop, exact_centre(mp.erf, start, stop), 7, mp.erf))
    constants = {"ERF_LIMIT": ERF_LIMIT, "ERF_PIECES_PER_UNIT": ERF_PIECES_PER_UNIT}
    return constants | table("ERF", pieces)


def erfc():
    """erfc(x) is exp(level + polynomial - x²), and a level has no more bits than LN2_HIGH."""

    def exponent(x):
        return mp.log(mp.erfc(x)) + mpf(x) ** 2

    edges = [min(ERFC_LIMIT, (mpf(edge) - 2) / ERFC_STRETCH) for edge in HALF_OCTAVES]
    levels, pieces = [], []
    for start, stop in pairwise(edges):
        centre = single((start + stop) / 2, 8) if start else 0.0
        levels.append(level := float(mp.nint(exponent(centre) * 2**15)) / 2**15)
        pieces.append(piece(lambda x, at=level: exponent(x) - at, start, stop, centre, 7, mp.sign))
    constants = {"ERFC_LIMIT": ERFC_LIMIT, "ERFC_STRETCH": ERFC_STRETCH, "ERFC_LEVELS": levels}
    return constants | table("ERFC", pieces)


FITS = {"erf": erf, "erfc": erfc}
