"""Graphs from PyG's `edge_index` and from sparse tensors, converted once while they are unchanged.

A tensor's version counter misses writes through `.numpy()` and `.data`, and inference tensors have
none. So each use reads the indices again for a checksum, which is little beside a layer's work.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from longtail.frontends.torch import tensors
from longtail.frontends.torch.tools import is_inside_compiled, is_intercepted
from longtail.graph import checks
from longtail.graph.adjacency import Adjacency
from longtail.graph.structure import EdgeList, Graph, adjacency_of_edges
from longtail.runtime import dispatch
from longtail.runtime.backend import Segments

_Converted = TypeVar("_Converted")

_MOST_VIEWS = 16  # Of one storage: batches may be slices of a long list of edges.
_FEW_EDGES = 8192  # The CPU converts these in about the time that it takes to recognise them.


def _checksum(tensor: Tensor) -> object:
    on = dispatch.backend_of({"edge_index": tensor})
    return on.checksum(checks.integers(on, on.read(tensor, "edge_index").reshape(-1), "edge_index"))


def while_unchanged(
    indices: list[Tensor], meaning: Any, convert: Callable[[], _Converted]
) -> _Converted:
    """The result is kept for as long as the memory of `indices[0]`."""
    known = tensors.storage_notes(indices[0]).setdefault("conversions", {})
    view = meaning, *[(t.storage_offset(), t.shape, t.stride(), t.dtype) for t in indices]
    checksums = [_checksum(tensor) for tensor in indices]
    old_checksums, converted = known.pop(view, (None, None))
    if old_checksums != checksums:
        converted = convert()
    known[view] = checksums, converted
    for oldest in list(known)[:-_MOST_VIEWS]:
        known.pop(oldest, None)
    return converted


def adjacency_of(edge_index: Tensor, size: tuple[int, int]) -> Adjacency:
    on, (pairs,) = tensors.to_buffers(("edge_index",), (edge_index,))
    if on.name == dispatch.HOST and pairs.size <= 2 * _FEW_EDGES:
        return adjacency_of_edges(on, pairs, size)

    def convert() -> Adjacency:
        adjacency = adjacency_of_edges(on, pairs, size)
        on.synchronize()
        return adjacency

    return while_unchanged([edge_index], size, convert)


def graph_of_edges(edge_index: Tensor, sources: int, destinations: int) -> Graph:
    if edge_index.ndim != 2 or edge_index.shape[0] != 2:
        raise ValueError(
            f"edge_index must have the shape (2, edges), not {tuple(edge_index.shape)}; "
            "transpose a list of pairs, or make an adjacency matrix sparse"
        )
    if type(edge_index).__name__ == "EdgeIndex":  # PyG's wrapper, which has no memory of its own.
        edge_index = edge_index.as_tensor()  # type: ignore[attr-defined]
    size = sources, destinations
    adjacency = None if is_intercepted() else adjacency_of(edge_index, size)
    return EdgeList(edge_index, size, adjacency)


def graph_of_matrix(matrix: Tensor, name: str) -> tuple[Graph, Tensor]:
    """The pattern of a sparse matrix, whose rows are destinations, and its values, as weights."""
    return _graph_of_matrix(matrix, name, is_inside_compiled())


@dispatch.uncompiled
def _graph_of_matrix(matrix: Tensor, name: str, is_compiled: bool) -> tuple[Graph, Tensor]:
    if matrix.layout == torch.sparse_coo:
        if matrix.requires_grad and not matrix.is_coalesced():
            raise ValueError(f"{name} requires a gradient but is not coalesced; call .coalesce()")
        indices = [matrix._indices()]
        values = matrix.values() if matrix.requires_grad else matrix._values()
    elif matrix.layout == torch.sparse_csr:
        indices, values = [matrix.col_indices(), matrix.crow_indices()], matrix.values()
    elif matrix.layout == torch.sparse_csc:
        indices, values = [matrix.row_indices(), matrix.ccol_indices()], matrix.values()
    else:
        raise TypeError(f"{name} has the layout {matrix.layout}; convert it with .to_sparse_csr()")
    if matrix.ndim != 2 or values.ndim != 1:
        raise ValueError(f"{name} must have two sparse dimensions and no others: {matrix.shape}")

    def convert() -> Graph:
        if matrix.layout == torch.sparse_csr:
            columns, indptr = indices
            return Graph.from_csr(indptr, columns, num_sources=matrix.shape[1])
        row, column, _ = entries(matrix.detach())
        return Graph.from_edges(column, row, num_nodes=(matrix.shape[1], matrix.shape[0]))

    graph = while_unchanged(indices, (matrix.layout, matrix.shape), convert)
    return graph, values.clone() if is_compiled else values  # Dynamo fails on a view of a matrix.


def is_sparse(matrix: Tensor) -> bool:
    return "sparse" in str(matrix.layout)


def entries(matrix: Tensor) -> tuple[Any, Any, Tensor]:
    """The rows, columns and values of a sparse matrix, in its own order."""
    if matrix.requires_grad:
        raise ValueError(
            "matrix requires a gradient, but a Graph is a constant; "
            "detach it, and pass its values to each call as edge_weights"
        )
    if matrix.layout == torch.sparse_coo:
        return matrix._indices()[0], matrix._indices()[1], matrix._values()
    if matrix.layout == torch.sparse_csr:
        return _expand(matrix.crow_indices(), matrix), matrix.col_indices(), matrix.values()
    if matrix.layout == torch.sparse_csc:
        return matrix.row_indices(), _expand(matrix.ccol_indices(), matrix), matrix.values()
    raise TypeError(
        f"matrix has the block layout {matrix.layout}; convert it with .to_sparse_coo()"
    )


def _expand(pointers: Tensor, matrix: Tensor) -> Tensor:
    # torch builds sparse tensors without checking them.
    on, values = dispatch.backend_of({"matrix": pointers}), matrix.values()
    indptr = checks.row_pointers(on, pointers, len(values))
    return tensors.to_tensor(on.edge_rows(Segments(indptr, values, 0)))
