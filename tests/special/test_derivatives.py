"""Derivatives of high order, by every route that torch has."""

import functools
import itertools

import mpmath
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jvp, vmap

import longtail as lt

BESSEL = {0: lt.special.j0, 1: lt.special.j1}
TINY = [1e-30, -1e-10, 1e-4, 2e-4, 1e-3, -1e-2, 0.1]
X = torch.tensor([0, 1e-45, *TINY, 0.5, 1, -2.4, 3.999, 4, -4.001, 6, 8.1, 50, 1e4, -1e15, 3e38])


@functools.cache
def exact(order, n):
    with mpmath.workdps(60):
        return np.array([float(mpmath.besselj(order, x, derivative=n)) for x in X.tolist()])


def check(result, order, n):
    # At a tiny x half of the derivatives are tiny too, and must keep their digits.
    size = np.abs(X.double().numpy())
    scale = np.where(size <= 0.2, np.abs(exact(order, n)), np.maximum(size, 1) ** -0.5)
    np.testing.assert_array_less(
        np.abs(result.detach().numpy() - exact(order, n)), 1e-6 * scale + 1e-44
    )


def backward(function):
    return grad(lambda x: function(x).sum())


def forward(function):
    return lambda x: jvp(function, (x,), (torch.ones_like(x),))[1]


@pytest.mark.parametrize("order", BESSEL)
def test_eight_backward_passes(order):
    x = X.clone().requires_grad_()
    y = BESSEL[order](x)
    for n in range(1, 9):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=n < 8)
        check(y, order, n)


@pytest.mark.parametrize("order", BESSEL)
def test_transforms_nest_in_any_order(order):
    routes = [*itertools.product((backward, forward), repeat=3), (forward,) * 5, (backward,) * 5]
    for route in routes:
        derivative = functools.reduce(lambda f, transform: transform(f), route, BESSEL[order])
        check(derivative(X), order, len(route))
    check(vmap(forward(forward(BESSEL[order])))(X), order, 2)
    check(forward(forward(vmap(BESSEL[order])))(X), order, 2)


def test_forward_mode_nests_for_log10():
    x = torch.tensor([1e-3, 1.5, 1e4])
    torch.testing.assert_close(forward(forward(lt.special.log10))(x), -1 / (np.log(10) * x * x))


def test_dual_tensors_mix_with_backward():
    x = X.clone().requires_grad_()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        y = lt.special.j1(dual)
        (slope,) = torch.autograd.grad(y.sum(), dual, retain_graph=True)
        check(forward_ad.unpack_dual(slope).tangent, 1, 2)
        check(torch.autograd.grad(forward_ad.unpack_dual(y).tangent.sum(), x)[0], 1, 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_first_derivative_has_the_same_bits_by_every_route(dtype):
    x = torch.cat([X, torch.linspace(-9, 9, 999)]).to(dtype).requires_grad_()
    (plain,) = torch.autograd.grad(lt.special.j1(x).sum(), x)
    (tracked,) = torch.autograd.grad(lt.special.j1(x).sum(), x, create_graph=True)
    for slope in (tracked, backward(lt.special.j1)(x), forward(lt.special.j1)(x)):
        assert torch.equal(slope, plain)


def test_derivatives_at_infinity_and_nan():
    x = torch.tensor([np.inf, -np.inf, np.nan])
    for transform in (backward, forward):
        result = transform(transform(transform(lt.special.j1)))(x)
        np.testing.assert_array_equal(result, [0, 0, np.nan])
