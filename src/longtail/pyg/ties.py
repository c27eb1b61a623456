"""Max and min with the gradient of torch's `scatter_reduce`, which PyG has for a list of edges.

The edges that tie for a result share its gradient equally. The zero that the output began as takes
a share too, when the result is 0.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.frontends.torch.tensors import to_tensor, widened
from longtail.frontends.torch.tools import (
    is_backward_intercepted,
    is_intercepted,
    take_saved_objects,
)
from longtail.graph import Graph, aggregate
from longtail.runtime import arrays
from longtail.runtime.backend import Segments
from longtail.runtime.dispatch import host
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import Plan, plan
from longtail.segments.gradients import transpose


def aggregate_sharing_ties(graph: Graph, x: Tensor, reduce: str) -> Tensor:
    if is_intercepted() or not x.is_cpu:
        raise ValueError(f"PyG's gradient of {reduce} has a fused form only on the CPU, eagerly")
    return _SharingTies.apply(x, graph, reduce)


class _SharingTies(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: Graph, reduce: str) -> Tensor:
        out = aggregate(graph, x, reduce=reduce)
        ctx.save_for_backward(x, out)
        ctx.saved_objects = graph._adjacency.segments
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, out), segments = ctx.saved_tensors, take_saved_objects(ctx)
        share = _share_by_torch if is_backward_intercepted(gradient) else _share
        found = share(segments, *map(widened, (x, out, gradient)))
        return found.to(x.dtype), None, None


def _share_by_torch(segments: Segments, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
    """For higher derivatives. As in PyG, it takes memory for edges × features."""
    ends = segments.columns, host().edge_rows(segments)
    sources, rows = (torch.tensor(ids, dtype=torch.int64) for ids in ends)
    is_tied = (x[sources] == out[rows]).to(x.dtype)
    counts = (out == 0).to(x.dtype).index_add(0, rows, is_tied)
    return torch.zeros_like(x).index_add(0, sources, is_tied * (gradient / counts)[rows])


def _share(segments: Segments, *tensors: Tensor) -> Tensor:
    on = host()
    x, out, gradient = (on.read(values, "x") for values in tensors)
    if len(x) != segments.num_sources or out.shape != gradient.shape or (
        out.shape != (segments.num_rows, width := x.shape[1])
    ):  # fmt: skip
        raise ValueError("x has changed its shape since the forward pass")
    with on.record("aggregate backward", 3 * segments.num_edges * width * x.itemsize):
        shares, found = arrays.empty(out.shape, x.dtype), arrays.empty(x.shape, x.dtype)
        edges = segments.indptr, segments.columns
        _divide.run(_tiles(segments, width), *edges, x, out, gradient, width, shares)
        back, _ = transpose(on, segments)
        _collect.run(_tiles(back, width), back.indptr, back.columns, x, out, shares, width, found)
    return to_tensor(found)


def _tiles(segments: Segments, width: int) -> Plan:
    degree = 1 + segments.num_edges / max(1, segments.num_rows)
    return plan(segments.num_rows, item_ns=degree * (5 + width / 4), align=64, queued=True)


@kernel
def _divide(
    start: int, stop: int, worker: int, indptr: Pointer, sources: Pointer, x: Pointer,
    out: Pointer, gradient: Pointer, width: int, shares: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        at = row * width
        for i in range(width):
            shares[at + i] = out[at + i] == 0
        for edge in range(indptr[row], indptr[row + 1]):
            source = sources[edge] * width
            for i in range(width):
                shares[at + i] += np.float32(x[source + i] == out[at + i])
        for i in range(width):
            shares[at + i] = gradient[at + i] / shares[at + i]


@kernel
def _collect(
    start: int, stop: int, worker: int, indptr: Pointer, rows: Pointer, x: Pointer, out: Pointer,
    shares: Pointer, width: int, found: Pointer,
) -> None:  # fmt: skip
    for source in range(start, stop):
        at = source * width
        for i in range(width):
            found[at + i] = 0
        for edge in range(indptr[source], indptr[source + 1]):
            row = rows[edge] * width
            for i in range(width):
                found[at + i] += np.float32(x[at + i] == out[row + i]) * shares[row + i]
