import copy
import gc
import weakref

import numpy as np
import pytest
import torch
import torch_geometric as pyg
from torch.nn import functional

import longtail as lt
from layers import (
    IN,
    NODES,
    OUT,
    assert_same,
    edge_index,
    random_features,
    sparse_features,
    twins,
)
from longtail.frontends.torch import conversions
from longtail.frontends.torch.conversions import adjacency_of, graph_of_matrix

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR|CSC|invariant)")


def both(*arguments, **options):
    torch.manual_seed(0)
    return twins(lt.nn.SAGEConv(*arguments, **options), pyg.nn.SAGEConv(*arguments, **options))


def adjacency(edges, values):
    return torch.sparse_coo_tensor(edges.flip(0), values, (NODES, NODES))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "add", "bias": False},
        {"aggr": "sum", "root_weight": False},
        {"aggr": "max", "project": True},
        {"aggr": "min"},
        {"normalize": True},
    ],
    ids=str,
)
def test_outputs_and_gradients_equal_pygs(options):
    ours, theirs = both(IN, OUT, **options)
    x, edges = random_features().requires_grad_(), edge_index()
    assert_same(ours(x, edges), ours, theirs(x, edges), theirs, x)


@pytest.mark.parametrize("has_destinations", [True, False])
def test_bipartite_pairs_and_size_equal_pygs(has_destinations):
    ours, theirs = both((IN, OUT), OUT)
    x, edges = random_features().requires_grad_(), edge_index(NODES, 25)
    arguments = (x, random_features(25, OUT) if has_destinations else None), edges, (NODES, 25)
    assert_same(ours(*arguments), ours, theirs(*arguments), theirs, x)


def test_lazy_sizes_come_from_the_first_call_or_from_a_state_dict():
    pair, edges = (random_features(), random_features(25, OUT)), edge_index(NODES, 25)
    first = lt.nn.SAGEConv((-1, -1), OUT)
    optimizer = torch.optim.SGD(first.parameters(), lr=1)
    with torch.inference_mode():
        before = first(pair, edges)
    first(pair, edges).sum().backward()
    optimizer.step()
    assert not torch.equal(first(pair, edges), before)
    theirs, _ = twins(pyg.nn.SAGEConv((-1, -1), OUT), first)
    ours, _ = twins(lt.nn.SAGEConv(-1, OUT), theirs)
    torch.testing.assert_close([ours(pair, edges), theirs(pair, edges)], [first(pair, edges)] * 2)
    ours.reset_parameters()
    assert not torch.equal(ours.lin_r.weight, first.lin_r.weight)


@pytest.mark.parametrize(
    "form",
    [
        lambda edges: lt.Graph.from_edges(*edges, num_nodes=NODES),
        lambda edges: edges.int().t().contiguous().t(),
        lambda edges: pyg.EdgeIndex(edges),
        lambda edges: adjacency(edges, torch.ones(edges.shape[1])),
        lambda edges: adjacency(edges, torch.ones(edges.shape[1])).to_sparse_csr(),
        lambda edges: adjacency(edges, torch.ones(edges.shape[1])).to_sparse_csc(),
    ],
)
def test_every_form_of_graph_gives_the_same(form):
    conv, x, edges = lt.nn.SAGEConv(IN, OUT), random_features(), edge_index()
    torch.testing.assert_close(conv(x, form(edges)), conv(x, edges))


def test_edge_weights_and_sparse_values_equal_pygs_weighted_layer():
    ours, theirs = twins(lt.nn.SAGEConv(IN, OUT), pyg.nn.SAGEConv(IN, OUT))
    x, edges = random_features(), edge_index()
    weights = random_features(edges.shape[1], 1)[:, 0].requires_grad_()

    def expected():
        mean = pyg.utils.scatter(x[edges[0]] * weights[:, None], edges[1], 0, NODES, "mean")
        return theirs.lin_l(mean) + theirs.lin_r(x)

    assert_same(ours(x, edges, edge_weight=weights), ours, expected(), theirs, weights)
    assert_same(ours(x, adjacency(edges, weights).coalesce()), ours, expected(), theirs, weights)
    constant = adjacency(edges, weights.detach()).to_sparse_csr()
    torch.testing.assert_close([ours(x, constant), theirs(x, constant)], [expected()] * 2)


def test_a_conversion_is_reused_only_while_the_tensor_is_unchanged(monkeypatch):
    monkeypatch.setattr(conversions, "_FEW_EDGES", 0)
    conv, x, edges = lt.nn.SAGEConv(IN, OUT), random_features(), edge_index()
    matrix = adjacency(edges, torch.ones(edges.shape[1])).to_sparse_csr()
    assert adjacency_of(edges, (NODES, NODES)) is adjacency_of(edges, (NODES, NODES))
    assert graph_of_matrix(matrix, "m")[0] is graph_of_matrix(matrix, "m")[0]
    # Writes through NumPy leave torch's version counter as it was.
    for given, part in (
        (edges, edges[0]),
        (matrix, matrix.col_indices()),
        (matrix, matrix.values()),
    ):
        before = conv(x, given)
        part.numpy()[-1] = (part[-1] + 1) % NODES
        assert not torch.equal(conv(x, given), before)
        assert torch.equal(conv(x, given), conv(x, given.clone()))


def test_a_conversion_goes_with_its_tensor():
    edges = edge_index().repeat(1, 99)
    graph = weakref.ref(adjacency_of(edges, (NODES, NODES)).segments.columns)
    assert graph() is not None
    del edges
    gc.collect()
    assert graph() is None


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "relu", "normalize": True},
        {"aggr": "gcn"},
        {"aggr": "max", "project": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_sparse_features_give_what_dense_ones_do(options, layout):
    conv, x, edges = lt.nn.SAGEConv(IN, OUT, **options), sparse_features(), edge_index()
    sparse = x.to_sparse(layout=layout)
    assert_same(conv(sparse, edges), conv, conv(x, edges), conv)
    assert_same(conv((x, sparse), edges), conv, conv(x, edges), conv)


def test_read_only_arrays_are_features():
    conv, x, edges = lt.nn.SAGEConv(IN, OUT), random_features(), edge_index()
    mapped = np.frombuffer(x.numpy().tobytes(), np.float32).reshape(x.shape)
    assert torch.equal(conv(mapped, edges), conv(x, edges))


def sequential(library):
    layers = [(library.nn.SAGEConv(IN, OUT), "x, edge_index -> x"), torch.nn.ReLU(inplace=True)]
    layers.append((library.nn.SAGEConv(OUT, OUT), "x, edge_index -> x"))
    return pyg.nn.Sequential("x, edge_index", layers)


def test_twenty_training_steps_inside_pygs_sequential_equal_pygs():
    x, edges, labels = random_features(), edge_index(), torch.arange(NODES) % OUT
    runs = []
    for model in twins(sequential(lt), sequential(pyg)):
        optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
        for _ in range(20):
            optimizer.zero_grad()
            losses.append(functional.cross_entropy(model(x, edges), labels))
            losses[-1].backward()
            optimizer.step()
        runs.append((losses, model.state_dict()))
    torch.testing.assert_close(*runs)
    assert losses[-1] < 0.8 * losses[0]


def test_compiles_as_one_graph_and_follows_new_and_changed_edges():
    model = lt.nn.GraphSAGE(IN, OUT, 2)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    x, edges = random_features().requires_grad_(), edge_index()
    for _ in range(2):
        assert_same(compiled(x, edges), model, model(x, edges), model, x)
        edges[0, 0] = NODES - 1
    graph = lt.Graph.from_edges(*edges, num_nodes=NODES)
    assert_same(compiled(x, graph), model, model(x, graph), model, x)
    x, edges = random_features(25), edge_index(25, 25)
    out = compiled(x, edges.clone())  # The backward pass outlives this tensor.
    gc.collect()
    assert_same(out, model, model(x, edges), model)


def test_autocast_gives_bfloat16_outputs_and_float32_gradients():
    conv, x, edges = lt.nn.SAGEConv(IN, OUT), random_features(), edge_index()
    exact = copy.deepcopy(conv)
    with torch.autocast("cpu"):
        out = conv(x, edges)
    assert out.dtype == torch.bfloat16
    out.square().mean().backward()
    exact(x, edges).square().mean().backward()
    torch.testing.assert_close(conv.lin_l.weight.grad, exact.lin_l.weight.grad, rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggr": "lstm"}, "aggr 'lstm' has no fused kernel"),
        ({"aggr": ["mean", "max"]}, r"aggr \['mean', 'max'\]"),
        ({"aggr": pyg.nn.aggr.StdAggregation()}, "StdAggregation"),
        ({"activation": "gelu"}, "not 'gelu'"),
        ({"in_channels": -1, "project": True}, "needs a known in_channels"),
        ({"in_channels": -2}, "in_channels must be at least -1"),
    ],
)
def test_bad_layers_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lt.nn.SAGEConv(**{"in_channels": IN, "out_channels": OUT, **options})


X, EDGES = random_features(), edge_index()


@pytest.mark.parametrize(
    ("aggr", "arguments", "message"),
    [
        ("mean", (X, EDGES.t()), r"shape \(2, edges\)"),
        ("mean", (X, EDGES.float()), r"edge_index must hold integers"),
        ("mean", (X, EDGES.tolist()), "must be a Graph"),
        ("mean", (X[:9], EDGES), r"edge_index\[0\]\[\d+\] is 39"),
        ("mean", (X[:, :5], EDGES), "x has 5 columns"),
        ("mean", (X[None], EDGES), r"shape \(nodes, width\)"),
        ("mean", (X, EDGES, (9, None)), r"size is \(9, None\)"),
        ("gcn", ((X, None), EDGES), r"x\[1\] is None"),
        ("max", (X.to_sparse(), EDGES), "needs dense sources"),
    ],
)
def test_bad_calls_are_refused(aggr, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lt.nn.SAGEConv(IN, OUT, aggr)(*arguments)


def test_gradients_can_be_flattened_without_a_copy():
    conv = lt.nn.SAGEConv(5, 3)
    out = conv(torch.randn(4, 5), torch.tensor([[0, 1], [1, 2]]))
    gradients = torch.autograd.grad(out.sum(), list(conv.parameters()))
    assert len(torch.nn.utils.parameters_to_vector(gradients)) == 33
