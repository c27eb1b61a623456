"""The layer on a device: in the back end's own kernels where it has them, else around torch's."""

import torch
from torch import Tensor
from torch.nn import functional

from longtail.backends.tensors.dense import add_root_and_bias, matmul
from longtail.backends.tensors.device import Device
from longtail.backends.tensors.memory import accumulator
from longtail.runtime.backend import Aggregation, Dense, Segments


def apply_layer(on: Device, a: Aggregation, dense: Dense, out: Tensor) -> None:
    if not out.numel():
        return
    is_fused = on.fuses(a, dense)
    if is_fused and not dense.normalize:
        return on.fuse(a, dense, out)
    dtype = accumulator(a.x.dtype)
    rows = out if out.dtype == dtype else on.allocate(out.shape, dtype)
    if is_fused:
        on.fuse(a, dense._replace(relu=False), rows)
    else:
        _multiply_apart(on, a, dense, rows)
    if dense.normalize:
        functional.normalize(rows, out=rows)
    if dense.relu:
        rows.relu_()
    if rows is not out:
        out.copy_(rows)


def _multiply_apart(on: Device, a: Aggregation, dense: Dense, rows: Tensor) -> None:
    if multiplies_first(on, a, dense):
        products = roots = matmul(a.x, dense.weight)
        if a.reduce == "gcn" and a.roots is not None and a.roots is not a.x:
            roots = matmul(a.roots, dense.weight)
        on.reduce(a._replace(x=products, roots=roots), rows)
    elif dense.bias is None:
        torch.mm(on.unrounded(a), dense.weight.to(rows.dtype), out=rows)
    else:  # cuBLAS adds it on the way out, which saves a pass over the rows.
        bias, weight = dense.bias.to(rows.dtype), dense.weight.to(rows.dtype)
        torch.addmm(bias, on.unrounded(a), weight, out=rows)
        dense = dense._replace(bias=None)
    add_root_and_bias(rows, dense, a.roots, a.segments.root_rows)


def multiplies_first(on: Device, a: Aggregation, dense: Dense) -> bool:
    return a.reduce not in ("max", "min") and scatters_first(on, a.segments, *dense.weight.shape)


def scatters_first(
    on: Device, segments: Segments, inputs: int, outputs: int, uses: int = 1
) -> bool:
    """Whether edges should carry the layer's narrower outputs instead of its inputs."""
    return outputs < inputs and segments.num_sources <= 2 * segments.num_rows
