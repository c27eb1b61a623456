"""The layers' toolkit for torch: dense tensors, and sparse rows that stay sparse."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from longtail.frontends.torch import tensors
from longtail.frontends.torch.conversions import graph_of_edges, graph_of_matrix
from longtail.frontends.torch.dropout import dropout
from longtail.frontends.torch.linear import linear
from longtail.frontends.torch.tensors import widened
from longtail.frontends.torch.tools import is_intercepted
from longtail.graph import Graph, aggregate
from longtail.graph.adjacency import Adjacency
from longtail.graph.order import EdgeOrder
from longtail.graph.sampling import arguments
from longtail.graph.sampling.kernels import choose_edges
from longtail.nn import linear as linears
from longtail.nn import steps
from longtail.runtime.arrays import INT64, kind_of
from longtail.runtime.backend import Backend, Buffer, Segments
from longtail.runtime.buffers import as_floats, filled
from longtail.runtime.dispatch import HOST, host, uncompiled

TRANSPOSED = True
draw_seed = tensors.draw_seed
add, maximum, minimum = torch.add, torch.maximum, torch.minimum
normalize, relu = functional.normalize, torch.relu
concatenate, stack, exp, leaky_relu = torch.cat, torch.stack, torch.exp, functional.leaky_relu
unwrap_linear, split_first_linear = linears.unwrap_linear, steps.split_first_linear


class SparseRows(NamedTuple):
    """A sparse matrix as a graph from its columns to its rows: a product is an aggregation."""

    pattern: Graph
    values: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_destinations, self.pattern.num_sources


Features = Tensor | SparseRows


def as_features(x: Any, name: str = "x") -> Features:
    if not isinstance(x, Tensor):
        if isinstance(x, SparseRows):
            return x
        if not isinstance(x, np.ndarray):
            raise TypeError(
                f"{name} must be a dense or sparse tensor or a NumPy array, not {kind_of(x)}"
            )
        with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only; we only read.
            x = torch.from_numpy(as_floats(host(), x, name))
    if x.layout is not torch.strided:
        return SparseRows(*graph_of_matrix(x, name))
    if x.ndim != 2:
        raise ValueError(f"{name} must have the shape (nodes, width), not {tuple(x.shape)}")
    return x


def is_dense(x: Features) -> bool:
    return isinstance(x, Tensor)


def as_graph(edges: Any, sources: int, destinations: int, edge_weight: Any) -> tuple[Graph, Any]:
    if not isinstance(edges, Tensor):
        raise TypeError(
            "edge_index must be a Graph, a Block, a (2, edges) tensor or a torch sparse matrix, "
            f"not {kind_of(edges)}; see Graph.from_edges and Graph.from_sparse"
        )
    if edges.layout is torch.strided:
        return graph_of_edges(edges, sources, destinations), edge_weight
    graph, values = graph_of_matrix(edges, "edge_index")
    # Weights of 1 give the same results, without being read.
    is_weighted = edge_weight is None and (values.requires_grad or bool((values != 1).any()))
    return graph, values if is_weighted else edge_weight


def is_matrix(edges: Any) -> bool:
    return isinstance(edges, Tensor) and edges.layout is not torch.strided


@uncompiled
def coalesce(matrix: Tensor) -> Tensor:
    return matrix.coalesce() if matrix.layout is torch.sparse_coo else matrix


def cast(x: Features, weight: Tensor, name: str) -> Features:
    return x  # As in torch's own layers, only autocast changes a type.


def may_cast(x: Features) -> bool:
    return isinstance(x, Tensor) and torch.is_autocast_enabled(x.device.type)


def project_twice(x: Features, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """One pass over `x` serves both weights."""
    products, others = project(x, torch.cat([first, second])).chunk(2, dim=1)
    return products.contiguous(), others


def project(x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`."""
    if isinstance(x, Tensor):
        return linear(x, weight, bias)
    out = aggregate(x.pattern, weight.t(), reduce="sum", edge_weights=x.values)
    return out if bias is None else out + bias


def project_wide(x: Features, weight: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        return project(x, widened(weight))
    if not may_cast(x):
        return linear(widened(x), widened(weight))
    with torch.autocast(x.device.type, enabled=False):
        return linear(widened(x), widened(weight))


def take_rows(x: Features, ids: np.ndarray | Tensor) -> Features:
    if isinstance(x, Tensor):
        index = ids if isinstance(ids, Tensor) else torch.tensor(ids)
        return x.index_select(0, index.to(x.device))
    return _take_sparse_rows(x, ids)


@uncompiled
def _take_sparse_rows(x: SparseRows, ids: np.ndarray | Tensor) -> SparseRows:
    on, segments, (_, inputs, _), _ = x.pattern._adjacency
    ids = arguments.ids(ids, "the block's sources", segments.num_rows)  # A caller may replace them.
    indptr, positions = _edges_of_rows(on, segments, ids)
    taken = Segments(indptr, segments.columns[positions], segments.num_sources)
    pattern = Graph._holding(Adjacency(on, taken, EdgeOrder(len(positions))))
    return SparseRows(pattern, x.values[positions if inputs is None else inputs[positions]])


def _edges_of_rows(on: Backend, segments: Segments, ids: np.ndarray) -> tuple[Buffer, Buffer]:
    """The row pointers of those rows alone, and where their edges lie among all."""
    if on.name == HOST:
        return choose_edges(segments, ids)
    rows, indptr = on.upload(ids), filled(on, (len(ids) + 1,), INT64, 0)
    starts = segments.indptr[rows]
    indptr[1:] = (segments.indptr[1:][rows] - starts).cumsum(0)
    places = on.arange(int(indptr[-1]), INT64)
    return indptr, places + (starts - indptr[:-1])[on.edge_rows(Segments(indptr, places, 0))]


def first_rows(x: Features, count: int) -> Features:
    return x[:count] if isinstance(x, Tensor) else take_rows(x, np.arange(count))


def drop_out(x: Features, share: float) -> Features:
    if isinstance(x, Tensor):
        return dropout(x, share)
    return SparseRows(x.pattern, dropout(x.values, share))


def needs_gradient(x: Any) -> bool:
    """To choose the faster order. `torch.jit.trace` wants one order with and without gradients."""
    is_recording = torch.is_grad_enabled() and not torch.jit.is_tracing()
    return is_recording and isinstance(x, Tensor) and x.requires_grad


def detach(x: Tensor) -> Tensor:
    return x.detach()


def as_indices(values: Any) -> Tensor:
    return (values if isinstance(values, Tensor) else torch.as_tensor(values)).long()


def as_values(values: Any, like: Tensor) -> Tensor:
    return values.to(like) if isinstance(values, Tensor) else like.new_tensor(values)


def arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def eye(count: int, like: Tensor) -> Tensor:
    return torch.eye(count, dtype=like.dtype, device=like.device)


def zeros(shape: tuple[int, int], like: Tensor) -> Tensor:
    return like.new_zeros(shape)


def halves(x: Tensor) -> tuple[Tensor, ...]:
    return x.chunk(2, dim=1)


def as_non_view(x: Tensor) -> Tensor:
    """A view of a tensor that nothing else holds, as a tensor of its own, on the same memory.

    Autograd restricts what may change a view in place, and such a change loses FSDP's hooks.
    """
    return x if is_intercepted() else torch.ops.aten._unsafe_view.default(x, x.shape)


def accumulate(x: Tensor, other: Tensor) -> Tensor:
    # vmap cannot add a batch to what is none, and a compiler finds the room by itself.
    return x + other.to(x.dtype) if is_intercepted() else x.add_(other)


def add_scaled(x: Tensor, other: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(x, other, scale) if is_intercepted() else x.addcmul_(other, scale)
