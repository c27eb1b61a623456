import dataclasses

import pytest
import torch
import torch_geometric as pyg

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
from longtail.frontends.torch.dropout import dropout

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR|invariant)")
SEEDS = [7, NODES - 1, 0, 12]


def graph_and_full_blocks():
    graph = lt.Graph.from_edges(*edge_index(), num_nodes=NODES)
    return graph, lt.NeighborSampler(graph, [-1, -1]).sample(SEEDS)


@pytest.mark.parametrize("options", [{}, {"act": torch.tanh}, {"act": None}])
def test_equals_pygs_model(options):
    ours, theirs = twins(*(m.nn.GraphSAGE(IN, OUT, 3, OUT, **options) for m in (lt, pyg)))
    x, edges = random_features(), edge_index()
    assert_same(ours(x, edges), ours, theirs(x, edges), theirs)


def test_dropout_lies_between_the_layers():
    model, x, edges = lt.nn.GraphSAGE(IN, OUT, 2, dropout=0.5), random_features(), edge_index()
    torch.manual_seed(0)
    expected = model.convs[1](dropout(model.convs[0](x, edges), 0.5), edges)
    torch.manual_seed(0)
    assert_same(model(x, edges), model, expected, model)


@pytest.mark.parametrize("act", ["relu", torch.tanh])
def test_an_mlp_update_has_two_linear_maps_in_each_layer(act):
    model, x, edges = (
        lt.nn.GraphSAGE(IN, OUT, 2, 3, act=act, update="mlp"),
        random_features(),
        edge_index(),
    )
    act = torch.relu if act == "relu" else act
    first, _ = twins(pyg.nn.SAGEConv(IN, OUT), model.convs[0])
    second, _ = twins(pyg.nn.SAGEConv(OUT, OUT), model.convs[1])
    hidden = act(model.updates[0](act(first(x, edges))))
    torch.testing.assert_close(model(x, edges), model.updates[1](act(second(hidden, edges))))


@pytest.mark.parametrize("options", [{}, {"aggr": "gcn"}, {"project": True}], ids=str)
@pytest.mark.parametrize("layout", [None, torch.sparse_csr, torch.sparse_csc])
def test_full_blocks_give_the_whole_graphs_rows(options, layout):
    model, (graph, blocks) = lt.nn.GraphSAGE(IN, OUT, 2, **options), graph_and_full_blocks()
    dense = sparse_features()
    for gathered, x in ((False, dense), (True, dense[blocks[0].sources.tolist()])):
        x = x if layout is None else x.to_sparse(layout=layout)
        out = model(x, blocks, gathered=gathered)
        assert_same(out, model, model(dense, graph)[SEEDS], model)


def test_the_first_layer_copies_no_features_and_still_trains_them(monkeypatch):
    monkeypatch.delattr("longtail.nn.toolkit.take_rows")
    model, (graph, blocks) = lt.nn.GraphSAGE(IN, OUT, 2), graph_and_full_blocks()
    x = random_features().requires_grad_()
    assert_same(model(x, blocks), model, model(x, graph)[SEEDS], model, x)


def test_blocks_of_changing_sizes_compile_as_one_graph():
    model, (graph, _) = lt.nn.GraphSAGE(IN, OUT, 2), graph_and_full_blocks()
    compiled = torch.compile(lambda *given: model(*given), fullgraph=True, backend="aot_eager")
    for size in range(2, 14):  # More sizes than torch would compile one by one.
        blocks = lt.NeighborSampler(graph, [2, 2]).sample(range(size))
        x = random_features()
        assert_same(compiled(x, blocks), model, model(x, blocks), model)


@pytest.mark.parametrize("layout", [None, torch.sparse_csr])
def test_dropout_acts_only_in_training_and_never_in_inference(layout):
    model, (graph, blocks) = lt.nn.GraphSAGE(IN, OUT, 2, input_dropout=1), graph_and_full_blocks()
    x = sparse_features() if layout is None else sparse_features().to_sparse(layout=layout)
    nothing = model(torch.zeros(NODES, IN), graph)
    torch.testing.assert_close([model(x, graph), model(x, blocks)], [nothing, nothing[SEEDS]])
    model.dropout = 0.5
    inferred = model.inference(x, graph)
    assert model.training
    assert not inferred.requires_grad
    assert torch.equal(inferred, model.eval()(x, graph))
    assert not torch.allclose(inferred, nothing)


def test_mistakes_with_blocks_are_named():
    model, (_, blocks), x = lt.nn.GraphSAGE(IN, OUT, 2), graph_and_full_blocks(), random_features()
    with pytest.raises(ValueError, match="1 blocks for 2 layers"):
        model(x, blocks[1:])
    with pytest.raises(ValueError, match="x has 9 rows, but with gathered=False it needs 40"):
        model(x[:9], blocks)
    with pytest.raises(ValueError, match="edge_weight does not fit blocks"):
        model(x, blocks, torch.ones(3))
    with pytest.raises(TypeError, match="one matrix for a Block"):
        model.convs[0]((x, x), blocks[0])


@pytest.mark.parametrize(
    "options", [{"update": "gru"}, {"act": "owl"}, {"act": 3}, {"dropout": 2}, {"num_layers": 0}]
)
def test_bad_models_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        lt.nn.GraphSAGE(IN, OUT, **{"num_layers": 2, **options})


def test_sparse_rows_are_never_taken_from_beyond_the_matrix():
    block = graph_and_full_blocks()[1][0]
    stray = dataclasses.replace(block, sources=block.sources + 10**12)
    with pytest.raises(ValueError, match="the block's sources"):
        lt.nn.SAGEConv(IN, OUT)(torch.ones(NODES, IN).to_sparse_csr(), stray, gathered=False)
