"""The Graph: checked once, then immutable."""

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from longtail.graph import checks, limits
from longtail.graph.adjacency import ARRAYS, Adjacency
from longtail.graph.order import EdgeOrder
from longtail.runtime import dispatch
from longtail.runtime.arrays import INT64, index_type, writable_alias
from longtail.runtime.backend import Backend, Buffer, Segments
from longtail.runtime.buffers import filled
from longtail.runtime.saving import PathLike
from longtail.segments.factoring import pattern_of
from longtail.segments.gradients import mark_constant

if TYPE_CHECKING:
    from longtail.hashing import Hasher

_ROWS = "the number of rows of x"


class Graph:
    """A directed graph, possibly bipartite. Row v lists the sources of the edges into v."""

    __slots__ = ("__weakref__", "_adjacency", "_arrays", "_hasher", "_is_factored", "_sizes")
    _adjacency: Adjacency
    _hasher: "Hasher | None"
    _is_factored: bool
    # All that a framework's compiler sees of a graph: `ARRAYS`, and the numbers of sources,
    # destinations and input edges.
    _arrays: list[Any]
    _sizes: tuple[int, int, int]

    def __init__(self) -> None:
        raise TypeError("build a Graph with from_edges, from_csr, from_sparse or load")

    @classmethod
    def _holding(cls, adjacency: Adjacency, hasher: "Hasher | None" = None) -> "Graph":
        """Take ownership of arrays that are known to be valid."""
        graph, segments = object.__new__(cls), adjacency.segments
        graph._adjacency, graph._hasher = adjacency, hasher
        graph._is_factored = pattern_of(segments) is not None
        graph._sizes = segments.num_sources, segments.num_rows, adjacency.order.num_inputs
        if adjacency.weights is not None:
            mark_constant(segments, adjacency.weights)
        graph._arrays = list(map(_frozen, map(adjacency.arrays().get, ARRAYS)))
        if tensors := dispatch.loaded_front_end("tensors"):
            graph._arrays = tensors.mark_validated(graph._arrays, graph._sizes, segments.derived)
        adjacency.on.synchronize()
        return graph

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device != dispatch.HOST:
            return Graph.to, (self.to(dispatch.HOST), self.device)
        state = self._adjacency.arrays(), self._sizes[::2], self._hasher
        return Graph._restore, (*state, True) if self._is_factored else state

    @classmethod
    def _restore(
        cls, arrays: dict[str, Any], counts: tuple[int, int], hasher: Any, is_factored: bool = False
    ) -> "Graph":
        adjacency = Adjacency.of_arrays(dispatch.host(), arrays, *counts)
        return cls._holding(adjacency.factored() if is_factored else adjacency, hasher)

    @classmethod
    def _of(cls, parts: Any, hasher: Any = None) -> "Graph":
        """What release 1's pickles call."""
        old = parts.segments
        segments = Segments(old.indptr, old.columns, old.num_sources, old.own_rows)
        adjacency = Adjacency(dispatch.host(), segments, parts.order, parts.weights)
        return cls._holding(adjacency, hasher)

    @property
    def _on_host(self) -> Adjacency:
        """For whatever runs on the CPU only."""
        if self.device != dispatch.HOST:
            raise ValueError(
                f"the graph is on {self.device}, and this runs on the CPU only; "
                "give it graph.to('cpu')"
            )
        return self._adjacency

    @classmethod
    @dispatch.uncompiled
    def from_edges(
        cls, src: Any, dst: Any, *, num_nodes: int | tuple[int, int] | None = None,
        weights: Any = None, undirected: bool = False, coalesce: bool = False,
    ) -> "Graph":  # fmt: skip
        """The graph with an edge from `src[i]` to `dst[i]`.

        `num_nodes` is a pair (sources, destinations) for a bipartite graph, and by default one more
        than the largest id. `undirected` adds each edge's reverse, except a self loop's.
        `coalesce` merges equal edges into the first, and adds up their weights.
        """
        on = dispatch.backend_of({"src": src, "dst": dst, "weights": weights})
        counts = checks.node_counts(num_nodes)
        limits.check_build(on, _size(src), bool(undirected))
        limits.check_rows(on, counts[1] or 0)
        src, num_sources = checks.node_ids(on, src, "src", counts[0], "num_nodes")
        dst, num_rows = checks.node_ids(on, dst, "dst", counts[1], "num_nodes")
        size = (max(num_sources, num_rows),) * 2 if num_nodes is None else (num_sources, num_rows)
        checks.edge_lists(len(src), len(dst), size, undirected)
        limits.check_rows(on, size[1])  # Without `num_nodes`, only the ids could tell.
        weights = checks.constant_weights(on, weights, len(src))
        adjacency = Adjacency.of_edges(on, src, dst, size, weights, bool(undirected), coalesce)
        return cls._holding(adjacency)

    @classmethod
    @dispatch.uncompiled
    def from_csr(
        cls, indptr: Any, indices: Any, *, num_sources: int | None = None, weights: Any = None
    ) -> "Graph":
        """The graph in which `indices[indptr[v]:indptr[v + 1]]` are the sources of node v.

        `num_sources` is by default the number of rows. The arrays are copied.
        """
        on = dispatch.backend_of({"indptr": indptr, "indices": indices, "weights": weights})
        limits.check_rows(on, _size(indptr) - 1)
        size = len(checks.integers(on, indices, "indices"))
        indptr = _copy(on, checks.row_pointers(on, indptr, size), INT64)
        count = len(indptr) - 1 if num_sources is None else num_sources
        count = checks.source_count(count, "num_sources")
        columns = checks.node_ids(on, indices, "indices", count, "num_sources")[0]
        if (weights := checks.constant_weights(on, weights, size)) is not None:
            weights = _copy(on, weights, on.dtype(weights))
        segments = Segments(indptr, _copy(on, columns, index_type(count)), count)
        return cls._holding(Adjacency(on, segments, EdgeOrder(size), weights))

    @classmethod
    @dispatch.uncompiled
    def from_sparse(cls, matrix: Any, *, rows: Literal["sources", "destinations"]) -> "Graph":
        """The graph with an edge for each stored entry of a SciPy or torch sparse matrix.

        `rows` says which end of an edge its row is. The entries are the weights.
        """
        if rows not in ("sources", "destinations"):
            raise ValueError(f"rows must be 'sources' or 'destinations', not {rows!r}")
        row, column, values = _entries(matrix)
        on = dispatch.backend_of({"matrix": values})
        limits.check_build(on, len(row))
        are_ones = (checks.edge_values(on, values, "weights", len(row)) == 1).all()
        weights = None if are_ones else values  # The same results, without reading them.
        height, width = matrix.shape
        if rows == "sources":
            return cls.from_edges(row, column, num_nodes=(height, width), weights=weights)
        return cls.from_edges(column, row, num_nodes=(width, height), weights=weights)

    @classmethod
    def load(cls, path: PathLike) -> "Graph":
        """Map a saved graph read-only, after checking it. Its pages load as they are used."""
        from longtail.graph import storage

        return cls._holding(*storage.load(path))

    def save(self, path: PathLike, *, hasher: "Hasher | None" = None) -> None:
        """Write the graph as safetensors, with the hasher that numbered its nodes, if any."""
        from longtail.graph import storage

        storage.save(path, self.to("cpu")._adjacency, self._hasher if hasher is None else hasher)

    @dispatch.uncompiled
    def to(self, device: Any) -> "Graph":
        """The graph on `device`, such as "cuda", "npu:1" or "cpu": itself if it is there."""
        if (on := dispatch.backend_named(device)) is self._adjacency.on:
            return self
        if self._is_factored:
            raise ValueError(
                "a factored graph runs on the CPU only; move the graph that it was made from "
                f"to {on.name}"
            )
        limits.check_rows(on, self.num_destinations)
        return Graph._holding(self._adjacency.to(on), self._hasher)

    @dispatch.uncompiled
    def reverse(self) -> "Graph":
        """The graph with every edge turned round. Edge weights keep their order."""
        return Graph._holding(self._adjacency.reverse(), self._hasher)

    @dispatch.uncompiled
    def factored(self) -> "Graph":
        """The same graph on the CPU, which adds up only once the rows that many nodes share.

        Sums are taken in another order, so their last bits differ. It is itself if it is factored.
        """
        if self._is_factored:
            return self
        adjacency = self._on_host.factored()
        dispatch.host().factor(adjacency.segments)
        return Graph._holding(adjacency, self._hasher)

    @property
    def device(self) -> str:
        """Where the graph lies, as torch names it: "cpu", or one like "cuda:0"."""
        return self._adjacency.on.name

    @property
    def num_sources(self) -> int:
        return self._sizes[0]

    @property
    def num_destinations(self) -> int:
        return self._sizes[1]

    @property
    def num_nodes(self) -> int:
        if self.num_sources != self.num_destinations:
            raise ValueError(f"{self!r} is bipartite; use num_sources or num_destinations")
        return self.num_sources

    @property
    def num_edges(self) -> int:
        """The stored edges: with added reverses, and without merged duplicates."""
        return self._adjacency.segments.num_edges

    @property
    def indptr(self) -> Any:
        return _lend(self._adjacency.segments.indptr)

    @property
    def indices(self) -> Any:
        return _lend(self._adjacency.segments.columns)

    @property
    def weights(self) -> Any:
        """The weights that the graph was built with, in the order of `indices`."""
        return None if self._adjacency.weights is None else _lend(self._adjacency.weights)

    @property
    def hasher(self) -> "Hasher | None":
        """The hasher that was saved with a loaded graph."""
        return self._hasher

    def __repr__(self) -> str:
        sources, destinations, _ = self._sizes
        nodes = sources if sources == destinations else (sources, destinations)
        weighted = "" if self._adjacency.weights is None else ", weighted"
        place = "" if self.device == "cpu" else f", device={self.device!r}"
        factored = ", factored" if self._is_factored else ""
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges}{weighted}{factored}{place})"


class EdgeList(Graph):
    """The graph of a layer's `edge_index`, for one call. While a compiler traces, it is unbuilt."""

    __slots__ = ()

    def __init__(self, edge_index: Any, size: tuple[int, int], adjacency: Any) -> None:
        if adjacency is not None:
            size = adjacency.segments.num_sources, adjacency.segments.num_rows
        self._arrays, self._sizes, self._adjacency = [edge_index], (*size, 0), adjacency
        self._is_factored = False


def adjacency_of_edges(on: Backend, edge_index: Any, size: tuple[int, int]) -> Adjacency:
    """`edge_index` is a [2, edges] array, for features of (sources, destinations) rows."""
    if type(size[0]) is not int or type(size[1]) is not int or not 0 <= size[1] < 1 << 24:
        size = checks.source_count(size[0], "size"), checks.node_count(size[1], "size")
        limits.check_rows(on, size[1])
    limits.check_build(on, _size(edge_index) // 2)
    if (pairs := on.read(edge_index, "edge_index")).ndim != 2 or len(pairs) != 2:
        raise ValueError(f"edge_index must have the shape (2, edges), not {tuple(pairs.shape)}")
    ids, count = checks.integers(on, pairs.reshape(-1), "edge_index"), pairs.shape[1]
    lowest, highest, _ = on.range_and_order(ids) if count else (0, -1, 0)
    if lowest < 0 or highest >= min(size):  # Only then can one of the rows be wrong.
        checks.node_ids(on, pairs[0], "edge_index[0]", size[0], _ROWS)
        checks.node_ids(on, pairs[1], "edge_index[1]", size[1], f"{_ROWS}, or size")
    return Adjacency.of_edges(on, ids[:count], ids[count:], size)


def _size(values: Any) -> int:
    """Without reading them, which may copy. What has no shape is on the host, and has no limit."""
    return math.prod(getattr(values, "shape", ()))


def _copy(on: Backend, values: Buffer, dtype: np.dtype) -> Buffer:
    return filled(on, (len(values),), dtype, values)


def _frozen(values: Buffer | None) -> Buffer | None:
    """Make an array read-only, and give an alias that a tensor can be made of."""
    if not isinstance(values, np.ndarray):
        return values
    alias, values.flags.writeable = writable_alias(values), False
    return alias


def _lend(values: Buffer) -> Any:
    """A read-only view of an array. Tensors cannot be read-only, so one is copied."""
    return values.view() if isinstance(values, np.ndarray) else values.clone()


def _entries(matrix: Any) -> tuple[Any, Any, Any]:
    """The rows, columns and values of a sparse matrix, in its own order."""
    front = dispatch.front_end("conversions", matrix)
    if not (front.is_sparse(matrix) if front else hasattr(matrix, "tocoo")):
        raise TypeError(
            f"matrix must be a SciPy or torch sparse matrix, not a dense {type(matrix).__name__}; "
            "for lists of edges use Graph.from_edges"
        )
    if matrix.ndim != 2:
        raise ValueError(f"matrix must have two dimensions, not the shape {tuple(matrix.shape)}")
    if front:
        return front.entries(matrix)
    entries = matrix.tocoo()
    return entries.row, entries.col, entries.data
