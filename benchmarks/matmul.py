"""The matrix products that a peer can be given: torch's own, oneDNN's and NumPy's.

Which is fastest depends on the processor and the shapes. On Zen 5, MKL has half the others' rate.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.harness import race

TORCH, ONEDNN, NUMPY = "MKL" if torch.backends.mkl.is_available() else "torch", "oneDNN", "OpenBLAS"
LIBRARIES = (TORCH, ONEDNN, NUMPY) if torch.backends.mkldnn.is_available() else (TORCH, NUMPY)
# Work that takes seconds chooses its library on this many rows, which no cache holds.
TRIAL_ROWS = 2**16
_BLOCK_ROWS = 2048


def product(
    library: str, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False
) -> Tensor:
    """`x @ weight.T + bias`, where no gradient is needed."""
    if library == ONEDNN:
        activation = "relu" if relu else "none"
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "")
    if library == NUMPY:
        out = torch.from_numpy(x.numpy(force=True) @ weight.numpy(force=True).T)
        out = out if bias is None else out.add_(bias)
    else:
        out = functional.linear(x, weight, bias)
    return out.relu_() if relu else out


def _weight_gradient(library: str, gradient: Tensor, x: Tensor) -> Tensor:
    if library != ONEDNN:
        return product(library, gradient.T, x.T)
    # oneDNN's first operand is copied if it is transposed. In blocks the copy stays in the cache.
    blocks = zip(gradient.split(_BLOCK_ROWS), x.split(_BLOCK_ROWS), strict=True)
    return sum(product(library, rows.T, inputs.T) for rows, inputs in blocks)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, library, x, weight, bias):
        ctx.library = library
        ctx.save_for_backward(x, weight)
        return product(library, x, weight, bias)

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        _, of_x, of_weight, of_bias = ctx.needs_input_grad
        return (
            None,
            product(ctx.library, gradient, weight.T) if of_x else None,
            _weight_gradient(ctx.library, gradient, x) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _forward(library: str, layer: torch.nn.Module, x: Tensor) -> Tensor:
    linear = _Linear.apply if torch.is_grad_enabled() else product
    return linear(library, x, layer.weight, layer.bias)


def using(library: str, model: torch.nn.Module) -> torch.nn.Module:
    """Make a new model's linear layers multiply with `library`, forward and backward."""
    # By name, because PyG's Linear is no subclass of torch's.
    layers = [layer for layer in model.modules() if type(layer).__name__ == "Linear"]
    assert layers, f"{type(model).__name__} has no linear layer"
    if library != TORCH:
        for layer in layers:
            layer.forward = partial(_forward, library, layer)
    return model


def fastest(trial: Callable[[str], object]) -> str:
    """The library with which `trial(library)` takes the least time."""
    times = race({library: partial(trial, library) for library in LIBRARIES}, rounds=3)
    return min(times, key=times.__getitem__)


def named(peer: str, library: str) -> str:
    return f"{peer} ({library})"
