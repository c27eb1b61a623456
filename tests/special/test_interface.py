import numpy as np
import pytest
import scipy.special
import torch

import longtail as lt

FUNCTIONS = [lt.special.j0, lt.special.j1, lt.special.log10]
# Each function's first and second derivative.
DERIVATIVES = {
    lt.special.j0: lambda x, n: scipy.special.jvp(0, x, n),
    lt.special.j1: lambda x, n: scipy.special.jvp(1, x, n),
    lt.special.log10: lambda x, n: (1 / x, -1 / x**2)[n - 1] / np.log(10),
}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_layouts_threads_and_out(function, set_threads):
    x = np.random.default_rng(0).uniform(0, 20, (1001, 301)).astype(np.float32)
    set_threads(1)
    expected = function(x)
    set_threads(3)
    for variant in (np.asfortranarray(x), x.astype(">f4"), x.repeat(2, 1)[:, ::2]):
        np.testing.assert_array_equal(function(variant), expected, strict=True)
    assert torch.equal(function(torch.from_numpy(x).T), torch.from_numpy(expected).T)
    for wrap in (np.asarray, torch.from_numpy):
        out = wrap(np.full_like(x, np.nan))
        assert function(wrap(x), out=out) is out
        np.testing.assert_array_equal(out, expected)
    assert function(x[0, 0]) == expected[0, 0]
    assert function(torch.tensor(x[0, 0])).shape == ()
    assert function(x[:0]).shape == (0, 301)


@pytest.mark.parametrize("x", [np.ones(2), 2.5, [1, 2], torch.ones(2).double(), torch.arange(2)])
def test_other_types_are_refused_with_advice(x):
    with pytest.raises(TypeError, match=r"not (float|int)64; .*float.*scipy\.special\.j0"):
        lt.special.j0(x)


def test_a_bad_out_is_refused():
    x = np.ones(4, np.float32)
    with pytest.raises(ValueError, match="out overlaps x"):
        lt.special.j0(x[::-1], out=x)
    with pytest.raises(TypeError, match="out must be float32"):
        lt.special.j0(x, out=np.ones(4, np.float16))
    with pytest.raises(ValueError, match="requires a gradient"):
        lt.special.j0(torch.ones(4, requires_grad=True), out=torch.ones(4))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_first_and_second_derivatives(function):
    points = [0.3, 1, 2.4, 7.9, 8.1, 50] + [-3, 0, 1e-30] * (function is not lt.special.log10)
    x = torch.tensor(points, requires_grad=True)
    y = function(x)
    for n in (1, 2):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        exact = DERIVATIVES[function](x.detach().double().numpy(), n)
        np.testing.assert_allclose(y.detach(), exact, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_short_gradients_are_rounded_once(dtype):
    x = torch.linspace(-20, 20, 101).to(dtype).requires_grad_()
    (3 * lt.special.j0(x)).sum().backward()
    assert torch.equal(x.grad, (-3 * lt.special.j1(x.detach().float())).to(dtype))


def test_transforms_and_compilation():
    x = torch.linspace(-9, 9, 7)
    slope = -lt.special.j1(x)
    assert torch.equal(torch.vmap(torch.func.grad(lt.special.j0))(x), slope)
    assert torch.equal(torch.func.jvp(lt.special.j0, (x,), (torch.ones(7),))[1], slope)
    compiled = torch.compile(lt.special.j0, backend="aot_eager", fullgraph=True)
    compiled(x.requires_grad_()).sum().backward()
    assert torch.equal(x.grad, slope)
