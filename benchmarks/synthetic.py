"""The synthetic graph, for the suites with torch and for the one without it."""

import numpy as np

import longtail as lt


def products(scale: float = 1.0, edges_each: int = 1) -> lt.Graph:
    """A synthetic graph with ogbn-products' node and edge counts, times `scale`.

    Degrees are log-normal, sources are drawn in proportion to degree, and there is no locality.
    `edges_each` of 2 gives the size of that graph with its edges in both directions.
    """
    nodes, edges = round(2_449_029 * scale), round(61_859_140 * scale) * edges_each
    rng = np.random.default_rng(0)
    shares = rng.lognormal(sigma=1.24, size=nodes)
    degrees = rng.multinomial(edges, shares / shares.sum())
    ends = np.repeat(np.arange(nodes, dtype=np.int32), degrees)
    sources = ends[rng.integers(edges, size=edges, dtype=np.int32)]
    return lt.Graph.from_csr(np.concatenate([[0], degrees.cumsum()]), sources)


def edges_of(graph: lt.Graph) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(graph.num_destinations, dtype=graph.indices.dtype)
    return graph.indices.copy(), np.repeat(rows, np.diff(graph.indptr))
