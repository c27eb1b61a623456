"""sin, cos, tan and the arctangent."""

import numpy as np
from mpmath import mp

from fits import minimax, single

FILE = "simt/maths/trig_coefficients.py"

REACH = 0.83  # beyond pi/4, because the quadrant of an x near 2^20 is found a little wrongly


def reduction():
    # Each part is rounded down: a negative one would turn -0 into +0.
    constants, rest = {"TWO_OVER_PI": single(2 / mp.pi)}, mp.pi / 2
    for name in ("HIGH", "MIDDLE", "LOW"):
        part = constants[f"HALF_PI_{name}"] = float(mp.fadd(rest, 0, prec=24, rounding="d"))
        rest -= part
    bits = int(mp.floor(mp.ldexp(1 / (2 * mp.pi), 224)))
    constants["TURN_BITS"] = [bits >> shift & 0xFFFFFFFF for shift in range(224, -1, -32)]
    return constants


def odd_series(function, reach, terms):
    """function(r) is r + r³ series(r²)."""

    def weight(z):
        return z * mp.sqrt(z) / function(mp.sqrt(z))

    return minimax(lambda z: 1 / weight(z) - 1 / z, 0, reach**2, terms, weight)


def sin():
    return {"SIN_SERIES": odd_series(mp.sin, REACH, 3)}


def cos():
    def weight(z):
        return z / mp.cos(mp.sqrt(z))

    return {"COS_SERIES": [*minimax(lambda z: 1 / weight(z) - 1 / z, 0, REACH**2, 4, weight), 1.0]}


def tan():
    return {"TAN_SERIES": odd_series(mp.tan, REACH, 7)}


def atan():
    # Of all pairs of floats near 1, the one whose exact product is nearest to pi/2.
    first = 1 + np.arange(2**22) * 2.0**-23
    second = np.float32(np.pi / 2 / first)
    best = np.argmin(abs(first * second - np.pi / 2))
    factors = [float(first[best]), float(second[best])]
    return {"ATAN_SERIES": odd_series(mp.atan, 1, 8), "HALF_PI_FACTORS": factors}


FITS = {"reduction": reduction, "sin": sin, "cos": cos, "tan": tan, "atan": atan}
