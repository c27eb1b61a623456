"""Optimizer steps on a device, which read and write each touched row once."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.triton import update_kernels as kernels
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.lanes import bits_of, shape_for
from longtail.embedding import rules
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Rates


def update_rows(
    on: Accelerator, rule: str, rates: Rates, weight: Tensor, rows: Tensor | None, gradient: Any,
    state: Sequence[Tensor],
) -> None:  # fmt: skip
    # On the device, 1 - beta would be taken from a rounded beta.
    floats = [*rates[:-1], 1 - rates.beta1, 1 - rates.beta2]
    numbers = bits_of(floats, accumulator(on.dtype(weight)))
    key = ((rates.rounding_key or 0) ^ 2**31) - 2**31  # Triton would give a larger one 64 bits.
    (size, dim), shape = gradient.shape, shape_for(on, weight.shape[1], 512)
    on.launch(
        kernels.update_rows, on.blocks(size, shape.rows, EDGE_NS * (3 + 2 * len(state))),
        weight, gradient, rows, *[*state, None, None][:2], size, len(weight) - 1, *numbers, key,
        RULE=rule, DECAYS=bool(rates.decay) and rule != rules.ADAMW,
        STOCHASTIC=rates.rounding_key is not None and weight.element_size() == 2,
        WIDTH=dim, ROWS=shape.rows, PANEL=shape.panel,
    )  # fmt: skip
