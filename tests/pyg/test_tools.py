"""PyG's tools and torch's, on the fused layers."""

import functools

import pytest
import torch
import torch_geometric.nn as theirs
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import get_embeddings, get_num_hops

import longtail.pyg
from pyg.pairs import (
    EDGES,
    HEADS,
    LAYERS,
    MODELS,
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
from pyg.typed import METADATA, TYPED_EDGES, Net, explainer_of, typed_rows
from support import is_torch_before

BIPARTITE = [("SAGEConv", {}), ("GATConv", {"add_self_loops": False}), ("GINConv", {})]


def models(name, **options):
    def build(library):
        heads = {"heads": HEADS, "concat": False} if name == "GAT" else {}
        return getattr(library, name)(WIDTH, WIDTH, 2, **heads, **options)

    return both(build)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "options", [{}, {"norm": "batch_norm", "jk": "cat", "act": "elu"}], ids=str
)
def test_models(name, options):
    pair = models(name, **options)
    assert repr(pair[0]) == repr(pair[1])
    agree(pair, rows(), EDGES)
    agree(pair, rows(), EDGES, torch.rand(EDGES.shape[1], dtype=torch.float64))  # Only GCN's count.


def test_gat_v2_is_pygs():
    with unfused("GATv2Conv has no fused form"):
        assert type(longtail.pyg.GAT(WIDTH, WIDTH, 2, v2=True).convs[0]) is theirs.GATv2Conv


@pytest.mark.parametrize("name", MODELS)
def test_trim_to_layer(name):
    edges = torch.tensor([[2, 3, 4, 5, 6, 7, 8], [0, 0, 1, 2, 2, 3, 4]])
    hops = {"num_sampled_nodes_per_hop": [2, 3, 4], "num_sampled_edges_per_hop": [3, 4]}
    agree(models(name), rows(), edges, **hops)


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_of_small_graphs(name):
    graphs = [Data(rows(n).detach(), torch.randint(n, (2, 2 * n - 2))) for n in (1, 4, 2, 6)]
    batch = Batch.from_data_list(graphs)
    agree(models(name, norm="graph_norm"), batch.x, batch.edge_index, batch=batch.batch)


def test_inference_by_layers():
    data = Data(rows().detach(), EDGES)
    loader = longtail.pyg.NeighborLoader(data, [-1], batch_size=4)
    expected, ours = (model.eval() for model in models("GraphSAGE"))
    with fused():
        torch.testing.assert_close(ours.inference(loader), expected(data.x, EDGES))


@pytest.mark.parametrize(("name", "options"), BIPARTITE, ids=str)
def test_to_hetero(name, options):
    def build(library):
        return theirs.to_hetero(Net(layer(library, name, -1, **options)), METADATA)

    agree(both(build), typed_rows(), TYPED_EDGES)


def test_to_hetero_of_a_model():
    pair = both(lambda library: theirs.to_hetero(library.GraphSAGE(WIDTH, WIDTH, 2), METADATA))
    agree(pair, typed_rows(), TYPED_EDGES)


def test_to_hetero_with_bases():
    pair = both(lambda lib: theirs.to_hetero_with_bases(Net(layer(lib, "SAGEConv")), METADATA, 2))
    agree(pair, typed_rows(), TYPED_EDGES, cause="a hook on message")


def test_hetero_conv():
    def build(library):
        names = zip(METADATA[1], ["GCNConv", "SAGEConv", "GINConv"], strict=True)
        return theirs.HeteroConv({relation: layer(library, name) for relation, name in names})

    agree(both(build), typed_rows(), TYPED_EDGES)
    with pytest.raises(ValueError, match="add_self_loops"):
        theirs.HeteroConv({METADATA[1][1]: layer(longtail.pyg, "GATConv")})


def test_sequential_and_its_embeddings():
    def build(library):
        steps = [(layer(library, name), "x, edges -> x") for name in LAYERS]
        return theirs.Sequential("x, edges", steps)

    pair, x = both(build), rows()
    agree(pair, x, EDGES)
    assert get_num_hops(pair[1]) == len(LAYERS)
    torch.testing.assert_close(*(get_embeddings(model, x, EDGES) for model in pair))


@pytest.mark.parametrize("name", LAYERS)
def test_a_mask_until_it_is_cleared(name):
    mask = torch.nn.Parameter(torch.randn(EDGES.shape[1], dtype=torch.float64))
    for conv in (pair := layers(name)):
        set_masks(conv, mask, EDGES)
    agree(pair, rows(), EDGES, cause="explainer")
    for conv in pair:
        clear_masks(conv)
    agree(pair, rows(), EDGES)


@pytest.mark.parametrize("name", MODELS)
def test_gnn_explainer(name):
    x, found = rows(dtype=torch.float32).detach(), []
    with unfused("explainer"):
        for model in models(name):
            torch.manual_seed(3)
            explanation = explainer_of(model.float(), "object")(x, EDGES, index=0)
            found.append((explanation.edge_mask, explanation.node_mask))
    assert found[0][0].any()
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


class Mixed(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.convs = torch.nn.ModuleList(layer(library, name) for name in LAYERS)

    def forward(self, x, edge_index):
        for conv in self.convs:
            x = conv(x, edge_index)
        return x


def test_compile_and_export():
    expected, ours = both(Mixed)
    agree((expected, torch.compile(ours, backend="aot_eager", fullgraph=True)), rows(), EDGES)
    program = torch.export.export(ours, (rows(), EDGES))
    assert "longtail.attention" in str(program.graph)
    with fused():
        torch.testing.assert_close(program.module()(x := rows(), EDGES), expected(x, EDGES))


@pytest.mark.parametrize(
    ("name", "options", "shape", "cause"),
    [
        ("SAGEConv", {"aggr": "std"}, (NODES,), "StdAggregation"),
        ("SAGEConv", {"aggr": "max"}, (NODES,), "gradient of max"),
        ("GINConv", {}, (2, NODES), None),
    ],
    ids=str,
)
def test_no_path_breaks_a_compiled_graph(name, options, shape, cause):
    if cause == "gradient of max" and is_torch_before(2, 8):
        pytest.skip("its compiler cannot read an exception's message")
    expected, ours = layers(name, **options)
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    agree((expected, compiled), rows(*shape), EDGES, cause=cause)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_weighted_matrix_under_compile():
    expected, ours = layers("SAGEConv")
    matrix = torch.rand(NODES, NODES, dtype=torch.float64).to_sparse_csr()
    agree((expected, torch.compile(ours, backend="eager")), rows(), matrix)


def test_ties_in_forward_mode():
    x, slopes = rows().detach().round(), []
    with unfused("gradient of max"):
        for conv in layers("SAGEConv", aggr="max"):
            slopes.append(torch.func.jvp(functools.partial(conv, edge_index=EDGES), (x,), (x + 1,)))
    torch.testing.assert_close(*slopes)
