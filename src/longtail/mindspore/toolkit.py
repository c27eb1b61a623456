"""The layers' toolkit for MindSpore: the part that dense features and plain weights need."""

from typing import Any

import numpy as np
from mindspore import Tensor, ops

from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.operators import Lookup, look_up
from longtail.frontends.mindspore import program
from longtail.frontends.mindspore.compiling import run
from longtail.graph.structure import EdgeList, Graph, adjacency_of_edges
from longtail.runtime.arrays import kind_of
from longtail.runtime.dispatch import host

TRANSPOSED = True

_EACH_ROW = Lookup(READY_SLOTS, None)
_DENSE, _RELU = ops.Dense(), ops.ReLU()


def as_features(x: Any, name: str) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a dense MindSpore tensor, not {kind_of(x)}")
    if x.ndim != 2:
        raise ValueError(f"{name} must have the shape (nodes, width), not {x.shape}")
    return x


def is_dense(x: Tensor) -> bool:
    return True


def as_graph(edges: Any, sources: int, destinations: int, edge_weight: Any) -> tuple[Graph, Any]:
    if not isinstance(edges, Tensor | np.ndarray):
        raise TypeError(
            "edge_index must be a Graph, a Block, or a MindSpore tensor or NumPy array of the "
            f"shape (2, edges), not {kind_of(edges)}"
        )
    size = sources, destinations
    adjacency = None if program.is_placeholder(edges) else adjacency_of_edges(host(), edges, size)
    return EdgeList(edges, size, adjacency), edge_weight


def cast(x: Tensor, weight: Tensor, name: str) -> Tensor:
    if x.dtype != weight.dtype:
        raise TypeError(
            f"{name} is {x.dtype} but the layer's weights are {weight.dtype}; convert either"
        )
    return x


def may_cast(x: Tensor) -> bool:
    return False


def take_rows(x: Tensor, ids: Any) -> Tensor:
    return look_up(_EACH_ROW, x, ids, None, None)


def first_rows(x: Tensor, count: int) -> Tensor:
    return take_rows(x, np.arange(count))


def project(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return run(_DENSE, (x.shape[0], weight.shape[0]), x, weight, bias)


def relu(x: Tensor) -> Tensor:
    return run(_RELU, x.shape, x)
