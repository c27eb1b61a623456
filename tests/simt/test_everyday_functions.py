"""Functions as people write them, against the same text run by plain Python."""

import math
from math import erf, exp, log, sqrt

import numpy as np
import pytest
import scipy.special

from longtail import simt

COEFFICIENTS = (0.5, -1.25, 3.0)


def lambert_w(x: float, tolerance=1e-6):
    w = math.log(1 + x)
    while True:
        step = (w * math.exp(w) - x) / (math.exp(w) * (w + 1))
        w -= step
        if abs(step) < tolerance * (1 + w):
            return w


def implied_volatility(price, strike, years, rate=0.02, turns: int = 40):
    low, high = 0, 2
    for _ in range(turns):
        sigma = (low + high) / 2
        d1 = (log(100 / strike) + (rate + sigma**2 / 2) * years) / (sigma * sqrt(years))
        d2 = d1 - sigma * years**0.5
        paid = strike * exp(-rate * years) * (1 + erf(d2 / sqrt(2))) / 2
        value = 50 * (1 + erf(d1 / sqrt(2))) - paid
        if value < price:
            low = sigma
        else:
            high = sigma
        if high - low < 1e-6:
            break
    else:
        return math.nan
    return sigma


def activations(x):
    gelu = 0.5 * x * (1 + scipy.special.erf(x / np.sqrt(2)))
    elu = np.where(x > 0, x, np.expm1(x))
    return gelu + elu + x * (x > 0) + x * np.clip(x + 3, 0, 6) / 6 + np.clip(x, None, 1)


def kepler(mean_anomaly, e):
    m = mean_anomaly % (2 * math.pi)
    anomaly = m if e < 0.8 else math.pi
    error = float("inf")
    while abs(error) > 1e-5:
        error = anomaly - e * math.sin(anomaly) - m
        anomaly -= error / (1 - e * math.cos(anomaly))
    return anomaly


def mandelbrot(cx, cy):
    x = y = 0
    for i in range(20):  # noqa: B007
        x, y = x * x - y * y + cx, 2 * x * y + cy
        if x**2 + y**2 > 4:
            break
    if i == 19:
        return i
    return i + 1 - math.log(math.log(x * x + y * y) / 2, 2)


def series(x, terms):
    total = term = 1
    for k in range(1, terms):
        term *= x / k
        total += term
    for k in range(terms):
        total += (-1) ** k * x**k / (k + 1) ** 2
    for c in COEFFICIENTS:
        total = total * x + c
    return total


def gcd(a, b):
    while b:
        a, b = b, a % b
    return abs(a)


def is_prime(n):
    for d in range(2, int(math.sqrt(n)) + 1):
        if n % d == 0:
            return False
    return n > 1


def digits(x: float, n: int):
    whole = math.floor(x) + math.ceil(x / 2) + round(x) + int(x) + n**9 % 7
    return whole + float(n) / 2 + n**-1 + math.log(n, 3) + pow(2, x) + math.pow(n, 2)


def floats(low, high):
    return np.random.default_rng(abs(int(high * 10))).uniform(low, high, 77).astype(np.float32)


def integers(low, high):
    return np.random.default_rng(high).integers(low, high, 77, np.int32)


CASES = {
    lambert_w: [floats(0, 1000)],
    implied_volatility: [floats(12, 30), floats(95, 110), floats(0.5, 2)],
    activations: [floats(-5, 5)],
    kepler: [floats(-20, 20), floats(0, 0.9)],
    mandelbrot: [floats(-2, 0.5), floats(-1, 1.1)],
    series: [floats(-1, 1), integers(0, 12)],
    gcd: [integers(-999, 999), integers(-60, 60)],
    is_prime: [integers(0, 300)],
    digits: [floats(-9, 9), integers(1, 10)],
}


@pytest.mark.parametrize("scalar", CASES, ids=lambda scalar: scalar.__name__)
def test_it_means_what_it_means_in_python(scalar):
    columns = CASES[scalar]
    expected = [scalar(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    np.testing.assert_allclose(simt.function(scalar)(*columns), expected, rtol=2e-5, atol=2e-5)


def test_defaults_and_keywords_between_functions():
    @simt.function
    def affine(x, scale=2, *, shift=0.5, negate=False):
        return -x if negate else scale * x + shift

    @simt.function
    def caller(x: float):
        return affine(x) + 10 * affine(x, shift=1, scale=x) + 100 * affine(x, negate=True)

    assert caller(3.0) == 6.5 + 100 - 300
    with pytest.raises(simt.CompileError, match="has no parameter size"):

        @simt.function
        def wrong(x: float):
            return affine(x, size=1)

    with pytest.raises(TypeError, match="was given x twice"):
        affine._in_order([1], {"x": 2})
    with pytest.raises(TypeError, match="none for x"):
        affine._in_order([], {"scale": 2})


@pytest.mark.parametrize("type", [np.float32, np.float16])
def test_numpy_functions_on_special_values(type, assert_same_bits):
    @simt.function
    def chosen(x, y, which):
        if which == 0:
            return np.minimum(x, y)
        if which == 1:
            return np.maximum(1, x) + np.square(y)
        return np.clip(x, y, 2) if which == 2 else np.sign(x)

    x, y = np.meshgrid(*[type([np.nan, -np.inf, -3, 0, 0.5, 7, np.inf])] * 2)
    expected = np.minimum(x, y), np.maximum(1, x) + y * y, np.clip(x, y, 2), np.sign(x)
    for which, values in enumerate(expected):
        assert_same_bits(chosen(x, y, which), values)


def test_a_float_remainder_is_exact(run_host_c, assert_same_bits):
    @simt.function
    def modulo(x, y):
        return x % y

    rng = np.random.default_rng(0)
    edges = np.float32([0, 1e-45, 1e-38, 0.1, 1, 3, 2 * np.pi, 2**24, 3.4e38, np.inf, np.nan])
    grid = np.reshape(np.meshgrid(*[np.append(edges, -edges)] * 2), (2, -1))
    anything = np.frombuffer(rng.bytes(400_000), np.float32).reshape(2, -1)
    near_multiples = np.float32([0.1 * rng.integers(-(2**24), 2**24, 9999), [0.1] * 9999])
    x, y = np.concatenate([grid, anything, near_multiples], axis=1)
    with np.errstate(all="ignore"):
        expected = x % y
    assert_same_bits(modulo(x, y), expected)
    assert_same_bits(run_host_c(modulo, [x, y], np.float32), expected)


def test_whole_numbers_stay_exact():
    @simt.function
    def total(n):
        result = 0
        result += int(n) + math.floor(n) + np.sign(n) + n**0
        return result

    np.testing.assert_array_equal(total(np.int64([2**60 + 1])), np.int64([2**61 + 4]), strict=True)


def test_every_value_is_worked_out_before_any_name_changes():
    def shuffle(a, b, new_a):
        a, b, new_a = b, new_a, a
        a, a = b, a + 1
        c, d = d, e = a + b, a - b
        a = f = a + 1
        return a + 10 * b + 100 * new_a + 1000 * c + 10_000 * d + 100_000 * e + 1_000_000 * f

    assert simt.function(shuffle)(1, 2, 4) == shuffle(1, 2, 4)
