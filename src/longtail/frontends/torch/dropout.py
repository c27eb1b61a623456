"""Dropout that keeps a key in place of a mask.

On the CPU torch draws its mask one value at a time, which can take longer than a whole layer.
"""

from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch import tensors
from longtail.frontends.torch.tools import is_eager_or_profiled
from longtail.runtime.dispatch import HOST, host

_LEVELS = 1 << 16  # Each value gets 16 random bits.


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, key: int, threshold: int) -> Tensor:
        ctx.mask, on, scale = (key, threshold), host(), _LEVELS / (_LEVELS - threshold)
        with on.record("dropout", 2 * x.nbytes):
            return tensors.to_tensor(on.drop_out(on.read(x, "x"), key, threshold, scale))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Dropout.apply(gradient, *ctx.mask), None, None


def dropout(x: Tensor, share: float) -> Tensor:
    """Zero `share` of the values and scale up the rest. `torch.manual_seed` fixes which."""
    threshold = round(share * _LEVELS)
    is_ours = tensors.device_of(x) == HOST and x.dtype in (torch.float32, torch.float64)
    # Tracers can follow torch's dropout, and on an accelerator it is fast as it is.
    if not is_eager_or_profiled() or not is_ours or not 0 < threshold < _LEVELS:
        return torch.nn.functional.dropout(x, share)
    return _Dropout.apply(x, int(tensors.draw_seed()), threshold)
