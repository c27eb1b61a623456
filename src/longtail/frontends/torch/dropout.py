"""Dropout that keeps a key in place of a mask.

On the CPU torch draws its mask one value at a time, which can take longer than a whole layer.
"""

from typing import Any

import torch
from numpy import uint16, uint64
from torch import Tensor

from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime.arrays import as_input, empty, to_tensor
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, reinterpret, stack_array
from longtail.runtime.profiling import record
from longtail.runtime.tiling import plan

_LEVELS = 1 << 16  # Each value gets 16 random bits.
_WORDS = 256
_RUN = 4 * _WORDS


@kernel
def _drop(
    start: int, stop: int, worker: int,
    x: Pointer, key: uint64, threshold: int, factors: Pointer, out: Pointer,
) -> None:  # fmt: skip
    words = stack_array(uint64, _WORDS)
    draws, least, dropped, kept = (
        reinterpret(words, uint16),
        uint16(threshold),
        factors[0],
        factors[1],
    )
    for first in range(start, stop, _RUN):
        state = key + uint64(first) * GOLDEN
        for i in range(_WORDS):
            words[i] = fmix64(state + uint64(i) * GOLDEN)
        source, target = x + first, out + first
        for i in range(min(_RUN, stop - first)):
            target[i] = source[i] * (kept if draws[i] >= least else dropped)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, key: int, threshold: int) -> Tensor:
        ctx.mask = key, threshold
        values = as_input(x, "x")
        out, factors = empty(values.shape, values.dtype), empty((2,), values.dtype)
        factors[:] = 0, _LEVELS / (_LEVELS - threshold)
        with record("dropout", 2 * out.nbytes):
            tiles = plan(out.size, item_ns=0.5, item_bytes=8, align=_RUN)
            _drop.run(tiles, values, uint64(key), threshold, factors, out)
        return to_tensor(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Dropout.apply(gradient, *ctx.mask), None, None


def dropout(x: Tensor, share: float) -> Tensor:
    """Zero `share` of the values and scale up the rest. `torch.manual_seed` fixes which."""
    threshold = round(share * _LEVELS)
    is_ours = x.device.type == "cpu" and x.dtype in (torch.float32, torch.float64)
    # The compiler fuses torch's dropout, and on an accelerator it is fast as it is.
    if torch.compiler.is_compiling() or not is_ours or not 0 < threshold < _LEVELS:
        return torch.nn.functional.dropout(x, share)
    return _Dropout.apply(x, int(torch.randint(2**63 - 1, (), device="cpu")), threshold)
