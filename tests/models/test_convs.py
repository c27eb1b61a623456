"""GCNConv, GATConv and GINConv, saved and served, and the row-wise steps of GIN's `nn`."""

import functools

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from scipy import sparse
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

import longtail as lt
from convs import EDGES, KINDS, WEIGHTS, adjacency, both, mlp
from layers import IN, NODES, OUT, random_features, sparse_features
from longtail.models import steps as served_steps
from longtail.models.layer import Saved
from longtail.nn import steps
from support import run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")

X, GRAPH = sparse_features(), lt.Graph.from_edges(*EDGES, num_nodes=NODES, weights=WEIGHTS)


def assert_equal(served, trained):
    assert served.dtype == trained.detach().numpy().dtype
    np.testing.assert_allclose(served, trained.detach().numpy(), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("GCNConv", {"improved": True}),
        ("GCNConv", {"add_self_loops": False, "bias": False}),
        ("GCNConv", {"normalize": False}),
        ("GATConv", {"dropout": 0.5, "negative_slope": 0.4}),
        ("GATConv", {"concat": False, "residual": True, "add_self_loops": False}),
        ("GATConv", {"in_channels": (IN, IN), "residual": True, "bias": False}),
        ("GINConv", {}),
        ("GINConv", {"aggr": "mean"}),
    ],
)
def test_a_served_layer_takes_every_form_of_input(reload, kind, options):
    layer = both(kind, **options)[0]
    served, (block,) = reload(layer), lt.NeighborSampler(GRAPH, [2]).sample([5, 0, 9])
    adj_t = sparse.coo_array((WEIGHTS.numpy(), tuple(EDGES.numpy()[::-1])), shape=(NODES, NODES))
    layer.eval()
    for x in (X.double().numpy(), sparse.csr_array(X.numpy())):
        assert_equal(served(x, EDGES.numpy()), layer(X, EDGES))
        assert_equal(served(x, GRAPH), layer(X, GRAPH))
        assert_equal(served(x, adj_t), layer(X, adjacency("repeats")))
        assert_equal(served(x, block, gathered=False), layer(X, block, gathered=False))
    if kind == "GCNConv":
        assert_equal(served(X.numpy(), EDGES.numpy(), WEIGHTS.numpy()), layer(X, EDGES, WEIGHTS))
        return
    edges, size = EDGES[:, EDGES[1] < 9], (NODES, 9)
    for roots in (X[9:18], None):
        found = served((X.numpy(), None if roots is None else roots.numpy()), edges, size=size)
        assert_equal(found, layer((X, roots), edges, size=size))


@pytest.mark.parametrize("fill", ["mean", 2, torch.tensor([1.0, -1, 3])])
def test_served_attention_takes_edge_features_and_gives_its_weights(reload, fill):
    layer, attr = both("GATConv", edge_dim=3, fill_value=fill)[0], random_features(len(WEIGHTS), 3)
    for edges in (EDGES, GRAPH):
        out, (listed, weights) = reload(layer)(X.numpy(), edges, attr.double().numpy(), None, True)
        expected, (their_list, their_weights) = layer(X, edges, attr, None, True)
        for pair in [(out, expected), (listed, their_list), (weights, their_weights)]:
            assert_equal(*pair)


def test_pruned_parameters_are_saved_as_they_are_computed(reload):
    layer = both("GATConv")[0]
    prune.l1_unstructured(layer, "att_src", 0.5), prune.l1_unstructured(layer.lin, "weight", 0.5)
    assert_equal(reload(layer)(X.numpy(), GRAPH), layer(X, GRAPH))


def test_serving_loads_no_torch(tmp_path):
    layers = {kind: both(kind)[0] for kind in KINDS}
    lt.save_model(layers, tmp_path / "model")
    np.savez(tmp_path / "inputs", x=X, edges=EDGES)
    code = f"""
import sys, numpy as np, longtail as lt
inputs = np.load("{tmp_path}/inputs.npz")
for layer in map(lt.load_model("{tmp_path}/model").get, {KINDS}):
    print(layer(inputs["x"], inputs["edges"])[3, 0])
assert "torch" not in sys.modules
"""
    expected = [layer(X, EDGES)[3, 0].item() for layer in layers.values()]
    assert list(map(float, run_python(code).stdout.split())) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Linear(IN, OUT, bias=False),
        lambda: torch.tanh,
        lambda: nn.Sequential(nn.LayerNorm(IN), mlp(), nn.Dropout(), nn.Identity(), nn.PReLU(OUT)),
        lambda: nn.Sequential(nn.BatchNorm1d(IN, affine=False), nn.LayerNorm(IN, 0.1, False)),
        lambda: pyg.MLP([IN, OUT, OUT, OUT], dropout=0.5, act="prelu", act_first=True),
        lambda: pyg.MLP(
            [IN, OUT], act="swish", norm="layer_norm", norm_kwargs={"mode": "node"},
            plain_last=False,
        ),
    ],
)  # fmt: skip
def test_gin_serves_chains_of_row_wise_steps(reload, make):
    layer = lt.nn.GINConv(make(), 0.2)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.4)
    layer(X, EDGES)  # For the running statistics.
    served = reload(layer)
    assert layer.training
    assert_equal(served(X.numpy(), EDGES.numpy()), layer.eval()(X, EDGES))


@pytest.mark.parametrize(
    "act",
    [
        *map(steps.activation, [*steps._ACTIVATIONS, "PReLU", "swish", "Leaky-ReLU"]),
        *(getattr(functional, name) for name in steps._ACTIVATIONS),
        steps.activation("elu", {"alpha": 0.3}),
        nn.CELU(2.0),
        nn.GELU("tanh"),
        nn.Softplus(2.0, 5.0),
        functools.partial(functional.leaky_relu, negative_slope=0.3),
    ],
)
def test_a_served_activation_is_torchs(act):
    config, tensors = steps.describe(act, "act")
    saved = Saved("", {}, {name: values.numpy() for name, values in tensors.items()})
    x = torch.cat([torch.linspace(-9, 9, 73), torch.tensor([-1e4, 1e4])])[None]
    passed = x.numpy().copy()
    assert_equal(served_steps.load(saved, config, "act")(passed), act(x))
    np.testing.assert_equal(passed, x.numpy())


class Doubled(nn.ReLU):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("inner", "words"),
    [
        (nn.Sequential(nn.Sequential(nn.ReLU(), Doubled())), r"nn\.0\.1 is Doubled"),
        (lambda x: x, "nn is <function"),
        (nn.BatchNorm1d(3, track_running_stats=False), "nn is BatchNorm1d"),
        (pyg.MLP([3, 3, 3], norm="layer_norm"), r"nn\.norms\.0 is LayerNorm.*mode=graph"),
        (nn.LazyLinear(3), "call it once"),
    ],
)
def test_other_steps_are_refused_by_name(reload, inner, words):
    with pytest.raises(ValueError, match=words):
        reload(lt.nn.GINConv(inner))


def test_an_unknown_activation_is_refused():
    with pytest.raises(ValueError, match=r"one of celu, .*not 'rulu'"):
        steps.activation("rulu")


class Changed:
    def __init__(self, saved):
        self.saved = saved

    def _saved(self):
        return self.saved


@pytest.mark.parametrize("kind", KINDS)
def test_any_damaged_part_is_refused_when_the_model_loads(reload, kind):
    layer = both(kind, **({"edge_dim": 3, "residual": True} if kind == "GATConv" else {}))[0]
    saved = layer._saved()
    config, tensors = saved.config, saved.tensors
    damaged = [(config, tensors | {name: values[None]}) for name, values in tensors.items()]
    damaged += [(config, tensors | {name: values[1:]}) for name, values in tensors.items()]
    damaged += [({k: v for k, v in config.items() if k != key}, tensors) for key in config]
    if kind == "GINConv":
        for step in ({"op": "erf"}, {"op": "elu", "arguments": ["a"]}, {"op": "linear"}):
            damaged.append((config | {"nn": [step | {"path": ".1"}]}, tensors))
        damaged.append((config, tensors | {"nn.2.weight": torch.ones(OUT, OUT + 1)}))
    for parts in damaged:
        with pytest.raises(ValueError, match="is a damaged model"):
            reload(Changed(Saved(kind, *parts)))
