"""Calls with no fused form run PyG's code, and say so once."""

import copy
import pickle

import pytest
import torch
from torch_geometric.nn import aggr

import longtail.pyg
from pyg.pairs import (
    EDGES,
    LAYERS,
    LIBRARIES,
    NODES,
    WIDTH,
    agree,
    both,
    fused,
    layer,
    layers,
    rows,
    unfused,
)
from support import run_python, torchscript

BY_DESTINATION = EDGES[:, EDGES[1].argsort()]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("SAGEConv", {"aggr": "lstm"}, "LSTMAggregation"),
        ("SAGEConv", {"aggr": ["mean", "max"]}, "MultiAggregation"),
        ("GCNConv", {"aggr": "max"}, "MaxAggregation"),
        ("GATConv", {"aggr": "mean"}, "MeanAggregation"),
        ("GCNConv", {"decomposed_layers": 2}, "decomposed_layers"),
    ],
    ids=str,
)
def test_options(name, options, cause):
    theirs, ours = layers(name, **options)
    with unfused(cause):
        for _ in range(2):
            torch.testing.assert_close(ours(x := rows(), BY_DESTINATION), theirs(x, BY_DESTINATION))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("step", ["message", "aggregate", "propagate"])
def test_hooks_until_they_are_removed(name, step):
    pair = layers(name)
    registers = (getattr(conv, f"register_{step}_forward_hook") for conv in pair)
    handles = [register(lambda conv, inputs, out: out.tanh()) for register in registers]
    agree(pair, rows(), EDGES, cause=f"a hook on {step}")
    for handle in handles:
        handle.remove()
    agree(pair, rows(), EDGES)


def test_other_hooks_and_replaced_methods():
    for change, cause in [
        (lambda c: c.register_edge_update_forward_hook(lambda c, i, out: -out), "edge_update"),
        (lambda c: c.aggr_module.register_forward_hook(lambda c, i, out: -out), "aggr_module"),
        (lambda c: setattr(c, "message", lambda x_j, alpha: -x_j), "message has been replaced"),
    ]:
        for conv in (pair := layers("GATConv")):
            change(conv)
        agree(pair, rows(), EDGES, cause=cause)


def test_subclasses():
    class Squares:
        def message(self, x_j):
            return x_j.square()

    def with_message(library):
        return type("Squared", (Squares, library.SAGEConv), {})(WIDTH, WIDTH)

    def with_forward(library):
        class Activated(library.SAGEConv):
            def forward(self, x, edge_index):
                return self.activation(super().forward(x, edge_index))

        class Deeper(Activated):
            pass

        Activated(WIDTH, WIDTH)
        conv = Deeper(WIDTH, WIDTH)
        conv.activation = torch.nn.Tanh()
        return conv

    agree(both(with_message), rows(), EDGES, cause="its class overrides message")
    agree(both(with_forward), rows(), EDGES)


def test_gat_edge_features_and_weights():
    features = torch.randn(EDGES.shape[1], 2, dtype=torch.float64)
    agree(layers("GATConv", edge_dim=2), rows(), EDGES, features, cause="edge features")
    pair = layers("GATConv")
    agree(pair, rows(), EDGES, return_attention_weights=True, cause="attention weights")


@pytest.mark.filterwarnings("ignore:Sparse")
def test_unusual_inputs():
    agree(layers("GINConv"), torch.randint(9, (NODES, WIDTH)), EDGES, cause="torch.int64")
    agree(layers("SAGEConv", node_dim=0), rows(NODES, 2), EDGES, cause="node_dim")
    pair = layers("SAGEConv", flow="target_to_source")
    agree(pair, (rows(), rows()), EDGES, cause="flow")
    matrix = torch.rand(NODES, NODES, dtype=torch.float64).to_sparse_csr()
    agree(layers("SAGEConv", aggr=aggr.SumAggregation()), rows(), matrix, cause="named by aggr")
    with unfused("device meta"):
        conv = longtail.pyg.SAGEConv(WIDTH, 2).to("meta")
        assert conv(torch.empty(NODES, WIDTH, device="meta"), EDGES.to("meta")).shape == (NODES, 2)


@pytest.mark.filterwarnings("error:longtail.pyg")
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, edges: (x, edges + 5),
        lambda x, edges: (x, edges - 1),
        lambda x, edges: (x, edges.float()),
        lambda x, edges: (x, edges[0]),
        lambda x, edges: (x, edges.tolist()),
        lambda x, edges: (x[:, :3], edges),
        lambda x, edges: (x[:, 0], edges),
        lambda x, edges: ((x, x[:2]), edges),
    ],
)
def test_bad_input_raises_what_pyg_raises(name, spoil):
    errors = []
    for conv in layers(name):
        with pytest.raises(Exception) as raised:  # noqa: PT011
            conv(*spoil(rows(), EDGES))
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]


def test_a_size_that_does_not_fit():
    with pytest.raises(ValueError, match="Encountered tensor with size 9"):
        layers("SAGEConv", root_weight=False)[1](rows(), EDGES, (NODES, 5))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["GraphSAGE", "GCN", "GIN"])  # PyG's own GAT does not compile.
def test_torchscript_leaves_the_model_fused(name):
    theirs, ours = both(lambda library: getattr(library, name)(WIDTH, WIDTH, 2))
    with unfused("TorchScript"):
        scripted = torchscript().script(ours)
    torch.testing.assert_close(scripted(x := rows(), EDGES), theirs(x, EDGES))
    agree((theirs, ours), x, EDGES)


@pytest.mark.parametrize("name", LAYERS)
def test_copies(name):
    theirs, ours = layers(name, **{"cached": True} if name == "GCNConv" else {})
    with fused():
        ours(rows(), EDGES), ours(rows(), EDGES)
    for copied in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert type(copied) is type(ours)
        agree((theirs, copied), rows(), EDGES)


def test_a_pickle_in_a_new_process(tmp_path):
    """PyG's classes are used first there, and have generated their `propagate`."""
    convs = [layer(LIBRARIES[1], name) for name in LAYERS]
    torch.save((convs, EDGES), tmp_path / "layers.pt")
    code = f"""
import torch, torch_geometric.nn as theirs
from torch_geometric.explain.algorithm.utils import set_masks
theirs.SAGEConv(1, 1), theirs.GCNConv(1, 1), theirs.GATConv(1, 1), theirs.GINConv(abs)
convs, edges = torch.load({str(tmp_path / "layers.pt")!r}, weights_only=False)
for conv in convs:
    set_masks(conv, mask := torch.ones(edges.shape[1], requires_grad=True), edges)
    conv(torch.randn({NODES}, {WIDTH}), edges).sum().backward()
    print(mask.grad.any().item())
"""
    assert run_python(code).stdout.split() == ["True"] * 4


def test_without_pyg_the_error_names_the_extra():
    code = """
import sys
sys.modules["torch_geometric"] = None
try:
    import longtail.pyg
except ImportError as error:
    print(error)
"""
    assert "pip install '.[pyg]'" in run_python(code).stdout
