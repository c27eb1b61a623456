"""Hooks on a graph layer's inner layers, and other layers in their place."""

import copy

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.utils import parametrizations, prune, spectral_norm

import longtail as lt
from twins import DIM, GRAPH, HASHER, NODES, assert_same

X, EDGES = (
    torch.linspace(-1, 2, NODES * DIM).view(NODES, DIM).sin(),
    torch.tensor([[0, 1, 2], [1, 2, 2]]),
)
CHANGES = [
    lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    spectral_norm,
    parametrizations.spectral_norm,
]


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_hooks_see_what_they_see_in_pyg():
    seen, convs = [], [kind(DIM, 3, project=True) for kind in (lt.nn.SAGEConv, pyg.SAGEConv)]
    convs[1].load_state_dict(convs[0].state_dict())
    for conv in convs:
        for layer in (conv.lin, conv.lin_l, conv.lin_r):
            layer.register_forward_hook(lambda layer, inputs, out: seen.extend([*inputs, out]))
        seen.append(conv(X, EDGES))
    assert len(seen) == 14
    assert_same(seen[:7], seen[7:])


@pytest.mark.parametrize("aggr", ["mean", "gcn", "max"])
@pytest.mark.parametrize("gathered", [True, False])
def test_a_layer_that_is_called_gives_the_fused_result_on_a_block(aggr, gathered):
    conv, (block,) = (
        lt.nn.SAGEConv(DIM, 3, aggr, True, True),
        lt.NeighborSampler(GRAPH, [2]).sample([5, 1]),
    )
    called, x = copy.deepcopy(conv), X[block.sources.tolist()] if gathered else X
    called.lin_r = Doubled(DIM, 3, bias=False)
    called.lin_r.weight.data = conv.lin_r.weight.data / 2
    assert_same(called(x, block, gathered=gathered), conv(x, block, gathered=gathered))


def test_what_cannot_call_an_inner_layer_refuses(tmp_path):
    conv = lt.nn.SAGEConv(DIM, 3)
    conv.lin_l = Doubled(DIM, 3)
    with pytest.raises(ValueError, match="sparse features"):
        conv(X.to_sparse(), EDGES)
    with pytest.raises(ValueError, match="lin_l is a Doubled"):
        lt.save_model({"conv": conv}, tmp_path / "model")


@pytest.mark.parametrize("change", CHANGES)
def test_computed_weights_stay_fused_and_are_saved_as_they_are_now(change, tmp_path):
    model = lt.nn.GraphSAGE(DIM, 4, 2, update="mlp")
    table = lt.nn.HashedEmbedding(HASHER, DIM)
    for layer in (model.convs[0].lin_l, model.convs[1].lin_r, model.updates[0], table):
        change(layer)
    with lt.profile() as profile:
        model(table(torch.arange(NODES)), GRAPH).sum().backward()
    assert [call.name for call in profile.calls].count("sage") == 2
    torch.optim.SGD([*model.parameters(), *table.parameters()], 0.1).step()
    lt.save_model({"model": model, "table": table}, tmp_path / "model")
    assert model.training
    served, ids = lt.load_model(tmp_path / "model"), np.arange(NODES)
    found = served["model"](served["table"](ids), GRAPH)
    assert_same(torch.from_numpy(found), model.eval()(table.eval()(ids), GRAPH))
    assert_same(model(X.to_sparse(), GRAPH), model(X, GRAPH))
