"""The logarithms, and the one inside pow."""

from mpmath import mp

from fits import interpolate, minimax, single, split

FILE = "simt/maths/log_coefficients.py"


def fraction_range():
    """The logarithms write x as 2^exponent (1 + f), with f in this range."""
    return mp.sqrt(0.5) - 1, mp.sqrt(2) - 1


def log_series(terms, scale=1):
    return interpolate(lambda f: scale * (mp.log1p(f) - f) / f**2, *fraction_range(), terms)


def log():
    high, low = split(mp.ln2, 15, 24)  # an exponent times the high part is exact
    return {"LN2_HIGH": high, "LN2_LOW": low, "LOG_SERIES": log_series(10)}


def log10():
    high, low = split(mp.log10(2), 24, 24)
    series = [*log_series(9, 1 / mp.ln10), single(1 / mp.ln10)]
    return {"LOG10_SERIES": series, "LOG10_2_HIGH": high, "LOG10_2_LOW": low}


def log2():
    return {"LOG2_SERIES": minimax(lambda f: mp.log1p(f) / mp.ln2 / f, *fraction_range(), 10)}


def log1p():
    series = minimax(
        lambda f: (mp.log1p(f) - f) / f**2, *fraction_range(), 8, lambda f: f**2 / mp.log1p(f)
    )
    return {"LOG1P_SERIES": series}


def power():
    """log2((1 + s) / (1 - s)) is s (slope + s² series(s²))."""
    slope, largest = 2 / mp.ln2, (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)

    def bend(z):
        return slope * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    high, low = split(slope, 24, 24)
    series = minimax(bend, 0, largest**2, 4, lambda z: z)
    return {"POW_SLOPE_HIGH": high, "POW_SLOPE_LOW": low, "POW_SERIES": series}


FITS = {"log": log, "log10": log10, "log2": log2, "log1p": log1p, "pow": power}
