"""From the nodes' rows to their vectors, and from those to the score of an edge. No torch.

vector = (rows + S @ rows + S @ S @ rows + ...) / its length, where S is `Links.messages`
score(u -> v) = vector[u] . vector[v] / temperature + log(1 + the edges into v)
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.graph import Graph, aggregate
from longtail.runtime.backend import Backend, Dense
from longtail.runtime.dispatch import host
from longtail.workflows.device import check_fits_device, is_host
from longtail.workflows.large_arrays import chunks
from longtail.workflows.links.pairs import Links
from longtail.workflows.node_features import NodeFeatures

MIN_NORM = 1e-12  # A vector of zeros stays one.


def propagate(rows: Any, graphs: Sequence[Graph]) -> Any:
    """For arrays or tensors. A graph's destinations are the first of its sources, as a block's."""
    total = rows[: graphs[-1].num_destinations]
    for graph in graphs:
        rows = aggregate(graph, rows, reduce="sum")
        total = total + rows[: len(total)]
    return total


def project(features: NodeFeatures, nodes: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """What these nodes' features add to their rows."""
    out = np.empty((len(nodes), projection.shape[1]), np.float32)
    for chunk in chunks(len(nodes), max(projection.shape)):
        x = features[nodes[chunk]]
        if isinstance(x, np.ndarray):  # BLAS's bits would change with its threads.
            out[chunk] = host().product(x, Dense(projection, None, None), None)
        else:
            out[chunk] = x @ projection
    return out


def vectors_size(nodes: int, width: int, messages: Graph) -> int:
    """The bytes that `unit_vectors` takes."""
    return 16 * nodes * width + 8 * messages.num_edges


def unit_vectors(
    rows: np.ndarray, messages: Graph, layers: int, on: Backend | None = None
) -> np.ndarray:
    if not is_host(on := on or host()):
        size = vectors_size(len(rows), rows.shape[1], messages)
        check_fits_device(on, size, f"the vectors of {len(rows):,} nodes", "use a narrower model")
    graphs = [messages.to(on.name)] * layers
    vectors = np.asarray(on.download(propagate(on.upload(rows), graphs)))
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), MIN_NORM)[:, None]
    return vectors


def prior(links: Links) -> np.ndarray:
    return np.log1p(links.popularity, dtype=np.float32)


def as_queries(vectors: np.ndarray, temperature: float) -> np.ndarray:
    """With `as_items`, the score is a dot product, which `top_k` ranks by."""
    return np.column_stack([vectors / np.float32(temperature), np.ones(len(vectors), np.float32)])


def as_items(vectors: np.ndarray, priors: np.ndarray) -> np.ndarray:
    return np.column_stack([vectors, priors])
