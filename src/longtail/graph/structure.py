"""The Graph: checked once, then immutable."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from longtail.backends.cpu.build import group_edges, index_type, merge_duplicates
from longtail.graph import checks
from longtail.graph.order import EdgeOrder
from longtail.graph.parts import Parts
from longtail.runtime import devices
from longtail.runtime.arrays import is_tensor
from longtail.runtime.profiling import record
from longtail.runtime.saving import PathLike
from longtail.segments.structure import Segments

if TYPE_CHECKING:
    from longtail.hashing import Hasher


class Graph:
    """A directed graph, possibly bipartite. Row v lists the sources of the edges into v."""

    __slots__ = ("__weakref__", "_handle", "_hasher", "_held", "_size")
    _held: Any  # `Parts`, or `DeviceParts`.
    _handle: np.ndarray
    _size: tuple[int, int]
    _hasher: "Hasher | None"

    def __init__(self) -> None:
        raise TypeError("build a Graph with from_edges, from_csr, from_sparse or load")

    @classmethod
    def _of(cls, parts: Any, hasher: "Hasher | None" = None) -> "Graph":
        """Take ownership of parts that are known to be valid."""
        graph = object.__new__(cls)
        graph._held, graph._handle, graph._hasher = parts, parts.handle(), hasher
        graph._size = parts.segments.num_sources, parts.segments.num_rows
        if isinstance(parts, Parts):
            for values in parts.arrays().values():
                values.flags.writeable = False
        else:
            parts.on.synchronize()  # So that any stream may use it.
        return graph

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device != "cpu":
            return Graph.to, (self.to("cpu"), self.device)
        return Graph._of, (self._held, self._hasher)

    @property
    def _parts(self) -> Parts:
        """For whatever runs on the CPU only."""
        if not isinstance(self._held, Parts):
            raise ValueError(
                f"the graph is on {self.device}, and this runs on the CPU only; "
                "give it graph.to('cpu')"
            )
        return self._held

    @classmethod
    def from_edges(
        cls,
        src: Any,
        dst: Any,
        *,
        num_nodes: int | tuple[int, int] | None = None,
        weights: Any = None,
        undirected: bool = False,
        coalesce: bool = False,
    ) -> "Graph":
        """The graph with an edge from `src[i]` to `dst[i]`.

        `num_nodes` is a pair (sources, destinations) for a bipartite graph, and by default one more
        than the largest id. `undirected` adds each edge's reverse, except a self loop's.
        `coalesce` merges equal edges into the first, and adds up their weights.
        """
        if devices.off_host(src, dst, weights):
            from longtail.backends.triton import build

            return cls._of(build.from_edges(src, dst, num_nodes, weights, undirected, coalesce))
        counts = checks.node_counts(num_nodes)
        src, num_sources = checks.node_ids(src, "src", counts[0], "num_nodes")
        dst, num_rows = checks.node_ids(dst, "dst", counts[1], "num_nodes")
        if num_nodes is None:
            num_sources = num_rows = max(num_sources, num_rows)
        checks.edge_lists(src.size, dst.size, (num_sources, num_rows), undirected)
        weights = checks.constant_weights(weights, src.size)
        with record("Graph.from_edges", 2 * (src.nbytes + dst.nbytes)):
            indptr, columns, given = group_edges(src, dst, num_sources, num_rows, bool(undirected))
            stored = None
            if coalesce:
                indptr, columns, stored = merge_duplicates(indptr, columns, num_sources)
            order = EdgeOrder(src.size, given, stored)
            weights = None if weights is None else order.to_stored(weights)
        return cls._of(Parts(Segments(indptr, columns, num_sources), order, weights))

    @classmethod
    def from_csr(
        cls, indptr: Any, indices: Any, *, num_sources: int | None = None, weights: Any = None
    ) -> "Graph":
        """The graph in which `indices[indptr[v]:indptr[v + 1]]` are the sources of node v.

        `num_sources` is by default the number of rows. The arrays are copied.
        """
        if devices.off_host(indptr, indices, weights):
            from longtail.backends.triton import build

            return cls._of(build.from_csr(indptr, indices, num_sources, weights))
        indices = checks.integers(indices, "indices")
        indptr = checks.row_pointers(indptr, indices.size).copy()
        count = indptr.size - 1 if num_sources is None else num_sources
        count = checks.node_count(count, "num_sources")
        columns = checks.node_ids(indices, "indices", count, "num_sources")[0]
        weights = checks.constant_weights(weights, columns.size)
        segments = Segments(indptr, columns.astype(index_type(count)), count)
        owned = None if weights is None else weights.copy()
        return cls._of(Parts(segments, EdgeOrder(columns.size), owned))

    @classmethod
    def from_sparse(cls, matrix: Any, *, rows: Literal["sources", "destinations"]) -> "Graph":
        """The graph with an edge for each stored entry of a SciPy or torch sparse matrix.

        `rows` says which end of an edge its row is. The entries are the weights.
        """
        if rows not in ("sources", "destinations"):
            raise ValueError(f"rows must be 'sources' or 'destinations', not {rows!r}")
        row, column, values = _entries(matrix)
        weights = values if devices.off_host(values) else checks.constant_weights(values, len(row))
        if weights is not None and (weights == 1).all():
            weights = None  # The same results, without reading them.
        height, width = matrix.shape
        if rows == "sources":
            return cls.from_edges(row, column, num_nodes=(height, width), weights=weights)
        return cls.from_edges(column, row, num_nodes=(width, height), weights=weights)

    @classmethod
    def load(cls, path: PathLike) -> "Graph":
        """Map a saved graph read-only, after checking it. Its pages load as they are used."""
        from longtail.graph import storage

        return cls._of(*storage.load(path))

    def save(self, path: PathLike, *, hasher: "Hasher | None" = None) -> None:
        """Write the graph as safetensors, with the hasher that numbered its nodes, if any."""
        from longtail.graph import storage

        storage.save(path, self.to("cpu")._parts, self._hasher if hasher is None else hasher)

    def to(self, device: Any) -> "Graph":
        """The graph on `device`, such as "cuda", "npu:1" or "cpu": itself if it is there."""
        on, held = devices.named(device), self._held
        if on is (None if isinstance(held, Parts) else held.on):
            return self
        if on is None:
            return Graph._of(held.download(), self._hasher)
        from longtail.backends.triton.parts import DeviceParts

        moved = DeviceParts.upload(held, on) if isinstance(held, Parts) else held.moved(on)
        return Graph._of(moved, self._hasher)

    def reverse(self) -> "Graph":
        """The graph with every edge turned round. Edge weights keep their order."""
        return Graph._of(self._held.reverse(), self._hasher)

    @property
    def device(self) -> str:
        """Where the graph lies, as torch names it: "cpu", or one like "cuda:0"."""
        return "cpu" if isinstance(self._held, Parts) else str(self._held.on.name)

    @property
    def num_sources(self) -> int:
        return self._size[0]

    @property
    def num_destinations(self) -> int:
        return self._size[1]

    @property
    def num_nodes(self) -> int:
        if self.num_sources != self.num_destinations:
            raise ValueError(f"{self!r} is bipartite; use num_sources or num_destinations")
        return self.num_sources

    @property
    def num_edges(self) -> int:
        """The stored edges: with added reverses, and without merged duplicates."""
        return int(self._held.segments.num_edges)

    @property
    def indptr(self) -> Any:
        return _lend(self._held.segments.indptr)

    @property
    def indices(self) -> Any:
        return _lend(self._held.segments.columns)

    @property
    def weights(self) -> Any:
        """The weights that the graph was built with, in the order of `indices`."""
        return None if self._held.weights is None else _lend(self._held.weights)

    @property
    def hasher(self) -> "Hasher | None":
        """The hasher that was saved with a loaded graph."""
        return self._hasher

    def __repr__(self) -> str:
        sources, destinations = self._size
        nodes = sources if sources == destinations else self._size
        weighted = "" if self._held.weights is None else ", weighted"
        place = "" if self.device == "cpu" else f", device={self.device!r}"
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges}{weighted}{place})"


def _lend(values: Any) -> Any:
    """A read-only view of an array. Tensors cannot be read-only, so one is copied."""
    return values.clone() if is_tensor(values) else values.view()


def _entries(matrix: Any) -> tuple[Any, Any, Any]:
    """The rows, columns and values of a sparse matrix, in its own order."""
    is_sparse = "sparse" in str(matrix.layout) if is_tensor(matrix) else hasattr(matrix, "tocoo")
    if not is_sparse:
        raise TypeError(
            f"matrix must be a SciPy or torch sparse matrix, not a dense {type(matrix).__name__}; "
            "for lists of edges use Graph.from_edges"
        )
    if matrix.ndim != 2:
        raise ValueError(f"matrix must have two dimensions, not the shape {tuple(matrix.shape)}")
    if not is_tensor(matrix):
        entries = matrix.tocoo()
        return entries.row, entries.col, entries.data
    if matrix.requires_grad:
        raise ValueError(
            "matrix requires a gradient, but a Graph is a constant; "
            "detach it, and pass its values to each call as edge_weights"
        )
    layout = str(matrix.layout)
    if layout == "torch.sparse_coo":
        return matrix._indices()[0], matrix._indices()[1], matrix._values()
    if layout == "torch.sparse_csr":
        return _expand(matrix.crow_indices(), matrix), matrix.col_indices(), matrix.values()
    if layout == "torch.sparse_csc":
        return matrix.row_indices(), _expand(matrix.ccol_indices(), matrix), matrix.values()
    raise TypeError(f"matrix has the block layout {layout}; convert it with .to_sparse_coo()")


def _expand(pointers: Any, matrix: Any) -> Any:
    # torch builds sparse tensors without checking them.
    if devices.off_host(pointers):
        from longtail.backends.triton import build

        return build.expand(pointers, len(matrix.values()))
    indptr = checks.row_pointers(pointers, len(matrix.values()))
    return np.repeat(np.arange(indptr.size - 1), np.diff(indptr))
