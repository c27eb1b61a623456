"""The primitives on dense rows, which are torch's own operators."""

import numpy as np
import torch
from torch import Tensor

from longtail.backends.tensors.device import Device
from longtail.backends.tensors.memory import accumulator
from longtail.runtime.backend import NORMALIZE_EPS, Aggregation, Dense, Segments


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """In the accumulator's type. With `out`, autocast leaves it alone."""
    left, right = left.to(accumulator(left.dtype)), right.to(accumulator(right.dtype))
    return torch.mm(left, right, out=left.new_empty(left.shape[0], right.shape[1]))


def product(on: Device, x: Tensor, dense: Dense, roots: Tensor | None) -> Tensor:
    return add_root_and_bias(matmul(x, dense.weight), dense, roots, None)


def add_root_and_bias(
    rows: Tensor, dense: Dense, roots: Tensor | None, root_rows: Tensor | None
) -> Tensor:
    if dense.self_weight is not None and roots is not None:
        roots = roots if root_rows is None else roots[root_rows]
        rows.addmm_(roots.to(rows.dtype), dense.self_weight.to(rows.dtype))
    return rows if dense.bias is None else rows.add_(dense.bias)


def outer(
    on: Device, rows: Aggregation | Tensor | None, roots: Tensor | None,
    root_rows: Tensor | None, gradient: Tensor, gate: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    gradient = gradient if gate is None else relu_backward(on, gate, gradient)
    rows = on.unrounded(rows) if isinstance(rows, Aggregation) else rows
    roots = roots if roots is None or root_rows is None else roots[root_rows]
    weight, self_weight = (None if m is None else matmul(m.t(), gradient) for m in (rows, roots))
    return gradient.sum(0), weight, self_weight


def relu_backward(on: Device, out: Tensor, gradient: Tensor) -> Tensor:
    return gradient.masked_fill(out <= 0, 0)


def normalize_backward(on: Device, rows: Tensor, gradient: Tensor, relu: bool) -> Tensor:
    gradient = relu_backward(on, rows, gradient) if relu else gradient
    length = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    along = (rows * gradient).sum(1, keepdim=True) / length.square()
    along.masked_fill_(length < NORMALIZE_EPS, 0)
    return rows.mul_(-along).add_(gradient).div_(length.clamp(min=NORMALIZE_EPS))


def add_rows(
    on: Device, out: Tensor, index: Tensor | None, values: Tensor, scales: Tensor | None
) -> None:
    out[... if index is None else index] += values if scales is None else values * scales[:, None]


def divide_rows(on: Device, values: Tensor, divisors: Tensor | None) -> Tensor:
    return values.clone() if divisors is None else values / divisors[:, None]


def row_scales(on: Device, segments: Segments, extra: int, dtype: np.dtype) -> Tensor:
    return 1 / on.convert((segments.indptr.diff() + extra).clamp(min=1), dtype)
