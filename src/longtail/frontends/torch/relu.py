"""An in-place relu that is a step of its own in the backward pass.

Inside a layer's backward step, its output and the incoming gradient stay alive beside all that the
step allocates. After a separate step autograd frees both, which takes two matrices off the peak.
"""

from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch.tensors import to_tensor
from longtail.frontends.torch.tools import is_intercepted
from longtail.runtime.arrays import FLOAT32, empty


class _Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x.relu_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (out,) = ctx.saved_tensors
        if torch.is_grad_enabled() or is_intercepted():
            return torch.ops.aten.threshold_backward(gradient, out, 0)
        result = to_tensor(empty(tuple(out.shape), FLOAT32))  # On huge pages, unlike torch's own.
        return torch.ops.aten.threshold_backward.grad_input(gradient, out, 0, grad_input=result)


def relu_(x: Tensor) -> Tensor:
    is_ours = x.device.type == "cpu" and x.dtype == torch.float32
    if is_intercepted():  # Selective checkpointing may have kept `x`.
        return x.relu()
    return _Relu.apply(x) if is_ours else x.relu_()
