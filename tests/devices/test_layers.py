"""GCNConv, GATConv and GINConv on a device, against the same layers on the CPU."""

import contextlib
import copy

import numpy as np
import pytest
import torch

import longtail as lt
import placement

NODES = 6
# Node 1 is a hub with two loops, node 3 has only a loop, and node 5 no edge at all.
EDGES = np.array([[0, 1, 2, 3, 4, 1, 0, 2, 3, 1, 0, 4], [1, 1, 1, 1, 1, 1, 1, 1, 3, 0, 2, 2]])
COUNT = EDGES.shape[1]
pytestmark = pytest.mark.usefixtures("small_hubs")


def random(*shape):
    return torch.from_numpy(np.random.default_rng(shape).random(shape, np.float32))


def assert_alike(device, make, call, *shapes):
    """`call(layer, edge_index, *inputs)`, and its gradients. A forgotten move fails too."""

    def run(place):
        layer, edges = copy.deepcopy(first).to(place), torch.from_numpy(EDGES).to(place)
        inputs = [random(*shape).to(place).requires_grad_() for shape in shapes]
        torch.manual_seed(1)
        out = call(layer, edges, *inputs)
        leaves = [*inputs, *layer.parameters()]
        return out, *torch.autograd.grad(out, leaves, random(*out.shape).to(place))

    with placement.really_on_the_cpu():
        torch.manual_seed(0)
        first = make()
        expected = [values.detach().numpy() for values in run("cpu")]
    with contextlib.nullcontext() if device.is_real else placement.tracked(device.on):
        found = run(device.on.device)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(device.get(ours), theirs, rtol=1e-4, atol=1e-5)


def on_edges(layer, edges, x, *more):
    return layer(x, edges, *more)


def on_a_graph(layer, edges, x, *more):
    return layer(x, lt.Graph.from_edges(*edges, num_nodes=NODES), *more)


def on_a_matrix(layer, edges, x):
    ones, size = x.new_ones(COUNT), (NODES, NODES)
    return layer(x, torch.sparse_coo_tensor(edges.flip(0), ones, size, check_invariants=True))


def on_a_block(layer, edges, x):
    graph = lt.Graph.from_edges(*EDGES, num_nodes=NODES)
    (block,) = lt.NeighborSampler(graph, [3]).sample([3, 1])
    place = lt.Graph.from_edges(*edges).device
    return layer(x, block.to(place), gathered=False)


@pytest.mark.parametrize(
    ("call", "outputs", "is_weighted", "options"),
    [
        (on_a_graph, 3, False, {}),
        (on_a_graph, 7, True, {"improved": True}),
        (on_edges, 3, True, {"add_self_loops": False}),
        (on_edges, 7, False, {"cached": True}),
        (on_a_matrix, 3, False, {"improved": True}),
        (on_a_block, 3, False, {}),
    ],
)
def test_gcn_conv(device, call, outputs, is_weighted, options):
    shapes = [(NODES, 5), *[(COUNT,)] * is_weighted]
    assert_alike(device, lambda: lt.nn.GCNConv(5, outputs, **options), call, *shapes)


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (on_a_graph, {"dropout": 0.3}),
        (on_a_block, {"concat": False, "residual": True}),
        (on_edges, {"edge_dim": 2}),
    ],
)
def test_gat_conv(device, call, options):
    shapes = [(NODES, 5), *[(COUNT, 2)] * ("edge_dim" in options)]
    assert_alike(device, lambda: lt.nn.GATConv(5, 7, 3, **options), call, *shapes)


@pytest.mark.parametrize("outputs", [3, 7])
def test_gin_conv(device, outputs):
    def make():
        return lt.nn.GINConv(torch.nn.Linear(5, outputs), 0.5, train_eps=True)

    assert_alike(device, make, on_edges, (NODES, 5))
