"""GCN's normalisation, which the layers ask of the operators."""

import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.graph.operators import Inputs, Options, apply
from longtail.graph.symmetric import SYMMETRIC


def with_a_dense_matrix(src, dst, weights, x, loops):
    matrix, own = torch.zeros(len(x), len(x), dtype=x.dtype), {}
    for u, v, weight in zip(src, dst, weights, strict=True):
        if u == v and loops and loops.replaces:
            own[v] = weight
        else:
            matrix[v, u] += weight
    for v in range(len(x) if loops else 0):
        matrix[v, v] += own.get(v, loops.weight)
    degrees = matrix.sum(1)
    scales = torch.where(degrees == 0, torch.inf, degrees) ** -0.5
    return scales[:, None] * matrix * scales @ x + 0 * weights.sum()


@given(
    st.integers(1, 6), st.integers(0, 25), st.sampled_from(list(SYMMETRIC)),
    st.sampled_from(["none", "the graph's", "the call's"]), st.integers(0, 99),
)  # fmt: skip
def test_values_and_gradients_match_a_dense_matrix(nodes, edges, reduce, weighted, seed):
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(0, nodes, (2, edges))
    weights = torch.tensor(np.ones(edges) if weighted == "none" else rng.uniform(0.1, 2, edges))
    held = weights if weighted == "the graph's" else None
    graph = lt.Graph.from_edges(src, dst, num_nodes=nodes, weights=held)
    x, weight = (torch.tensor(rng.normal(size=shape)) for shape in ((nodes, 3), (3, 3)))

    def ours(x, weight, weights=None):
        return apply(graph, Inputs(x, None, weights, weight), Options(reduce))

    def plain(x, weight, weights=weights):
        return with_a_dense_matrix(src, dst, weights, x, SYMMETRIC[reduce]) @ weight

    inputs = [x, weight, *([weights] if weighted == "the call's" else [])]
    wanted, pull = torch.func.vjp(plain, *inputs)
    restated, our_pull = torch.func.vjp(ours, *inputs)
    torch.testing.assert_close([restated, *our_pull(x)], [wanted, *pull(x)])
    for _ in range(2):  # The second call finds what the first kept.
        leaves = [values.clone().requires_grad_() for values in inputs]
        out = ours(*leaves)
        torch.testing.assert_close([out, *torch.autograd.grad(out, leaves, x)], [wanted, *pull(x)])


@pytest.mark.parametrize("reduce", ["symmetric", "symmetric, one loop"])
def test_what_is_kept_goes_with_the_graph_without_the_collector(reduce):
    graph, x = lt.Graph.from_edges([0, 1], [1, 0]), torch.ones(2, 3, requires_grad=True)
    gc.disable()
    try:
        apply(graph, Inputs(x, None, None), Options(reduce)).sum().backward()
        kept = weakref.ref(graph._adjacency.segments.derived[reduce, np.dtype("f")].weights)
        del graph
        assert kept() is None
    finally:
        gc.enable()


def test_a_bipartite_graph_is_refused():
    graph = lt.Graph.from_edges([0], [0], num_nodes=(2, 3))
    with pytest.raises(ValueError, match="one set of nodes"):
        apply(graph, Inputs(np.ones((2, 3)), None, None), Options("symmetric"))
