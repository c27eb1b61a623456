"""The layers' toolkit for loaded models: NumPy arrays, and SciPy matrices that stay sparse."""

from typing import Any, NoReturn

import numpy as np

from longtail.graph.structure import EdgeList, Graph, adjacency_of_edges
from longtail.layers.toolkit import Affine, Submodule
from longtail.runtime.arrays import as_input, view
from longtail.runtime.backend import Dense
from longtail.runtime.dispatch import host

TRANSPOSED = False
maximum, minimum = np.maximum, np.minimum
concatenate, stack, exp = np.concatenate, np.stack, np.exp


def as_features(x: Any, name: str) -> Any:
    x = x.tocsr() if hasattr(x, "tocsr") else view(x, name)
    if x.ndim != 2:
        raise ValueError(f"{name} must have the shape (nodes, width), not {x.shape}")
    return x


def is_dense(x: Any) -> bool:
    return isinstance(x, np.ndarray)


def as_graph(edges: Any, sources: int, destinations: int, edge_weight: Any) -> tuple[Graph, Any]:
    if is_matrix(edges):
        return Graph.from_sparse(edges, rows="destinations"), edge_weight
    pairs, size = view(edges, "edge_index"), (sources, destinations)
    if pairs.ndim != 2 or len(pairs) != 2:
        raise ValueError(
            "edge_index must be a Graph, a Block, a SciPy sparse matrix or an array of the "
            f"shape (2, edges), not {type(edges).__name__} of the shape {pairs.shape}"
        )
    return EdgeList(pairs, size, adjacency_of_edges(host(), pairs, size)), edge_weight


def is_matrix(edges: Any) -> bool:
    return hasattr(edges, "tocoo")


def coalesce(matrix: Any) -> Any:
    if not getattr(matrix, "has_canonical_format", True):
        (matrix := matrix.tocoo(copy=True)).sum_duplicates()
    return matrix


def unwrap_linear(layer: Affine, width: int) -> Affine:
    return layer


def split_first_linear(layer: Any, width: int) -> tuple[Affine, Submodule] | None:
    """`layer` is a `steps.Steps`."""
    if not layer.steps or not isinstance(first := layer.steps[0], Affine):
        return None
    return first, layer._replace(steps=layer.steps[1:], inputs=None)


def cast(x: Any, weight: np.ndarray, name: str) -> Any:
    if x.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {x.dtype}")
    x = x.astype(weight.dtype, copy=False)
    return as_input(x, name) if is_dense(x) else x


def may_cast(x: Any) -> bool:
    return True


def take_rows(x: Any, ids: Any) -> Any:
    return x[np.asarray(ids)]


def first_rows(x: Any, count: int) -> Any:
    return x[:count]


def project(x: Any, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    if is_dense(x):
        return host().product(as_input(x, "x"), Dense(weight, None, bias), None)
    # SciPy does not check a matrix's indices before it follows them.
    Graph.from_csr(x.indptr, x.indices, num_sources=x.shape[1])
    out: np.ndarray = x @ weight
    return out if bias is None else add(out, bias)


def project_twice(x: Any, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return project(x, first), project(x, second)


def project_wide(x: Any, weight: np.ndarray) -> np.ndarray:
    return project(x, np.ascontiguousarray(weight.T))


def add(x: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.add(x, other, out=x)


def normalize(x: np.ndarray) -> np.ndarray:
    return np.divide(x, np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12), out=x)


def relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0, out=x)


accumulate = add


def add_scaled(x: np.ndarray, other: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return add(x, other if scale == 1 else other * x.dtype.type(scale))


def leaky_relu(x: np.ndarray, slope: Any) -> np.ndarray:
    return np.where(x > 0, x, x * slope)


def needs_gradient(x: Any) -> bool:
    return False


def detach(x: np.ndarray) -> np.ndarray:
    return x


def draw_seed(*unused: Any) -> NoReturn:
    raise ValueError("a loaded model does not train, so it has no dropout")


drop_out = draw_seed


def as_indices(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


def as_values(values: Any, like: np.ndarray) -> np.ndarray:
    return np.asarray(values, like.dtype)


def arange(count: int, like: np.ndarray) -> np.ndarray:
    return np.arange(count, dtype=like.dtype)


def eye(count: int, like: np.ndarray) -> np.ndarray:
    return np.eye(count, dtype=like.dtype)


def zeros(shape: tuple[int, int], like: np.ndarray) -> np.ndarray:
    return np.zeros(shape, like.dtype)


def halves(x: np.ndarray) -> list[np.ndarray]:
    return np.hsplit(x, 2)
