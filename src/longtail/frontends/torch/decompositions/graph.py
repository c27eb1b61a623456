"""`aggregate` and `sage`, around any way to gather along the edges."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from longtail.frontends.torch.decompositions import segments
from longtail.frontends.torch.tensors import widened
from longtail.graph.operators import Inputs, Options
from longtail.graph.symmetric import SYMMETRIC, Loops


class Arrays(NamedTuple):
    """A graph as a registered operator takes it: `adjacency.ARRAYS`, and three counts."""

    indptr: Tensor
    indices: Tensor
    root_rows: Tensor | None
    input_edges: Tensor | None
    stored_edges: Tensor | None
    weights: Tensor | None
    sources: int
    rows: int
    edges: int  # In the input.

    def as_stored(self) -> "Arrays":
        """The bare graph, whose `edge_weights` are in the order of `indices`."""
        sizes = self.sources, self.rows, self.indices.shape[0]
        return Arrays(self.indptr, self.indices, None, None, None, None, *sizes)


# (graph, x, edge_weights, "sum", "max" or "min") -> [rows, width]
Gather = Callable[[Arrays, Tensor, Tensor | None, str], Tensor]


def layer(graph: Arrays, inputs: Sequence[Any], options: Options, gather: Gather) -> Tensor:
    wide = [None if values is None else widened(values) for values in inputs]
    x, roots, edge_weights, weight, self_weight, bias = Inputs(*wide)
    if roots is None:
        roots = x if graph.root_rows is None else x.index_select(0, graph.root_rows.long())
    reduce = options.reduce if options.reduce in ("max", "min") else "sum"
    edge_weights = None if edge_weights is None else edge_weights.to(x.dtype)
    if options.reduce in SYMMETRIC:
        out = _symmetric(graph, x, edge_weights, SYMMETRIC[options.reduce], gather)
    else:
        out = gather(graph, x, edge_weights, reduce)
    degrees = (graph.indptr[1:] - graph.indptr[:-1])[:, None]
    if options.reduce == "mean":
        out = out / degrees.clamp(min=1).to(x.dtype)
    elif options.reduce == "gcn":
        out = (out + roots) / (degrees + 1).to(x.dtype)
    if weight is not None:
        with torch.autocast(x.device.type, enabled=False):  # The inputs were cast already.
            out = out @ (weight.T if options.transposed else weight)
            if self_weight is not None:
                out = out + roots @ (self_weight.T if options.transposed else self_weight)
    out = out if bias is None else out + bias
    out = functional.normalize(out) if options.normalize else out
    return (out.relu() if options.relu else out).to(inputs[0].dtype)


def _symmetric(
    graph: Arrays, x: Tensor, edge_weights: Tensor | None, loops: Loops | None, gather: Gather
) -> Tensor:
    """`graph.symmetric`, with the new loops apart from the edges."""
    size, weights = graph.indices.shape[0], stored_weights(graph, edge_weights, x)
    weights = x.new_ones(size) if weights is None else weights
    rows = segments.segment_of_each(graph.indptr, size)
    loop_weights = x.new_full((x.shape[0],), 0.0 if loops is None else loops.weight)
    if loops is not None and loops.replaces:
        is_loop, places = graph.indices == rows, torch.arange(1, size + 1, device=x.device)
        last = rows.new_zeros(x.shape[0]).scatter_reduce(0, rows, places * is_loop, "amax")
        candidates = torch.cat([weights.new_full((1,), loops.weight), weights])
        loop_weights = candidates.index_select(0, last)
        weights = torch.where(is_loop, 0, weights)
    degrees = loop_weights.scatter_add(0, rows, weights)
    scales = torch.where(degrees == 0, 0, torch.where(degrees == 0, 1, degrees).rsqrt())[:, None]
    scaled = x * scales
    sums = gather(graph.as_stored(), scaled, weights, "sum")
    return (sums + loop_weights[:, None] * scaled) * scales


def stored_weights(graph: Arrays, edge_weights: Tensor | None, like: Tensor) -> Tensor | None:
    """`Adjacency.stored_weights`."""
    if edge_weights is None:
        return None if graph.weights is None else graph.weights.to(like.dtype)
    if graph.input_edges is not None:
        edge_weights = edge_weights.index_select(0, graph.input_edges.long())
    if graph.stored_edges is None:
        return edge_weights
    merged = edge_weights.new_zeros(graph.indices.shape[0])
    return merged.scatter_add(0, graph.stored_edges.long(), edge_weights)


def gather_messages(graph: Arrays, x: Tensor, edge_weights: Tensor | None, reduce: str) -> Tensor:
    """With a row for each edge: ONNX has no other way."""
    messages = x.index_select(0, graph.indices.long())
    if (weights := stored_weights(graph, edge_weights, x)) is not None:
        messages = messages * weights[:, None]
    rows = segments.segment_of_each(graph.indptr, graph.indices.shape[0])
    return segments.reduce_rows(messages, rows, graph.rows, reduce)


def sort_edges(edge_index: Tensor, sources: int, destinations: int) -> list[Tensor]:
    src, dst = edge_index.long().unbind()
    # Narrowing could bring a bad source into range. -1 - sources is bad counted from either end.
    src = torch.where((src < 0) | (src >= sources), -1 - sources, src)
    degrees = segments.bincount(segments.failing_where(dst, dst < 0), destinations)
    order = dst.sort().indices
    indptr = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)])
    return [indptr, src.index_select(0, order), order]
