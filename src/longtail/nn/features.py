"""Node features in the graph layers: a dense tensor, or sparse rows that stay sparse."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from longtail.frontends.torch.conversions import graph_of_matrix
from longtail.frontends.torch.dropout import dropout
from longtail.graph import Graph, aggregate
from longtail.graph.order import EdgeOrder
from longtail.graph.parts import Parts
from longtail.graph.sampling import arguments
from longtail.graph.sampling.kernels import choose_edges
from longtail.runtime.arrays import as_floats
from longtail.segments.structure import Segments


class SparseRows(NamedTuple):
    """A sparse matrix as a graph from its columns to its rows: a product is an aggregation."""

    pattern: Graph
    values: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_destinations, self.pattern.num_sources


Features = Tensor | SparseRows


def as_features(x: Any, name: str = "x") -> Features:
    if isinstance(x, SparseRows):
        return x
    if not isinstance(x, Tensor):
        if not isinstance(x, np.ndarray):
            raise TypeError(
                f"{name} must be a dense or sparse tensor or a NumPy array, not {type(x).__name__}"
            )
        with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only; we only read.
            x = torch.from_numpy(as_floats(x, name))
    if x.layout != torch.strided:
        return SparseRows(*graph_of_matrix(x, name))
    if x.ndim != 2:
        raise ValueError(f"{name} must have the shape (nodes, width), not {tuple(x.shape)}")
    return x


def project(x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`."""
    if isinstance(x, Tensor):
        return functional.linear(x, weight, bias)
    out = aggregate(x.pattern, weight.t(), reduce="sum", edge_weights=x.values)
    return out if bias is None else out + bias


def take_rows(x: Features, ids: np.ndarray | Tensor) -> Features:
    if isinstance(x, Tensor):
        index = ids if isinstance(ids, Tensor) else torch.tensor(ids)
        return x.index_select(0, index.to(x.device))
    segments, given = x.pattern._parts.segments, x.pattern._parts.order.given
    ids = arguments.ids(ids, "the block's sources", segments.num_rows)  # A caller may replace them.
    indptr, positions = choose_edges(segments, ids)
    taken = Segments(indptr, segments.columns[positions], segments.num_sources)
    pattern = Graph._of(Parts(taken, EdgeOrder(positions.size)))
    return SparseRows(pattern, x.values[positions if given is None else given[positions]])


def first_rows(x: Features, count: int) -> Features:
    return x[:count] if isinstance(x, Tensor) else take_rows(x, np.arange(count))


def drop_out(x: Features, share: float) -> Features:
    if isinstance(x, Tensor):
        return dropout(x, share)
    return SparseRows(x.pattern, dropout(x.values, share))
