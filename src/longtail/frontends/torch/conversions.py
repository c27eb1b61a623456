"""Graphs from PyG's `edge_index` and from sparse tensors, converted once while they are unchanged.

A tensor's version counter misses writes through `.numpy()` and `.data`, and inference tensors have
none. So each use reads the indices again for a checksum, which is little beside a layer's work.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import uint64
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from longtail.graph import checks
from longtail.graph.structure import Graph
from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime import devices
from longtail.runtime.arrays import as_input
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

_MOST_VIEWS = 16  # Of one storage: batches may be slices of a long list of edges.
_by_storage = WeakIdKeyDictionary()


@kernel
def _add_up(start: int, stop: int, worker: int, words: Pointer, tile: int, sums: Pointer) -> None:
    total = uint64(0)
    for i in range(start, stop):
        total += fmix64(words[i] + uint64(i) * GOLDEN)
    sums[start // tile] = total


def _checksum(tensor: Tensor) -> Any:
    if devices.off_host(tensor):
        from longtail.backends.triton.hashing import checksum

        return checksum(devices.holding({"edge_index": tensor}), tensor)
    data = as_input(tensor, "edge_index").reshape(-1).view(np.uint8)
    head = min(-data.ctypes.data % 8, data.size)
    end = data.size - (data.size - head) % 8
    words = data[head:end].view(np.uint64)
    tiles = plan(words.size, item_ns=0.5, item_bytes=8)
    sums = np.empty(tiles.tiles, np.uint64)
    _add_up.run(tiles, words, tiles.tile, sums)
    return sums.tobytes(), data[:head].tobytes() + data[end:].tobytes()


def _remembered(indices: list[Tensor], meaning: Any, convert: Callable[[], Graph]) -> Graph:
    """The graph is kept for as long as the memory of `indices[0]`."""
    known = _by_storage.setdefault(indices[0].untyped_storage(), {})
    view = meaning, *[(t.storage_offset(), t.shape, t.stride(), t.dtype) for t in indices]
    checksums = [_checksum(tensor) for tensor in indices]
    old_checksums, graph = known.pop(view, (None, None))
    if old_checksums != checksums:
        graph = convert()
    known[view] = checksums, graph
    for oldest in list(known)[:-_MOST_VIEWS]:
        known.pop(oldest, None)
    return graph


def _convert_edges(edge_index: Tensor, sources: int, destinations: int) -> Graph:
    def convert() -> Graph:
        src, dst = edge_index
        node_ids: Callable[..., Any] = checks.node_ids
        if devices.off_host(edge_index):
            from longtail.backends.triton.build import node_ids
        node_ids(src, "edge_index[0]", sources, "the number of rows of x")
        node_ids(dst, "edge_index[1]", destinations, "the number of rows of x, or size")
        return Graph.from_edges(src, dst, num_nodes=(sources, destinations))

    return _remembered([edge_index], (sources, destinations), convert)


class _Keeper(np.ndarray):
    graph: Graph


@torch.library.custom_op("longtail::graph_of_edges", mutates_args=())
def _graph_of_edges(edge_index: Tensor, sources: int, destinations: int) -> Tensor:
    graph = _convert_edges(edge_index, sources, destinations)
    handle = graph._handle.copy().view(_Keeper)  # Compiled code may reuse an output's memory.
    handle.graph = graph
    return torch.from_numpy(handle)


_graph_of_edges.register_fake(lambda *arguments: torch.empty(1, dtype=torch.int64, device="cpu"))


class _TracedGraph(Graph):
    """As much of a Graph as the operators read while torch.compile traces them."""

    def __init__(self, handle: Tensor, size: tuple[int, int]) -> None:
        self._handle, self._size = handle.numpy(), size


def graph_of_edges(edge_index: Tensor, sources: int, destinations: int) -> Graph:
    if edge_index.ndim != 2 or edge_index.shape[0] != 2:
        raise ValueError(
            f"edge_index must have the shape (2, edges), not {tuple(edge_index.shape)}; "
            "transpose a list of pairs, or make an adjacency matrix sparse"
        )
    if type(edge_index).__name__ == "EdgeIndex":  # PyG's wrapper, which has no memory of its own.
        edge_index = edge_index.as_tensor()  # type: ignore[attr-defined]
    if torch.compiler.is_compiling():
        handle = _graph_of_edges(edge_index, sources, destinations)
        return _TracedGraph(handle, (sources, destinations))
    return _convert_edges(edge_index, sources, destinations)


def graph_of_matrix(matrix: Tensor, name: str) -> tuple[Graph, Tensor]:
    """The pattern of a sparse matrix, whose rows are destinations, and its values, as weights."""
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
        parts = Graph.from_sparse(matrix.detach(), rows="destinations")._held
        return Graph._of(dataclasses.replace(parts, weights=None))

    return _remembered(indices, (matrix.layout, matrix.shape), convert), values
