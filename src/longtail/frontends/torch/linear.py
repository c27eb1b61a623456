"""A linear map of many rows on the CPU's own product.

It writes to huge pages, and unlike BLAS gives the same bits for any number of threads.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from longtail.frontends.torch.tensors import PLAIN_TYPES, to_tensor
from longtail.frontends.torch.tools import is_backward_intercepted, is_intercepted
from longtail.runtime.backend import Dense
from longtail.runtime.dispatch import host

_OURS_FROM_ROWS = 1 << 10  # Fewer do not repay packing the weight.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`."""
    if is_intercepted() or torch._C._is_any_autocast_enabled() or not _is_ours(x, weight, bias):
        return functional.linear(x, weight, bias)
    return _Linear.apply(x, weight, bias)


def _is_ours(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Shapes that do not fit are torch's to refuse."""
    if x.ndim != 2 or len(x) < _OURS_FROM_ROWS or weight.shape[1:] != x.shape[1:]:
        return False
    tensors = (x, weight) if bias is None else (x, weight, bias)
    return (bias is None or bias.shape == weight.shape[:1]) and all(
        type(t) in PLAIN_TYPES
        and (t.is_cpu and t.layout is torch.strided and t.dtype == torch.float32 and t.numel())
        for t in tensors
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        of_x, of_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if of_weight else None, weight if of_x else None)
        on = host()
        added = None if bias is None else on.read(bias, "bias")
        with on.record("linear", x.nbytes):
            dense = Dense(on.read(weight, "weight").T, None, added)
            return to_tensor(on.product(on.read(x, "x"), dense, None))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), on, of_bias = ctx.saved_tensors, host(), ctx.needs_input_grad[2]
        found: list[Tensor | None] = [None, None, None]
        if is_backward_intercepted(gradient):
            found[0] = None if weight is None else gradient @ weight
            found[1] = None if x is None else gradient.T @ x
            return *found[:2], gradient.sum(0) if of_bias else None
        with on.record("linear backward", gradient.nbytes):
            rows = on.read(gradient, "the gradient")
            if weight is not None:
                found[0] = to_tensor(on.product(rows, Dense(on.read(weight, "weight")), None))
            if x is not None or of_bias:
                inputs = None if x is None else on.read(x, "x")
                sums, products, _ = on.outer(inputs, None, None, rows, None)
                found[1] = None if x is None else to_tensor(products).T.contiguous()
                found[2] = to_tensor(sums) if of_bias else None
        return tuple(found)
