"""A simt function's gradients on CUDA tensors."""

import numpy as np
import pytest
import torch

import longtail as lt

X = np.linspace(-2, 9, 12, dtype=np.float32).reshape(4, 3)


@lt.simt.function
def shrunk(x: np.float32, scale: np.float32, limit: np.float32, flip: np.bool_):
    while x > limit:
        x = x / 2
    return -scale * x if flip else scale * x * x


def run(x, scale):
    return shrunk(x, scale, 1.5, np.False_)


def with_gradients(function, *args):
    out = function(*args)
    return out, *torch.autograd.grad(out.sum(), args)


@pytest.mark.parametrize("tool", ["eager", "compiled"])
def test_gradients_are_those_of_plain_torch(gpu, tool):
    if tool == "compiled" and not gpu.is_real:
        pytest.skip("the compiler would trace the stand-in")
    x, scale = gpu.put(X, grad=True), gpu.put([0.5, -1, 2], torch.bfloat16, grad=True)

    divisors = gpu.put(2 ** np.ceil(np.log2(np.maximum(X / 1.5, 1))))

    def plain(x, scale):
        x = x / divisors
        return scale.float() * x * x

    function = torch.compile(run, fullgraph=True) if tool == "compiled" else run
    found, expected = (with_gradients(f, x, scale) for f in (function, plain))
    assert found[2].dtype == torch.bfloat16
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(gpu.get(ours), gpu.get(theirs), rtol=1e-5)
