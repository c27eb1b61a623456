"""`lt.save_model` serves what the layers compute, or refuses."""

import pytest
import torch
from torch_geometric.nn import aggr

import longtail as lt
import longtail.pyg
from pyg.pairs import EDGES, LAYERS, MODELS, WIDTH, layer, rows

X = rows(dtype=torch.float32).detach()


def check_served(module, tmp_path):
    module(X, EDGES)  # For lazy sizes, and a norm's statistics.
    lt.save_model({"part": module}, tmp_path / "model")
    served = lt.load_model(tmp_path / "model")["part"](X.numpy(), EDGES.numpy())
    expected = module.eval()(X, EDGES)
    torch.testing.assert_close(torch.from_numpy(served), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in LAYERS],
        ("SAGEConv", {"aggr": aggr.SumAggregation(), "normalize": True}),
        ("GINConv", {"aggr": aggr.MeanAggregation()}),
        ("GATConv", {"residual": True, "concat": True, "fill_value": "mul"}),
    ],
    ids=str,
)
def test_layers(name, options, tmp_path):
    check_served(layer(longtail.pyg, name, -1, **options), tmp_path)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "options",
    [{"act": None}, {"norm": "batch_norm", "jk": "max", "act_first": True, "dropout": 0.5}],
    ids=str,
)
def test_models(name, options, tmp_path):
    check_served(getattr(longtail.pyg, name)(WIDTH, WIDTH, 2, **options), tmp_path)


class Doubled(longtail.pyg.GCNConv):
    def forward(self, x, edge_index):
        return 2 * super().forward(x, edge_index)


class Headed(longtail.pyg.GCN):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).softmax(1)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: longtail.pyg.SAGEConv(2, 2, "lstm"), "LSTMAggregation"),
        (lambda: longtail.pyg.SAGEConv(-1, 2), "no weights yet"),
        (lambda: longtail.pyg.GCNConv(2, 2, flow="target_to_source"), "flow"),
        (lambda: longtail.pyg.GATConv(2, 2, edge_dim=1, fill_value="mul"), "fill_value='mul'"),
        (lambda: Doubled(2, 2), "forward of its own"),
        (lambda: Headed(2, 2, 2), "forward of its own"),
        (lambda: longtail.pyg.GCN(2, 2, 2, norm="graph_norm"), "norms.0 is GraphNorm"),
        (lambda: longtail.pyg.GCN(2, 2, 2, norm="layer_norm"), "norms.0 is LayerNorm"),
        (lambda: longtail.pyg.GAT(2, 2, 2, v2=True), "GATv2Conv"),
    ],
)
@pytest.mark.filterwarnings("ignore:longtail.pyg")
def test_refusals(build, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        lt.save_model({"part": build()}, tmp_path / "model")
