import pytest
import torch
import torch_geometric as pyg

import longtail as lt
from layers import IN, OUT, assert_same, edge_index, random_features, twins

SIZES, WIDTHS = {"user": 30, "film": 40, "type": 9}, {"user": IN, "film": OUT, "type": IN}
CYCLE = [("user", "rates", "film"), ("film", "rated.by", "user"), ("user", "follows", "user")]
WITH_SOURCE_ONLY = [*CYCLE, ("type", "of", "film")]
X = {kind: random_features(SIZES[kind], WIDTHS[kind]) for kind in SIZES}
EDGES = {r: edge_index(SIZES[r[0]], SIZES[r[2]]) for r in WITH_SOURCE_ONLY}


def hetero_conv(library, combine):
    convs = {r: library.nn.SAGEConv((WIDTHS[r[0]], WIDTHS[r[2]]), OUT) for r in CYCLE}
    return pyg.nn.HeteroConv(convs, combine)


def joined(out):
    return torch.cat([out[kind] for kind in sorted(out)])


def test_our_layer_works_inside_pygs_hetero_conv():
    ours, theirs = twins(hetero_conv(lt, "sum"), hetero_conv(pyg, "sum"))
    assert_same(joined(ours(X, EDGES)), ours, joined(theirs(X, EDGES)), theirs)


@pytest.mark.parametrize("combine", ["sum", "mean", "max", "min"])
def test_equals_pygs_hetero_conv_and_shares_its_state_dict(combine):
    ours = lt.nn.HeteroSAGEConv(WIDTHS, OUT, CYCLE, combine=combine, activation="relu")
    theirs, _ = twins(hetero_conv(pyg, combine), ours)
    assert_same(joined(ours(X, EDGES)), ours, joined(theirs(X, EDGES)).relu(), theirs)


def two_layers():
    return torch.nn.ModuleList(lt.nn.HeteroSAGEConv(-1, OUT, WITH_SOURCE_ONLY) for _ in range(2))


def test_a_type_that_is_only_a_source_reaches_the_next_layer_and_learns():
    first, second = two_layers()
    hidden = first(X, EDGES)
    assert {kind: h.shape for kind, h in hidden.items()} == {k: (n, OUT) for k, n in SIZES.items()}
    second(hidden, EDGES)["film"].sum().backward()
    assert first.roots["<type>"].weight.grad.abs().min() > 0


@pytest.mark.parametrize("gathered", [True, False])
def test_full_blocks_give_the_whole_graphs_rows(gathered):
    graphs = {
        r: lt.Graph.from_edges(*e, num_nodes=(SIZES[r[0]], SIZES[r[2]])) for r, e in EDGES.items()
    }
    blocks = lt.NeighborSampler(graphs, [-1, -1]).sample({"film": [5, 39, 2]})
    x = {kind: X[kind][ids.tolist()] for kind, ids in blocks[0].sources.items()} if gathered else X
    layers = first, second = two_layers()
    out = second(first(x, blocks[0], gathered=gathered), blocks[1])
    assert out["user"].shape == (0, OUT)
    whole = second(first(X, graphs), graphs)["film"][[5, 39, 2]]
    torch.testing.assert_close(out["film"], whole)
    weight = layers[0].convs["<type___of___film>"].lin_l.weight
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), weight) for y in (out["film"], whole))
    )
    with pytest.raises(ValueError, match=f"with gathered={not gathered} it needs"):
        first(x, blocks[0], gathered=not gathered)


def test_edge_weights_go_to_their_relation():
    layer, rates = lt.nn.HeteroSAGEConv(WIDTHS, OUT, CYCLE), CYCLE[0]
    silenced = layer(X, EDGES, {rates: torch.zeros(EDGES[rates].shape[1])})
    torch.testing.assert_close(silenced, layer(X, {**EDGES, rates: EDGES[rates][:, :0]}))


def test_missing_types_and_relations_are_named():
    with pytest.raises(ValueError, match="in_channels lacks 'film'"):
        lt.nn.HeteroSAGEConv({"user": IN}, OUT, CYCLE)
    layer = lt.nn.HeteroSAGEConv(WIDTHS, OUT, CYCLE)
    with pytest.raises(ValueError, match="x_dict lacks 'user'"):
        layer({"film": X["film"]}, EDGES)
    with pytest.raises(ValueError, match=r"edge_index_dict lacks \('user', 'rates', 'film'\)"):
        layer(X, {})
