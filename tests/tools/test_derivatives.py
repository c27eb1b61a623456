"""Higher derivatives and forward mode, against finite differences."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.profiler import ProfilerActivity, profile

import longtail as lt
from twins import DIM, GRAPH, HASHER, NODES, SRC, assert_same

pytestmark = pytest.mark.filterwarnings("ignore")  # torch warns of its own tools.


def normal(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_all_derivatives(function, inputs):
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("reduce", ["sum", "mean", "gcn", "max", "min"])
def test_of_graph_operators(reduce):
    block = lt.NeighborSampler(GRAPH, [3]).sample([4, 8, 1])[0].global_graph
    bipartite = lt.Graph.from_edges([0, 2, 2], [1, 1, 3], num_nodes=(NODES, 4), weights=[2, 3, -1])

    def layers(x, roots, weights, weight, own, bias):
        options = {"reduce": reduce, "self_weight": own, "bias": bias}
        return (
            lt.aggregate(GRAPH, x, reduce=reduce, edge_weights=weights),
            lt.sage(GRAPH, x, weight, edge_weights=weights, normalize=True, **options),
            lt.sage(block, x, weight, activation="relu", **options),
            lt.sage(bipartite, (x, roots), weight, reduce=reduce, self_weight=weight),
        )

    assert_all_derivatives(layers, normal((NODES, 3), (4, 3), len(SRC), (3, 2), (3, 2), 2))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_of_lookups(mode):
    slots, offsets = torch.tensor([3, -1, 0, 3, 5, -1]), torch.tensor([0, 3, 3, 5])

    def bags(weight, factors):
        weighted = lt.embedding_bag(
            weight + 0, slots, offsets, mode=mode, per_sample_weights=factors
        )
        return weighted, lt.embedding_bag(weight + 0, [[1, 2], [2, 4]], mode=mode)

    assert_all_derivatives(bags, normal((6, 3), 6))


def test_a_gradient_penalty_passes_the_relu_of_a_large_layer():
    ring = np.arange(5000)
    graph, (x, weight) = (
        lt.Graph.from_edges(ring, np.roll(ring, 1)),
        (torch.randn(n, 4, requires_grad=True) for n in (5000, 4)),
    )
    found = []
    for out in (lt.sage(graph, x, weight, activation="relu"), (x.roll(-1, 0) @ weight).relu()):
        (slope,) = torch.autograd.grad(out.sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().mean(), weight))
    assert_same(*found)


def test_no_derivative_of_a_graph_layer_takes_a_row_for_each_edge():
    edges, width = 20_000, 32
    graph = lt.Graph.from_edges(*np.random.default_rng(0).integers(0, 50, (2, edges)))
    x, weights = normal((50, width), edges)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        for reduce in ("mean", "max"):
            out = lt.aggregate(graph, x, reduce=reduce, edge_weights=weights)
            slopes = torch.autograd.grad(out.square().sum(), [x, weights], create_graph=True)
            sum(slope.square().sum() for slope in slopes).backward()
    assert 0 < max(event.self_cpu_memory_usage for event in run.events()) < edges * width


def test_gradients_for_each_sample():
    layer, ids = lt.nn.HashedEmbeddingBag(HASHER, DIM), torch.randint(99, (4, 1, 3))

    def loss(weight, ids):
        return torch.func.functional_call(layer, {"weight": weight}, ids).sin().sum()

    found = torch.vmap(torch.func.grad(loss), (None, 0))(layer.weight.detach(), ids)
    expected = [torch.autograd.grad(loss(layer.weight, one), layer.weight)[0] for one in ids]
    assert_same(list(found), expected)
