"""Integers that outgrow int32 on their way to a float, against plain Python's."""

import math

import numpy as np
import pytest

from longtail import simt

X, N = np.float32([0.5, 3, -2.25, 7]), np.int32([3, 14, 25, 30])


def loops(x, n):
    total, power, factorial, binomial, a, b, scale = 1, 1.0, 1, 1, 0, 1, 1
    for k in range(1, n):
        power *= abs(x)
        factorial *= k
        total += power / factorial
        binomial = binomial * (2 * n - k) // k
        a, b = a + b, a + 2 * b
        scale <<= 2
    return total * math.log(binomial) * (b / (a + 1)) * (scale / (1 << 2 * n))


def products(x, n):
    k = 3000 * n
    square = k * k
    n *= square
    for _ in range(2):
        n = int(n / 2) * 5
    return x * k**4 / (square * square + 1) * math.sqrt(max(n - k, 0))


def roundings(x, n):
    x *= 1e10 if n > 20 else 1.25
    whole = math.floor(x)
    clamped = min(max(int(x), 0), 5)
    return x - whole + (math.ceil(x) + 1) / x + clamped + (round(x) - int(x / 2)) / x


def exact_while_it_fits(x, n):
    large = n * 50_000_001
    seed = (large * 1103515245 + 12345) % 65536
    zeros = math.copysign(1, (n - n) * -3) + math.copysign(1, int(-0.1 * abs(x)))
    return x * (large - large // 10 * 10) + large % 7 + seed / 65536 + zeros


@pytest.mark.parametrize("scalar", [loops, products, roundings, exact_while_it_fits])
def test_a_float_never_sees_a_wrapped_integer(scalar, run_host_c, assert_same_bits):
    expected = [scalar(*row) for row in zip(X.tolist(), N.tolist(), strict=True)]
    result = (function := simt.function(scalar))(X, N)
    np.testing.assert_allclose(result, expected, rtol=2e-6)
    assert_same_bits(run_host_c(function, [X, N], np.float32), result)


def test_a_callees_result_and_the_gradient():
    torch = pytest.importorskip("torch")

    @simt.function
    def factorial(n):
        result = 1
        for k in range(2, n + 1):
            result *= k
        return result

    @simt.function
    def term(x, n):
        return x * (math.floor(x) + n) / (2 * factorial(n))

    x = torch.tensor(X, requires_grad=True)
    (result := term(x, torch.tensor(N, dtype=torch.int64))).sum().backward()
    slopes = (np.floor(X) + N) / [2.0 * math.factorial(n) for n in N]
    np.testing.assert_allclose([result.detach(), x.grad], [X * slopes, slopes], rtol=2e-6)


def test_what_still_wraps_and_what_gives_nan():
    @simt.function
    def scaled(n, way):
        if way == 0:
            return np.float32(n * 16807)
        return n * 16807 % 1001 if way == 1 else np.int64(n) * 16807 % 1001 * 1.0

    n = np.int32([5, 10**9])
    np.testing.assert_array_equal(scaled(n, 0), np.float32(n * 16807))
    np.testing.assert_array_equal(scaled(n, 1), [5 * 16807 % 1001, np.nan])
    np.testing.assert_array_equal(scaled(n, 2), np.int64(n) * 16807 % 1001)


def test_no_needless_variable_is_emitted():
    @simt.function
    def total(x: float):
        result = 0.0
        for k in range(int(x), -2, -2):
            square = k * k
            result += x / square
        return result

    text = total.emit("c")
    assert "square_as_float = (float)k * (float)k" in text
    assert "int32_t square" not in text


def test_int_of_an_unsigned_value_can_go_negative():
    @simt.function
    def gap(a, b):
        return int(a) - int(b)

    assert gap(np.uint32([1]), np.uint32([2**32 - 1])).tolist() == [2 - 2**32]
