"""The hard places of the trigonometric, error and gamma functions, which a sample would miss."""

import functools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.special

from longtail import simt
from longtail.simt.maths import gamma, reference, trigonometry
from longtail.simt.maths.bounds import BOUNDS

compiled = functools.cache(reference.compiled)


def around(points, steps=300):
    bits = np.float32(points).view(np.int32)[:, None] + np.arange(-steps, steps + 1, dtype=np.int32)
    return bits.ravel().view(np.float32)


def assert_within_bounds(name, x, exact=None):
    result = compiled(name)(x)
    exact = reference.exact(name, x) if exact is None else exact
    for bound in BOUNDS[name]:
        error = reference.errors(bound, x, result, exact)
        assert error.max() <= bound.ulps, x[error.argmax()]


@functools.cache
def nearest_to_quarter_turns():
    """For each exponent, floats very near a multiple of pi/2, by continued fractions."""
    with mpmath.workprec(300):
        quarters = Fraction(int(2**257 / mpmath.pi), 2**256)
    found = []
    for exponent in range(-23, 105):
        for largest in (2**24 - 1, 2**23, 2**22):
            ratio = (quarters * Fraction(2) ** exponent).limit_denominator(largest)
            found.append(math.ldexp(ratio.denominator, exponent))
    return np.float32([*found, *np.negative(found)])


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_zeros_and_poles_at_every_exponent(name):
    x = nearest_to_quarter_turns()
    with mpmath.workprec(300):
        exact = np.float64([getattr(mpmath, name)(value) for value in x.tolist()])
    assert abs(exact).min() < 1e-8
    assert_within_bounds(name, x, exact)
    # Each multiple of pi/2 up to where the reduction changes, and a little beyond.
    assert_within_bounds(name, np.float32(np.arange(0.7 * trigonometry.HUGE) * (np.pi / 2)))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_lane_leaves_its_neighbours_alone(name, assert_same_bits):
    x = np.linspace(-9, 9, 70, dtype=np.float32)
    mixed = x.copy()
    mixed[::7] = 1e30
    plain = mixed == x
    assert_same_bits(compiled(name)(mixed)[plain], compiled(name)(x)[plain])


@pytest.mark.parametrize(
    ("name", "peaks", "top"),
    [
        ("sin", np.pi * np.arange(0.5, 99), 1),
        ("cos", [1e-4, *np.pi * np.arange(1, 99)], 1),
        ("erf", np.linspace(3.5, 4.5, 99), 1),
        ("erfc", np.linspace(-3.5, -4.5, 99), 2),
    ],
)
def test_a_bounded_function_reaches_its_bound_and_never_passes_it(name, peaks, top):
    assert abs(compiled(name)(around(peaks))).max() == top


def test_the_tail_of_erfc_is_subnormal_and_then_zero():
    x = np.linspace(9, 10.3, 100_001, dtype=np.float32)
    assert_within_bounds("erfc", x)
    result = compiled("erfc")(x)
    assert (result[x < 10.05] > 0).all()
    assert not result[x > 10.06].any()


def test_lgamma_at_its_zeros_and_poles_and_between_its_pieces():
    zeros = [1, 2, -2.4570247, -2.7476826, -3.1435809, -3.9552943, -4.0393618]
    edges = [0.25, 0.5, 0.75, 1.5, 3, 4, 6, gamma.STIRLING_FROM, 4.085003e36, -0.25, -0.5]
    poles = -np.arange(1, gamma.LONGEST_PRODUCT + 9)
    assert_within_bounds("lgamma", around([*zeros, *edges, *poles]))


def test_digamma_at_its_zero():
    assert_within_bounds("digamma", around([1.4616321]))


def test_the_second_and_third_derivatives_of_lgamma():
    torch = pytest.importorskip("torch")

    @simt.function
    def log_gamma(x: np.float32) -> np.float32:
        return math.lgamma(x)

    points = np.float32([*np.geomspace(1e-6, 1e9, 300), *np.arange(-40.3, 0, 0.25)])
    x = torch.tensor(points, requires_grad=True)
    slopes = [log_gamma(x)]
    for _ in range(3):
        slopes += torch.autograd.grad(slopes[-1].sum(), x, create_graph=True)
    for order in (1, 2):
        exact = scipy.special.polygamma(order, np.float64(points))
        np.testing.assert_allclose(slopes[1 + order].detach(), exact, rtol=2e-5)
