"""The exponentials."""

from mpmath import mp

from fits import minimax, single

FILE = "simt/maths/exp_coefficients.py"

REACH = 0.5001  # in octaves; a product that is rounded to an integer may itself be a little off


def curve(r):
    """e^r is 1 + r + r² curve(r)."""
    return (mp.expm1(r) - r) / r**2


def exp():
    limit = REACH * mp.ln2
    series = minimax(curve, -limit, limit, 5, lambda r: r**2 / mp.exp(r))
    return {"LOG2_E": single(1 / mp.ln2), "EXP_SERIES": [*series, 1.0, 1.0]}


def exp2():
    series = minimax(lambda r: mp.powm1(2, r) / r, -REACH, REACH, 6, lambda r: r / 2**r)
    return {"EXP2_SERIES": [*series, 1.0]}


def expm1():
    limit = REACH * mp.ln2
    return {"EXPM1_SERIES": minimax(curve, -limit, limit, 5, lambda r: r**2 / mp.expm1(r))}


FITS = {"exp": exp, "exp2": exp2, "expm1": expm1}
