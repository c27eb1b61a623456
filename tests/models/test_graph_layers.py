import numpy as np
import pytest
import torch
from scipy import sparse

import longtail as lt
from layers import IN, NODES, OUT, edge_index, random_features, sparse_features


def assert_equal(served, trained):
    assert isinstance(served, np.ndarray)
    np.testing.assert_allclose(served, trained.detach().numpy(), atol=2e-6)


class StaysSparse(sparse.csr_array):
    def toarray(self, *arguments, **options):
        raise AssertionError("the features were made dense")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "add", "bias": False},
        {"aggr": "gcn", "activation": "relu"},
        {"aggr": "max", "project": True},
        {"normalize": True, "root_weight": False},
    ],
)
def test_a_layer_gives_the_same_for_dense_and_sparse_features(reload, options):
    layer, x, edges = lt.nn.SAGEConv(IN, OUT, **options), sparse_features(), edge_index()
    served, expected = reload(layer), layer(x, edges)
    assert_equal(served(x.double().numpy(), edges.numpy()), expected)
    assert_equal(served(StaysSparse(x.numpy()), lt.Graph.from_edges(*edges)), expected)


def test_pairs_weights_and_matrices(reload):
    layer, edges = lt.nn.SAGEConv((IN, OUT), OUT), edge_index(NODES, 7)
    x, own, weights = random_features(), random_features(7, OUT), torch.rand(edges.shape[1])
    served, expected = reload(layer), layer((x, own), edges, edge_weight=weights)
    pair = x.numpy(), sparse.csr_array(own.numpy())
    assert_equal(served(pair, edges.numpy(), edge_weight=weights.numpy()), expected)
    adj_t = sparse.coo_array((weights.numpy(), tuple(edges.numpy()[::-1])), shape=(7, NODES))
    assert_equal(served(pair, adj_t), expected)
    assert_equal(served((pair[0], None), edges, (NODES, 7)), layer((x, None), edges, (NODES, 7)))


@pytest.mark.parametrize(
    "options", [{}, {"update": "mlp"}, {"act": None}, {"act": torch.nn.ReLU(), "update": "mlp"}]
)
def test_a_model_on_a_graph_and_on_blocks(reload, options):
    model = lt.nn.GraphSAGE(IN, OUT, 2, dropout=0.5, **options).eval()
    served, x, graph = reload(model), sparse_features(), lt.Graph.from_edges(*edge_index())
    blocks = lt.NeighborSampler(graph, [2, 2]).sample([3, 1, 4])
    for features in (x.numpy(), StaysSparse(x.numpy())):
        assert_equal(served(features, graph), model(x, graph))
        assert_equal(served(features, blocks), model(x, blocks))
        assert_equal(served(features[blocks[0].sources], blocks, gathered=True), model(x, blocks))


@pytest.mark.parametrize("combine", ["mean", "max"])
def test_typed_relations(reload, combine):
    sizes = {"a.1": NODES, "b": 7}
    graphs = {
        (source, "to", "b"): lt.Graph.from_edges(*edge_index(size, 7), num_nodes=(size, 7))
        for source, size in sizes.items()
    }
    layer = lt.nn.HeteroSAGEConv(IN, OUT, graphs, combine=combine, activation="relu")
    served, x = reload(layer), {kind: sparse_features(size) for kind, size in sizes.items()}
    arrays = {"a.1": StaysSparse(x["a.1"].numpy()), "b": x["b"].numpy()}
    (block,) = lt.NeighborSampler(graphs, [2]).sample({"b": [5, 0], "a.1": [9]})
    for edges in (graphs, block):
        found, expected = served(arrays, edges, gathered=False), layer(x, edges, gathered=False)
        for kind in sizes:
            assert_equal(found[kind], expected[kind])


def test_bfloat16_weights_are_served_in_float32(reload):
    layer, x = lt.nn.SAGEConv(IN, OUT).bfloat16(), random_features()
    assert_equal(reload(layer)(x.numpy(), edge_index()), layer.float()(x, edge_index()))


def test_refusals(reload):
    with pytest.raises(ValueError, match="call it once"):
        reload(lt.nn.SAGEConv(-1, OUT))
    with pytest.raises(ValueError, match=r"act is .*cannot run"):
        reload(lt.nn.GraphSAGE(IN, OUT, 2, act=torch.sin))
    served, x = reload(lt.nn.SAGEConv(IN, OUT)), sparse.csr_array(sparse_features().numpy())
    with pytest.raises(ValueError, match="in_channels is 12"):
        served(x[:, :5], edge_index())
    x.indices[0] = 10**9
    with pytest.raises(ValueError, match="1000000000"):
        served(x, edge_index())
