"""Checkpoints are made here with DGL's names, and held to the formulas in its documentation."""

import pytest
import torch

import longtail as lt
from layers import IN, NODES, OUT, edge_index, random_features

SHAPES = {
    "fc_neigh.weight": (OUT, IN),
    "fc_self.weight": (OUT, IN),
    "fc_pool.weight": (IN, IN),
    "fc_pool.bias": (IN,),
    **dict.fromkeys(["bias", "fc_self.bias", "fc_neigh.bias"], (OUT,)),
}


def dgl_layer(kind, state, x, edges):
    rows = []
    for node in range(NODES):
        near = x[edges[0, edges[1] == node]]
        if kind == "pool":
            near = (near @ state["fc_pool.weight"].T + state["fc_pool.bias"]).relu()
        if kind == "gcn":
            near = torch.cat([near, x[node, None]])
        rows.append(
            near.sum(0) if not len(near) else near.amax(0) if kind == "pool" else near.mean(0)
        )
    out = torch.stack(rows) @ state["fc_neigh.weight"].T
    out += 0 if kind == "gcn" else x @ state["fc_self.weight"].T
    return out + sum(state.get(name, 0) for name in ("bias", "fc_self.bias", "fc_neigh.bias"))


@pytest.mark.parametrize(
    ("kind", "options", "names"),
    [
        ("mean", {}, "fc_self.weight fc_self.bias"),
        ("mean", {}, "fc_self.weight bias"),
        ("mean", {}, "fc_self.weight fc_self.bias fc_neigh.bias"),
        ("mean", {"bias": False}, "fc_self.weight"),
        ("gcn", {"aggr": "gcn"}, "bias"),
        (
            "pool",
            {"aggr": "max", "project": True},
            "fc_self.weight fc_self.bias fc_pool.weight fc_pool.bias",
        ),
    ],
)
def test_a_converted_checkpoint_gives_dgls_output(kind, options, names):
    state = {name: torch.randn(SHAPES[name]) / 3 for name in ["fc_neigh.weight", *names.split()]}
    x, edges = random_features(), edge_index()
    conv, model = lt.nn.SAGEConv(IN, OUT, **options), lt.nn.GraphSAGE(IN, OUT, 1, **options)
    conv.load_state_dict(lt.nn.from_dgl_state_dict(state))
    nested = {f"layers.0.{name}": value for name, value in state.items()}
    model.load_state_dict(lt.nn.from_dgl_state_dict(nested, rename={"layers": "convs"}))
    expected = dgl_layer(kind, state, x, edges)
    torch.testing.assert_close([conv(x, edges), model(x, edges)], [expected] * 2)


def test_other_entries_are_kept():
    state = {"a.fc_neigh.weight": 1, "a.bias": 2, "head.bias": 3, "my_fc_neigh.weight": 4}
    expected = {"a.lin_l.weight": 1, "a.lin_l.bias": 2, "head.bias": 3, "my_fc_neigh.weight": 4}
    assert lt.nn.from_dgl_state_dict(state) == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.fc_neigh.weight", "a.lstm.weight_ih_l0"], "lstm aggregator"),
        (["model", "optimizer"], "has no DGL SAGEConv"),
        (["a.fc_neigh.weight", "b.fc_neigh.weight"], "both be called b.lin_l.weight"),
    ],
)
def test_other_checkpoints_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        lt.nn.from_dgl_state_dict(dict.fromkeys(names, 0), rename={"a": "b"})
