"""The layer on a device: fused where its rows fit on chip, and else around torch's product."""

import torch
import triton
from torch import Tensor
from torch.nn import functional

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.dense import add_root_and_bias, matmul
from longtail.backends.triton.layer_kernels import fused_layer
from longtail.backends.triton.memory import accumulator
from longtail.backends.triton.reduce import EDGE_NS, Source, buckets, reduce_segments, unrounded
from longtail.backends.triton.schedule import SHORT
from longtail.runtime.backend import Aggregation, Dense, Segments

FUSED_WIDTH = 128  # Wider rows do not fit on chip beside their weights.
_LEAST_PANEL = 16  # What the matrix units take.


def apply_layer(on: Accelerator, a: Aggregation, dense: Dense, out: Tensor) -> None:
    widths = [len(weight) for weight in dense[:2] if weight is not None]
    is_fused = a.x.dtype != torch.float64 and all(0 < width <= FUSED_WIDTH for width in widths)
    if is_fused and not dense.normalize:
        return _fuse(on, a, dense, out)
    dtype = accumulator(a.x.dtype)
    rows = out if out.dtype == dtype else on.allocate(out.shape, dtype)
    if is_fused:
        _fuse(on, a, dense._replace(relu=False), rows)
    else:
        _multiply_apart(on, a, dense, rows)
    if dense.normalize:
        functional.normalize(rows, out=rows)
    if dense.relu:
        rows.relu_()
    if rows is not out:
        out.copy_(rows)


def _multiply_apart(on: Accelerator, a: Aggregation, dense: Dense, rows: Tensor) -> None:
    if a.reduce not in ("max", "min") and scatters_first(on, a.segments, *dense.weight.shape):
        products = roots = matmul(a.x, dense.weight)
        if a.reduce == "gcn" and a.roots is not None and a.roots is not a.x:
            roots = matmul(a.roots, dense.weight)
        reduce_segments(on, a._replace(x=products, roots=roots), rows)
    else:
        torch.mm(unrounded(on, a), dense.weight.to(rows.dtype), out=rows)
    add_root_and_bias(rows, dense, a.roots, a.segments.root_rows)


def scatters_first(
    on: Accelerator, segments: Segments, inputs: int, outputs: int, uses: int = 1
) -> bool:
    """Whether edges should carry the layer's narrower outputs instead of its inputs."""
    return outputs < inputs and segments.num_sources <= 2 * segments.num_rows


def _precision(on: Accelerator, dtype: torch.dtype) -> str:
    if dtype == torch.float32 and on.allows_tf32():
        return "hf32" if on.is_ascend else "tf32"
    # 16-bit layers use tensor cores without rounding their float32 sums first.
    return "ieee" if on.is_ascend or dtype == torch.float32 else "tf32x3"


def _panel(width: int) -> int:
    return max(_LEAST_PANEL, triton.next_power_of_2(width))


def _fuse(on: Accelerator, a: Aggregation, dense: Dense, out: Tensor) -> None:
    if not out.numel():
        return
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
