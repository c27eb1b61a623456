"""Graphs for tests."""

import numpy as np

import longtail as lt

REDUCTIONS = ["sum", "mean", "max", "min", "gcn"]


def random_edges(sources, destinations, edges, *, hub=0, seed=0):
    """Shuffled edges with duplicates, an isolated last node, and `hub` more into and out of 1."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(0, sources, edges), rng.integers(0, max(destinations - 1, 1), edges)
    dst[:hub], src[hub : 2 * hub] = 1, 1
    order = rng.permutation(edges)
    return src[order], dst[order]


def with_own_rows(graph, own_rows):
    """The graph whose destination v has its own features in row `own_rows[v]` of the sources'."""
    arrays = graph._adjacency.arrays() | {"own_rows": np.array(own_rows)}
    return lt.Graph._restore(arrays, graph._sizes[::2], None)
