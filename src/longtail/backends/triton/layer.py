"""The layer in one kernel for each bucket, where its rows fit on chip."""

import torch
import triton
from torch import Tensor

from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.layer_kernels import fused_layer
from longtail.backends.triton.reduce import Source, buckets
from longtail.backends.triton.schedule import SHORT
from longtail.runtime.backend import Aggregation, Dense

FUSED_WIDTH = 128  # Wider rows do not fit on chip beside their weights.
_LEAST_PANEL = 16  # What the matrix units take.


def fuses(on: Accelerator, a: Aggregation, dense: Dense) -> bool:
    widths = [len(weight) for weight in dense[:2] if weight is not None]
    return a.x.dtype != torch.float64 and all(0 < width <= FUSED_WIDTH for width in widths)


def _precision(on: Accelerator, dtype: torch.dtype) -> str:
    if dtype == torch.float32 and on.allows_tf32():
        return "hf32" if on.is_ascend else "tf32"
    # 16-bit layers use tensor cores without rounding their float32 sums first.
    return "ieee" if on.is_ascend or dtype == torch.float32 else "tf32x3"


def _panel(width: int) -> int:
    return max(_LEAST_PANEL, triton.next_power_of_2(width))


def fuse(on: Accelerator, a: Aggregation, dense: Dense, out: Tensor) -> None:
    segments, width, outputs = a.segments, a.x.shape[1], out.shape[1]
    root_width = 0 if dense.self_weight is None else len(dense.self_weight)
    parameters = [None if values is None else values.contiguous() for values in dense[:3]]
    tile = 16 if on.is_ascend else 32
    root_panel = _panel(root_width if on.is_ascend else min(root_width, 32))
    precision = _precision(on, a.x.dtype)
    # Two blocks share a multiprocessor where they can. Tensor cores need more registers, and so
    # do rows that cannot be read as vectors, with an address for each value.
    is_lean = precision == "ieee" and not any(n % 4 for n in (width, root_width, outputs))
    registers = 128 if is_lean else 255
    for source, runs in buckets(on, segments, Source(a.x, segments.columns, a.weights), a.reduce):
        size = len(runs.rows)
        on.launch(
            fused_layer, on.blocks(size, tile, EDGE_NS * (runs.mean_count + 2), on_cube=True),
            *source[:3], runs.starts, runs.counts, runs.rows, size,
            segments.indptr, a.roots, segments.root_rows,
            *parameters, out,
            REDUCE=a.reduce, RELU=dense.relu, PRECISION=precision,
            WIDTH=width, PANEL=_panel(width), ROOT_WIDTH=root_width, ROOT_PANEL=root_panel,
            OUTPUTS=outputs, OUT_PANEL=min(_panel(outputs), 64),
            TILE=tile, ROWS=1 if on.is_ascend else tile,
            UNROLL=1 if on.is_ascend or runs.mean_count <= SHORT else 2,
            warps=8, registers=registers,
        )  # fmt: skip
