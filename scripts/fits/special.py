"""The Bessel functions, and log10 for the 16-bit floats."""

import numpy as np
from mpmath import mp, mpf
from scipy.optimize import linprog

from fits import interpolate, single, split
from fits.logarithm import fraction_range

FILE = "special/coefficients.py"

PIECES = 8
PIECES_PER_UNIT = 0.93  # rounds 8 into the last piece
LOW_LIMIT = 8


def low_range(order):
    """A centre and a polynomial in x - centre for each piece.

    A piece at or near a zero is centred on it, so that the result keeps its relative accuracy.
    """
    zeros = [mp.besseljzero(order, k) for k in (1, 2, 3)]
    centres, rows = [], []
    for piece in range(PIECES):
        start = max(0, (piece - mpf(0.5)) / PIECES_PER_UNIT)
        stop = min(LOW_LIMIT, (piece + mpf(0.5)) / PIECES_PER_UNIT)
        near = [zero for zero in zeros if start - 0.3 < zero < stop + 0.3]
        centre = 0.0 if piece == 0 else single(near[0] if near else (start + stop) / 2)
        value = mp.besselj(order, centre)

        def slope(t, centre=centre, value=value):
            return (mp.besselj(order, centre + t) - value) / t

        centres.append(centre)
        rows.append([*interpolate(slope, start - centre, stop - centre, 7), single(value)])
    return centres, rows


def middle_range(order):
    """J(x) = sqrt(square(1/x²) / x) sin(x + pi (1/4 - order/2 + lag(1/x²) / x))."""

    def hankel(z):
        x = 1 / mp.sqrt(z)
        turned = mp.expj(-(x - mp.pi * (2 * order + 1) / 4))
        return x, mp.mpc(mp.besselj(order, x), mp.bessely(order, x)) * turned

    def square(z):
        x, h = hankel(z)
        return x * abs(h) ** 2

    def lag(z):
        x, h = hankel(z)
        return x * mp.arg(h) / mp.pi

    return [interpolate(function, 0, mpf(1) / LOW_LIMIT**2, 4) for function in (square, lag)]


def bessel():
    constants = {"PIECES_PER_UNIT": PIECES_PER_UNIT}
    for order in (0, 1):
        constants[f"J{order}_CENTRES"], constants[f"J{order}_PIECES"] = low_range(order)
        constants[f"J{order}_SQUARE"], constants[f"J{order}_LAG"] = middle_range(order)
    # sin(pi y) / y in powers of y², with room for the lag that is added after the reduction.
    constants["SINE"] = interpolate(lambda z: mp.sinpi(mp.sqrt(z)) / mp.sqrt(z), 0, 0.53**2, 6)
    for name, part in zip(("HIGH", "MIDDLE", "LOW"), split(1 / mp.pi, 24, 24, 24), strict=True):
        constants[f"INVERSE_PI_{name}"] = part
    return constants


def short_log10(terms=7):
    """log10(1 + f) / f, fitted so that the 16-bit floats round correctly rather than to be close.

    Each input allows its result an interval, and a linear program finds the series that keeps
    farthest inside them all. None suits every input: `longtail.special.logarithm` corrects two.
    """
    halves = np.arange(1, 0x7C00, dtype=np.uint16).view(np.float16)
    halves = np.setdiff1d(halves, [0.2362060546875, 126.0625])
    bfloats = (np.arange(0x80, 0x7F80, dtype=np.uint32) << 16).view(np.float32)
    x = np.append(halves, bfloats).astype(np.float64)
    bits = np.repeat([11, 8], [len(halves), len(bfloats)])
    octaves, exact = np.floor(np.log2(x) + 0.5), np.log10(x)
    f = x / 2**octaves - 1
    significand, exponent = np.frexp(exact)
    steps = np.rint(np.ldexp(significand, bits))
    # The sum is first rounded to float32, and a tie then goes to the even step.
    reach = np.ldexp(0.5, exponent - bits) + np.ldexp(np.where(steps % 2, -1, 1.0), exponent - 25)
    start = np.array(interpolate(lambda f: mp.log10(1 + f) / f, *fraction_range(), terms))
    powers = f[:, None] ** np.arange(terms, 0, -1)
    offset = np.float32(octaves) * np.float32(single(mp.log10(2))) + powers @ start
    offset -= np.ldexp(steps, exponent - bits)
    tight = (reach - abs(offset) < 1e-5) & (f != 0)
    powers, margin, unit = powers[tight], abs(f[tight, None]), 1e-7
    solution = linprog(
        [0] * terms + [-1],
        A_ub=np.block([[powers, margin], [-powers, margin]]),
        b_ub=np.append((reach - offset)[tight], (reach + offset)[tight]) / unit,
        bounds=(None, None),
    )
    return {"SHORT_LOG10_SERIES": [single(c) for c in start + unit * solution.x[:terms]]}


FITS = {"bessel": bessel, "short_log10": short_log10}
