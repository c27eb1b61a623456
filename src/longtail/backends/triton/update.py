"""Optimizer steps on a device, which read and write each touched row once."""

import torch
from torch import Tensor

from longtail.backends.triton import table_kernels as kernels
from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.pool_backward import merge_rows
from longtail.backends.triton.reduce import EDGE_NS
from longtail.embedding import rules
from longtail.embedding.rules import Rates
from longtail.runtime import devices


def update_parameter(
    rule: str, rates: Rates, parameter: Tensor, gradient: Tensor, state: list[Tensor]
) -> None:
    """`gradient` has the parameter's shape, and is dense or lists whole rows."""
    on = devices.holding({"a parameter": parameter, "its gradient": gradient})
    values = tensors.as_floats(on, parameter, "a parameter")
    weight = values.view(len(values) if values.ndim else 1, -1)
    rows, slopes = _touched_rows(on, gradient, weight)
    # In a tensor, since Triton would round numbers to float32. So would 1 - beta be, on the device.
    numbers = [*map(float, rates), 1 - float(rates.beta1), 1 - float(rates.beta2)]
    uploaded = torch.tensor(numbers, dtype=tensors.accumulator(weight.dtype), device=on.device)
    (size, dim), shape = slopes.shape, shape_for(on, weight.shape[1], 512)
    with on.record("update rows", slopes.nbytes * (3 + 2 * len(state))):
        on.launch(
            kernels.update_rows, on.blocks(size, shape.rows, EDGE_NS * (3 + 2 * len(state))),
            weight, slopes, rows, *[*state, None, None][:2], uploaded, size,
            RULE=rule, DECAYS=bool(rates.decay) and rule != rules.ADAMW,
            WIDTH=dim, ROWS=shape.rows, PANEL=shape.panel,
        )  # fmt: skip
    if not parameter.is_contiguous():  # Then `values` is a copy.
        parameter.copy_(values)


def _touched_rows(
    on: Accelerator, gradient: Tensor, weight: Tensor
) -> tuple[Tensor | None, Tensor]:
    """The distinct rows, or None for all, and their gradients."""
    if not gradient.is_sparse:
        return None, tensors.as_input(gradient.to(weight.dtype), "a gradient").view(weight.shape)
    if gradient._nnz() == 0:
        return None, weight[:0]
    rows = gradient._indices()[0].contiguous()
    values = gradient._values().to(weight.dtype).contiguous().view(len(rows), weight.shape[1])
    # torch neither checks a sparse tensor's rows and its mark, nor always keeps the mark.
    verdicts = [rows.min(), rows.max(), (rows[1:] <= rows[:-1]).sum()]
    lowest, highest, out_of_order = torch.stack(verdicts).tolist()
    if lowest < 0 or highest >= len(weight):
        raise ValueError(
            f"a sparse gradient names the row {lowest if lowest < 0 else highest}, "
            f"but its parameter has {len(weight)} rows"
        )
    return merge_rows(on, rows, values) if out_of_order else (rows, values)
