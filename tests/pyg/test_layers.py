"""The fused calls give PyG's values and gradients."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from torch_geometric.nn import aggr

import longtail as lt
import longtail.pyg
from pyg.pairs import EDGES, LAYERS, NODES, WIDTH, agree, both, fused, layer, layers, rows
from support import torchscript

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Converting sparse")

PAIRED = ["SAGEConv", "GATConv", "GINConv"]
OPTIONS = [
    *[(name, {}) for name in LAYERS],
    *[(name, {"flow": "target_to_source"}) for name in LAYERS],
    *[(name, {"aggr": aggr}) for name in ("SAGEConv", "GINConv") for aggr in ("add", "max", "min")],
    ("SAGEConv", {"aggr": aggr.SumAggregation()}),
    ("SAGEConv", {"normalize": True, "project": True, "bias": False}),
    ("SAGEConv", {"root_weight": False, "node_dim": 0}),
    ("GCNConv", {"improved": True}),
    ("GCNConv", {"add_self_loops": False}),
    ("GCNConv", {"normalize": False, "bias": False}),
    ("GATConv", {"concat": True, "residual": True, "negative_slope": 0.5}),
    ("GATConv", {"add_self_loops": False, "bias": False, "edge_dim": 2}),
    ("GINConv", {"aggr": aggr.MeanAggregation(), "train_eps": False}),
]


def weights(count=EDGES.shape[1], dtype=torch.float64):
    return (torch.rand(count, dtype=dtype) + 0.5).requires_grad_()


def matrix(layout, size=(NODES, NODES)):
    """A COO one keeps its repeated entries."""
    coo = torch.sparse_coo_tensor(EDGES.flip(0), weights().detach(), size, check_invariants=True)
    return coo if layout == torch.sparse_coo else coo.coalesce().to_sparse(layout=layout)


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_options(name, options):
    theirs, ours = pair = layers(name, **options)
    assert isinstance(ours, type(theirs))
    assert (repr(ours), list(ours.state_dict())) == (repr(theirs), list(theirs.state_dict()))
    agree(pair, rows(), EDGES)
    agree(pair, rows().detach(), EdgeIndex(EDGES, sparse_size=(NODES, NODES)).sort_by("col")[0])


@pytest.mark.parametrize("name", LAYERS)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=12))
def test_any_edges(name, edges):
    edge_index = torch.tensor(edges, dtype=torch.int64).reshape(-1, 2).T
    theirs, ours = layers(name)
    if name == "GATConv" or edges:
        agree((theirs, ours), rows(5), edge_index)
    torch.testing.assert_close(ours(x := rows(5), edge_index), theirs(x, edge_index))


@pytest.mark.parametrize("name", PAIRED)
def test_pairs_and_sizes(name):
    pair, x = layers(name), rows()
    agree(pair, (x, rows(5)), EDGES)
    agree(pair, [x, rows(12)], EDGES, size=(NODES, 12))
    agree(pair, (x, None), EDGES)
    agree(pair, (x, None), EDGES, size=(NODES, 5))
    agree(pair, (x, rows(5)), matrix(torch.sparse_csr, (5, NODES)))
    agree(pair, (x, None), matrix(torch.sparse_csr, (5, NODES)))
    pair = layers(name, add_self_loops=False) if name == "GATConv" else pair
    agree(pair, (x, None), EDGES, size=(None, 5))
    agree(pair, (x, None), EdgeIndex(EDGES, sparse_size=(NODES, 6)), size=(NODES, 5))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in LAYERS],
        ("SAGEConv", {"aggr": "max"}),
        ("GCNConv", {"improved": True}),
        ("GCNConv", {"normalize": False}),
        ("GCNConv", {"cached": True}),
    ],
    ids=str,
)
def test_the_values_of_a_sparse_matrix(name, options, layout):
    agree(layers(name, **options), rows(), matrix(layout))


@pytest.mark.parametrize("name", ["SAGEConv", "GINConv"])  # PyG's GCNConv has none.
def test_the_gradient_of_a_sparse_matrix(name):
    def from_values(conv, inputs):
        x, values = inputs
        return x, torch.sparse_coo_tensor(indices, values, (NODES, NODES), is_coalesced=True)

    indices = matrix(torch.sparse_coo).coalesce().indices()
    for conv in (pair := layers(name)):
        conv.register_forward_pre_hook(from_values)
    agree(pair, rows(), weights(indices.shape[1]))


@pytest.mark.parametrize("options", [{}, {"improved": True}, {"normalize": False}], ids=str)
def test_gcn_weights(options):
    pair = layers("GCNConv", **options)
    agree(pair, rows(), EDGES, weights())
    agree(pair, rows(), EDGES[:, 4:], weights(EDGES.shape[1] - 4))  # No loop is repeated.
    agree(pair, rows(), EDGES, weights().detach())
    agree(pair, rows(), matrix(torch.sparse_csr), weights().detach())  # PyG ignores these.
    agree(layers("GCNConv", dtype=torch.float32), rows(dtype=torch.float32), EDGES, weights())


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_gcn_keeps_its_first_graph_in_pygs_cache(flow):
    theirs, ours = pair = layers("GCNConv", cached=True, flow=flow)
    agree(pair, rows(), EDGES, weights().detach())
    torch.testing.assert_close(ours._cached_edge_index, theirs._cached_edge_index)
    for _ in range(2):
        agree(pair, rows(), EDGES[:, :3])
    theirs._cached_edge_index = ours._cached_edge_index = None
    for _ in range(2):
        agree(pair, rows(), EDGES[:, 5:])
    for change in (
        lambda edges, values: (edges, values.mul_(2)),
        lambda edges, values: (edges.flip(0), values),
        lambda edges, values: (edges[:, :4], values[:4]),
    ):
        for conv in pair:
            conv._cached_edge_index = change(*conv._cached_edge_index)
        agree(pair, rows(), EDGES)


def test_gcn_may_fill_its_cache_under_a_checkpoint():
    x = rows()
    found = [
        torch.autograd.grad(checkpoint(conv, x, EDGES, use_reentrant=False).sum(), x)
        for conv in layers("GCNConv", cached=True)
    ]
    torch.testing.assert_close(*found)


class Repeated(nn.Module):
    _steps = 3  # Our own modules have a method of this name.

    def forward(self, x):
        return self._steps * x


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.utils.spectral_norm(nn.Linear(WIDTH, WIDTH)), nn.Tanh()),
        lambda: parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
        lambda: torchscript().trace(nn.Linear(WIDTH, WIDTH), torch.ones(1, WIDTH)),
        Repeated,
    ],
)
def test_gin_runs_any_module_once(build):
    agree(both(lambda library: library.GINConv(build())), rows(), EDGES)


@pytest.mark.parametrize("library", [lt.nn, longtail.pyg])
def test_the_output_of_gat_is_no_view(library):
    conv, shift = layer(library, "GATConv", concat=True), torch.zeros(1, requires_grad=True)
    with torch.no_grad():
        frozen = conv(rows(dtype=torch.float32), EDGES)
    assert frozen.add_(shift).requires_grad
    assert not conv(rows(dtype=torch.float32), EDGES).detach_().requires_grad


@pytest.mark.parametrize("share", [-0.5, 1.5])
def test_gat_refuses_a_dropout_that_is_no_share(share):
    for conv in layers("GATConv", dropout=share):
        with pytest.raises(ValueError, match="dropout probability"):
            conv(rows(), EDGES)


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
def test_sparse_features(name):
    agree(layers(name), rows().detach().relu().to_sparse(), EDGES)


@pytest.mark.parametrize("name", ["SAGEConv", "GCNConv", "GINConv"])
def test_a_batch_of_features_on_one_graph(name):
    agree(layers(name), rows(1, 2, NODES), EDGES)
    if name != "GCNConv":
        agree(layers(name, aggr="max"), (rows(2, NODES), rows(2, 5)), EDGES)


@pytest.mark.parametrize("name", ["SAGEConv", "GINConv"])
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_ties_share_their_gradient(name, reduce):
    pair, x = layers(name, aggr=reduce), rows().detach().round().requires_grad_()
    agree(pair, x, EDGES)
    agree(pair, x, matrix(torch.sparse_csr).bool().double())  # Here the first takes all.
    second = []
    for conv in pair:
        (slope,) = torch.autograd.grad(conv(x, EDGES).sin().sum(), x, create_graph=True)
        second.append(torch.autograd.grad(slope.square().sum(), x))
    torch.testing.assert_close(*second)


def test_ties_on_many_threads(set_threads):
    x, edges = rows(3000).detach().round().requires_grad_(), torch.randint(3000, (2, 40_000))
    set_threads(2)
    agree(layers("SAGEConv", aggr="max", project=True), x, edges)


@pytest.mark.parametrize(
    ("name", "options"),
    [*[(name, {}) for name in LAYERS], ("GATConv", {"residual": True})],
    ids=str,
)
def test_lazy_sizes_draw_pygs_weights(name, options):
    theirs, ours = pair = layers(name, -1, **options)
    agree(pair, rows(), EDGES)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in LAYERS],
        ("SAGEConv", {"normalize": True}),
        ("GCNConv", {"normalize": False, "bias": False}),
    ],
    ids=str,
)
def test_autocast_gives_pygs_types(name, options):
    theirs, ours = layers(name, dtype=torch.float32, **options)
    x = rows(dtype=torch.float32)
    with torch.autocast("cpu"), fused():
        torch.testing.assert_close(ours(x, EDGES), theirs(x, EDGES), atol=0.05, rtol=0.05)


def test_gin_promotes_its_features():
    agree(layers("GINConv"), rows(dtype=torch.float32), EDGES, tolerance=1e-5)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("change", ["hook", "prune", "replace"])
def test_inner_layers_that_a_user_has_changed(name, change):
    def build(library):
        conv = layer(library, name)
        path = {"SAGEConv": "lin_r", "GINConv": "nn.0"}.get(name, "lin")
        inner = conv.get_submodule(path)
        if change == "hook":
            inner.register_forward_hook(lambda module, inputs, out: out.tanh())
        elif change == "prune":
            prune.l1_unstructured(inner, "weight", 0.5)
        else:
            conv.set_submodule(path, nn.Linear(WIDTH, inner.out_channels))
        return conv

    agree(both(build), rows(), EDGES)


def test_gat_drops_attention_only_in_training():
    theirs, ours = layers("GATConv", dropout=0.5)
    x = rows()
    assert not torch.equal(ours(x, EDGES), ours(x, EDGES))
    agree((theirs.eval(), ours.eval()), x, EDGES, torch.ones(EDGES.shape[1], 2))
