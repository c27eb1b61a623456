"""One module and one table row make a device: every layer then runs on it, forward and backward."""

import contextlib
import copy
from unittest import mock

import numpy as np
import pytest
import torch

import longtail as lt
from graphs import REDUCTIONS, random_edges
from longtail.frontends.torch import tensors
from longtail.runtime import dispatch, entry
from longtail.runtime.backend import Backend, Memory
from toy_device import Toy

NODES = 9
EDGES = torch.from_numpy(np.stack(random_edges(NODES, NODES, 40)))


@contextlib.contextmanager
def on_the_toy():
    """Tensors count as lying on it, and none of our own kernels may run."""
    with (
        mock.patch.dict(dispatch.BACK_ENDS, toy="toy_device"),
        mock.patch.object(tensors, "device_of", return_value="toy:0"),
        mock.patch.object(entry, "launch", side_effect=AssertionError("a CPU kernel ran")),
    ):
        yield


def assert_same_on_the_toy(run):
    """`run(device)` gives tensors, from torch's generator."""
    torch.manual_seed(0)
    expected = run("cpu")
    with on_the_toy():
        torch.manual_seed(0)
        found = run("toy")
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def with_gradients(out, *leaves):
    gradients = torch.autograd.grad(out, leaves, torch.randn_like(out))
    return [out, *(gradient.to_dense() for gradient in gradients)]


def test_the_toy_has_the_protocol_and_only_three_helpers():
    protocol = {name for part in (Backend, Memory) for name in vars(part) if name[0] != "_"}
    helpers = {"reduced", "slots", "softmax_weights"}
    assert {name for name in dir(Toy) if name[0] != "_"} == protocol | helpers


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("outputs", "normalize"), [(3, False), (7, True)])
def test_sage_conv(reduce, outputs, normalize):
    def run(device):
        layer = lt.nn.SAGEConv(5, outputs, reduce, normalize, activation="relu")
        x, weights = (torch.randn(*shape, requires_grad=True) for shape in ((NODES, 5), (40,)))
        plain = with_gradients(layer(x, EDGES.clone()), x, *layer.parameters())
        return plain + with_gradients(layer(x, EDGES.clone(), edge_weight=weights), x, weights)

    assert_same_on_the_toy(run)


def test_gat_conv_and_gcn_conv():
    def run(device):
        gat, gcn = lt.nn.GATConv(5, 7, heads=3, dropout=0.3), lt.nn.GCNConv(21, 3)
        x, weights = torch.randn(NODES, 5, requires_grad=True), torch.rand(40, requires_grad=True)
        out = gcn(gat(x, EDGES.clone()), EDGES.clone(), weights)
        return with_gradients(out, x, weights, *gat.parameters(), *gcn.parameters())

    assert_same_on_the_toy(run)


@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_top_k(metric):
    def run(device):
        leaves = [torch.randn(NODES, 5, requires_grad=True) for _ in "qi"]
        exclude = lt.Graph.from_edges(*EDGES, num_nodes=NODES)
        indices, scores = lt.top_k(*leaves, 7, metric=metric, exclude=exclude)
        return [indices, *with_gradients(scores, *leaves)]

    assert_same_on_the_toy(run)


def test_graphs_are_built_merged_reversed_and_moved():
    host_graph = lt.Graph.from_edges(*EDGES.numpy())

    def run(device):
        graph = lt.Graph.from_edges(*EDGES, undirected=True, coalesce=True).reverse()
        assert graph.device.startswith(device)
        x, weights = (torch.randn(*shape, requires_grad=True) for shape in ((NODES, 5), (40,)))
        out = lt.aggregate(graph, x, edge_weights=weights) + lt.aggregate(host_graph.to(device), x)
        return with_gradients(out, x, weights)

    assert_same_on_the_toy(run)


def test_a_model_trains_on_sampled_blocks():
    blocks = lt.NeighborSampler(lt.Graph.from_edges(*EDGES.numpy()), [2, 2]).sample([3, 1])

    def run(device):
        model, x = lt.nn.GraphSAGE(5, 5, 2), torch.randn(NODES, 5)
        model(x, [block.to(device) for block in blocks]).square().sum().backward()
        lt.optim.AdamW(model.parameters(), lr=0.1).step()
        return list(model.parameters())

    assert_same_on_the_toy(run)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_hashed_table_trains(mode):
    first = lt.nn.HashedEmbeddingBag(lt.Hasher(7), 3, mode=mode, fields=2, padding_id=4)
    first(EDGES.T)  # The fields' keys come from text, which the host hashes once.

    def run(device):
        layer, weights = copy.copy(first), torch.randn(40, 2, requires_grad=True)
        layer._parameters = {"weight": torch.nn.Parameter(first.weight.detach().clone())}
        optimizer = lt.optim.RowwiseAdagrad(layer.parameters(), store_grad=False)
        (out := layer(EDGES.T, per_sample_weights=weights)).square().sum().backward()
        optimizer.step()
        return [out, weights.grad, layer.weight, layer.hasher(EDGES)]

    assert_same_on_the_toy(run)


def test_checks_and_refusals_are_the_same():
    with on_the_toy():
        with pytest.raises(ValueError, match=r"src\[1\] is 5, but there are only 3"):
            lt.Graph.from_edges(torch.tensor([0, 5]), torch.tensor([0, 1]), num_nodes=3)
        with pytest.raises(ValueError, match=r"ids\[0, 1\] is 2, but a ready slot"):
            lt.embedding_bag(torch.ones(2, 2), torch.tensor([[0, 2]]))
        with pytest.raises(ValueError, match="j0 does not run on toy:0"):
            lt.special.j0(torch.ones(2))
