"""The symmetric matrix whose eigenvectors are wanted."""

import logging

import numpy as np
from scipy import sparse

from longtail.graph import Graph, aggregate

logger = logging.getLogger(__name__)


class Affinity:
    """Each edge's weight over the roots of its ends' degrees. The eigenvalues are within ±1.

    Every degree is first raised by the median one. Otherwise each component, however small, would
    have the eigenvalue 1 and take a column for itself. Self loops are left out.
    """

    def __init__(self, graph: Graph, *, is_undirected: bool) -> None:
        """Weights must not be negative. `is_undirected` vouches that the graph is symmetric."""
        matrix = _matrix(graph)
        if not is_undirected:
            matrix = _both_ways(matrix)
        indptr, indices, weights = matrix.indptr, matrix.indices, matrix.data
        counts, self.size = np.diff(indptr), graph.num_nodes
        nodes = np.arange(self.size, dtype=indices.dtype)
        weights[indices == np.repeat(nodes, counts)] = 0
        degrees = (matrix @ np.ones(self.size, np.float32)).astype(np.float64)
        self.is_linked = degrees > 0
        degrees += np.median(degrees[self.is_linked]) if self.is_linked.any() else 1
        scales = (degrees**-0.5).astype(np.float32)
        weights *= scales[indices]
        weights *= np.repeat(scales, counts)
        # A loop at the head of each row holds the diagonal, so a shift costs no pass of its own.
        self._weights = np.insert(weights, indptr[:-1], 0)
        starts = indptr + np.arange(self.size + 1)
        self._graph = Graph.from_csr(starts, np.insert(indices, indptr[:-1], nodes))
        self._loops = starts[:-1]

    def multiply(
        self, x: np.ndarray, *, diagonal: float | np.ndarray = 0.0, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The matrix, with that diagonal, times float32 `x`."""
        self._weights[self._loops] = diagonal
        product = aggregate(self._graph, x, reduce="sum", edge_weights=self._weights, out=out)
        return np.asarray(product)

    def largest_entries(self) -> np.ndarray:
        """Of each row."""
        self._weights[self._loops] = 0
        return np.maximum.reduceat(self._weights, self._loops)

    def among_linked(self) -> np.ndarray:
        """The dense float64 matrix of the nodes that have a neighbour."""
        self._weights[self._loops] = 0
        arrays = self._weights, self._graph.indices, self._graph.indptr
        matrix = sparse.csr_array(arrays, shape=(self.size, self.size))
        return np.asarray(matrix[self.is_linked][:, self.is_linked].toarray(), np.float64)


def _matrix(graph: Graph) -> sparse.csr_array:
    """With float32 weights of its own, at most 1 so that no sum overflows."""
    if graph.weights is None:
        weights = np.ones(graph.num_edges, np.float32)
    else:
        weights = (graph.weights / (graph.weights.max(initial=0) or 1)).astype(np.float32)
    # SciPy would widen the indices to the type of `indptr`.
    indptr = graph.indptr.astype(np.int32) if graph.num_edges < 2**31 else graph.indptr
    return sparse.csr_array((weights, graph.indices, indptr), shape=(graph.num_nodes,) * 2)


def _both_ways(matrix: sparse.csr_array) -> sparse.csr_array:
    turned = matrix.T.tocsr()
    if (matrix != turned).nnz:
        logger.info(
            "The graph is directed, and spectral vectors are not: each edge counts both ways"
        )
    return matrix + turned
