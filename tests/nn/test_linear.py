"""The product that layers use for many rows on the CPU."""

import itertools

import pytest
import torch
from torch.nn import functional

import longtail as lt
from longtail.frontends.torch.linear import linear


def inputs_for(needed=(True, True, True)):
    shapes = (1500, 19), (7, 19), (7,)
    return [torch.randn(shape).requires_grad_(n) for shape, n in zip(shapes, needed, strict=True)]


@pytest.mark.parametrize("needed", list(itertools.product([True, False], repeat=3))[:-1])
def test_it_matches_torch_whatever_needs_a_gradient(needed):
    inputs, gradient = inputs_for(needed), torch.randn(7, 1500).T
    wanted = list(itertools.compress(inputs, needed))
    with lt.profile() as profile:
        ours, theirs = (
            [out, *torch.autograd.grad(out, wanted, gradient)]
            for out in (linear(*inputs), functional.linear(*inputs))
        )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    assert all(values.is_contiguous() for values in ours)  # `parameters_to_vector` needs it.
    assert "linear backward" in str(profile)


def test_it_has_second_derivatives_and_batched_gradients():
    inputs, results = inputs_for(), []
    for function in (linear, functional.linear):
        out = function(*inputs).sin().mean(0)
        first = torch.autograd.grad(out.sum(), inputs, create_graph=True)
        second = torch.autograd.grad(
            sum(g.square().sum() for g in first), inputs, retain_graph=True
        )
        results.append(
            [*second, *torch.autograd.grad(out, inputs, torch.eye(7), is_grads_batched=True)]
        )
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_shapes_that_do_not_fit_are_refused():
    x, weight, bias = inputs_for()
    for arguments in ((x, weight.T, bias), (x, weight, bias[:3]), (x, weight.double(), None)):
        with pytest.raises(RuntimeError):
            linear(*arguments)
