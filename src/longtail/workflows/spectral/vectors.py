"""From a graph's edges to a vector for each node."""

import logging

import numpy as np

from longtail.graph import Graph
from longtail.io.graphs import GraphData
from longtail.io.progress import Report, silent
from longtail.runtime import arrays
from longtail.runtime.capacity import check_fits_memory
from longtail.workflows.spectral.affinity import Affinity
from longtail.workflows.spectral.iteration import leading_eigenpairs

logger = logging.getLogger(__name__)

_LEAST_VALUE = 1e-3  # Of the highest eigenvalue; a lower one may be a rounded zero.
_CENTRING = 0.9  # The whole mean would leave nothing of nodes that are all alike.
_LEAST_OWN_SHARE = 1e-6  # Or a component with faint edges would underflow to zeros.


def embed_edges(data: GraphData, dims: int, seed: int, report: Report = silent) -> np.ndarray:
    _check_weights(data)
    if data.features is not None:
        logger.info("--method spectral reads only the edges: the features beside them are not used")
    vectors = spectral_vectors(data.graph, dims, seed, report, is_undirected=data.directed is False)
    if len(isolated := np.flatnonzero(~vectors.any(axis=1))):
        logger.warning(
            f"{len(isolated):,} of {len(vectors):,} nodes, such as "
            f"{data.node_ids[isolated[:1]].tolist()[0]!r}, have no edge to another node: "
            "their vectors are zeros"
        )
    return vectors


def spectral_vectors(
    graph: Graph, dims: int, seed: int = 0, report: Report = silent, *, is_undirected: bool
) -> np.ndarray:
    """Rows of length sqrt(dims), so that values are near ±1; zeros for a node with no neighbour."""
    _check_fits(graph, dims, is_undirected)
    report("Weighting the edges", 0, None)
    matrix = Affinity(graph, is_undirected=is_undirected)
    if not matrix.is_linked.any():
        raise ValueError(
            "--method spectral needs an edge between two nodes, and every edge is a self loop or "
            "has the weight 0; check --edge-columns and --weight-column"
        )
    values, x = leading_eigenpairs(matrix, dims, seed, report)
    report("Smoothing", 0, None)
    values = np.where(values > _LEAST_VALUE * abs(values[0]), values, 0)
    if (rank := np.count_nonzero(values)) < dims:
        logger.warning(
            f"the edges fill only {rank:,} of the {dims:,} columns, and the others are zeros; "
            "lower --dims to leave them out"
        )
    x *= values.astype(np.float32)
    _set_lengths(x, 1)
    # What all nodes share tells none apart, and would raise the score of every pair.
    x -= (_CENTRING * x.sum(axis=0, dtype=np.float64) / matrix.is_linked.sum()).astype(np.float32)
    _smooth(matrix, x)
    _set_lengths(x, dims**0.5)
    return x


def _smooth(matrix: Affinity, x: np.ndarray) -> None:
    """Mix each node with its neighbours, counting it as much as the strongest of them.

    That places the nodes that no leading eigenvector reaches, and clears those with no neighbour.
    The passes come in pairs: an odd number would set a bipartite graph's two sides against each
    other.
    """
    self_weights = np.maximum(matrix.largest_entries(), _LEAST_OWN_SHARE) * matrix.is_linked
    spare = arrays.empty(x.shape, x.dtype)
    for _ in range(2):
        matrix.multiply(
            matrix.multiply(x, diagonal=self_weights, out=spare), diagonal=self_weights, out=x
        )


def _set_lengths(x: np.ndarray, length: float) -> None:
    squares = np.einsum("ij,ij->i", x, x).astype(np.float64)
    faint = np.flatnonzero(squares < 1e-30)  # Their float32 squares may have vanished.
    squares[faint] = np.einsum("ij,ij->i", rows := x[faint], rows, dtype=np.float64)
    scales = length / np.sqrt(np.where(squares > 0, squares, 1))
    x[faint], scales[faint] = rows * scales[faint, None], 1
    x *= scales.astype(np.float32)[:, None]


def _check_weights(data: GraphData) -> None:
    if (weights := data.graph.weights) is None:
        return
    if (is_bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        edge = is_bad.argmax()
        ends = [data.graph.indices[edge], np.searchsorted(data.graph.indptr, edge, "right") - 1]
        source, destination = data.node_ids[ends].tolist()
        raise ValueError(
            f"the edge {source!r} -> {destination!r} has the weight {weights[edge]:g}, and "
            "--method spectral needs finite weights of 0 or more; remove such edges, or leave "
            "out the weights"
        )


def _check_fits(graph: Graph, dims: int, is_undirected: bool) -> None:
    """Three blocks of vectors; the edges' weights with their temporaries; the small matrices."""
    nodes, edges = graph.num_nodes, graph.num_edges * (1 if is_undirected else 2)
    check_fits_memory(
        12 * nodes * dims + 20 * (edges + 3 * nodes) + 64 * min(nodes, dims) ** 2,
        f"spectral vectors of width {dims:,} for {nodes:,} nodes and {graph.num_edges:,} edges",
        "lower --dims",
    )
