"""GCNConv, GATConv and GINConv against PyG's, on graphs with loops and repeated edges."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune

import longtail as lt
from convs import EDGES, HEADS, KINDS, WEIGHTS, WIDTH, adjacency, assert_alike, both, mlp
from layers import IN, NODES, OUT, random_features, sparse_features
from longtail.layers.gat import gat_conv
from longtail.layers.gcn import gcn_conv
from longtail.layers.gin import gin_conv
from longtail.nn import toolkit

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")

GRAPH = lt.Graph.from_edges(*EDGES, num_nodes=NODES)
FEWER = 25
TO_FEWER = EDGES[:, EDGES[1] < FEWER]


def tracked(*values):
    return [value.clone().requires_grad_() for value in values]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["list", "graph", "csr", "coo", "repeats", "empty"])
def test_every_form_of_edges_gives_pygs_result(kind, form):
    edges = {"list": EDGES, "graph": EDGES, "empty": EDGES[:, :0]}.get(form)
    edges = adjacency(form) if edges is None else edges
    (ours, theirs), (x,) = both(kind), tracked(random_features())
    expected = theirs(x, edges.coalesce() if form == "repeats" else edges)
    assert_alike(ours(x, GRAPH if form == "graph" else edges), ours, expected, theirs, x)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(st.integers(1, 6), st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=20))
def test_any_small_graph_gives_pygs_result(kind, nodes, pairs):
    edges = torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T % nodes
    (ours, theirs), (x,) = both(kind), tracked(random_features(nodes))
    assert_alike(ours(x, edges), ours, theirs(x, edges), theirs, x)


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.GCNConv(IN, OUT),
        lambda lib: lib.GATConv(IN, WIDTH, HEADS),
        lambda lib: lib.GATConv((IN, OUT), WIDTH, HEADS, edge_dim=3, residual=True),
        lambda lib: lib.GINConv(mlp(), 0.5, True),
        lambda lib: lib.GINConv(mlp(), 0.5),
    ],
)
def test_a_seed_gives_pygs_first_parameters(make):
    states = []
    for lib in (lt.nn, pyg):
        torch.manual_seed(0)
        states.append(copy.deepcopy((layer := make(lib)).state_dict()))
        layer.reset_parameters()
        states.append(layer.state_dict())
    assert list(states[0]) == list(states[2])
    torch.testing.assert_close(states[:2], states[2:])


@pytest.mark.parametrize("widths", [(IN, OUT), (OUT, IN)])
@pytest.mark.parametrize(
    "options",
    [{}, {"improved": True}, {"add_self_loops": False}, {"normalize": False, "bias": False}],
)
def test_gcn_options_and_weights(widths, options):
    ours, theirs = both("GCNConv", *widths, **options)
    x, weights = tracked(random_features(width=widths[0]), WEIGHTS)
    for edges in (EDGES, adjacency("csr")):
        assert_alike(ours(x, edges), ours, theirs(x, edges), theirs, x)
    # Which of a node's loops takes the gradient is undefined in PyG.
    edges, weights = EDGES[:, 1:], weights[1:]
    assert_alike(ours(x, edges, weights), ours, theirs(x, edges, weights), theirs, x, weights)
    with torch.no_grad():
        graph = lt.Graph.from_edges(*EDGES, num_nodes=NODES, weights=WEIGHTS)
        torch.testing.assert_close(ours(x, graph), theirs(x, EDGES, WEIGHTS))


@pytest.mark.parametrize("form", ["list", "graph", "csr"])
def test_a_cached_gcn_keeps_its_first_graph_until_it_is_reset(form):
    (ours, theirs), x = both("GCNConv", improved=True, cached=True), random_features()
    edges, weights = (adjacency(form), None) if form == "csr" else (EDGES.clone(), WEIGHTS.clone())
    expected, other = theirs(x, edges, weights), EDGES[:, :9]
    torch.testing.assert_close(ours(x, GRAPH if form == "graph" else edges, weights), expected)
    if weights is not None:
        edges.zero_(), weights.zero_()
    for layer in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        torch.testing.assert_close(layer(x, other), expected)
    for layer in (ours, theirs):
        torch.manual_seed(1)
        layer.reset_parameters()
    torch.testing.assert_close(ours(x, other), theirs(x, other))


@pytest.mark.parametrize(
    "options",
    [
        {"concat": False, "residual": True},
        {"add_self_loops": False, "negative_slope": 0.7, "bias": False},
        {"residual": True, "heads": 1, "out_channels": OUT, "concat": False},
        {"residual": True, "in_channels": (IN, IN)},
        {"in_channels": 30},  # Wider than its output, so that the scores come from that.
    ],
)
def test_gat_options_on_one_set_of_nodes_and_on_two(options):
    ours, theirs = both("GATConv", **options)
    width = 30 if options.get("in_channels") == 30 else IN
    x, roots = tracked(random_features(width=width), random_features(FEWER, width, seed=1))
    size = NODES, FEWER
    for passed in [
        (x, EDGES),
        ((x, roots), TO_FEWER),
        ((roots, x), TO_FEWER.flip(0)),
        ((x, None), TO_FEWER, None, size),
    ]:
        assert_alike(ours(*passed), ours, theirs(*passed), theirs, x, roots)


@pytest.mark.parametrize("fill", ["mean", "add", "max", 0.5, torch.tensor([1.0, -2, 3]), None])
def test_gat_with_edge_features_and_its_weights(fill):
    ours, theirs = both("GATConv", edge_dim=3, fill_value=fill, add_self_loops=fill is not None)
    x, roots = tracked(random_features(), random_features(FEWER, seed=1))
    for inputs, edges in [(x, EDGES), ((x, roots), TO_FEWER)]:
        (attr,) = tracked(random_features(edges.shape[1], 3, seed=2))
        (out, (listed, weights)), (expected, (their_list, their_weights)) = (
            layer(inputs, edges, attr, return_attention_weights=True) for layer in (ours, theirs)
        )
        assert torch.equal(listed, their_list)
        assert_alike(weights, ours, their_weights, theirs, x, attr)
        assert_alike(out, ours, expected, theirs, x, roots, attr)


def test_gat_lists_the_edges_of_a_graph_with_their_weights():
    (ours, theirs), x = both("GATConv", edge_dim=1), random_features()
    graph = lt.Graph.from_edges(*EDGES[:, 4:], num_nodes=NODES, undirected=True)
    edges = torch.cat([EDGES[:, 4:], EDGES[:, 4:].flip(0)], 1)
    for attr in (None, WEIGHTS[4:]):
        found = ours(x, graph, attr, return_attention_weights=True)
        expected = theirs(x, edges, attr if attr is None else attr.repeat(2), None, True)
        torch.testing.assert_close(found[0], expected[0])
        matrices = [torch.sparse_coo_tensor(*pair).to_dense() for _, pair in (found, expected)]
        torch.testing.assert_close(*matrices)


@pytest.mark.parametrize("returns", [None, True])
def test_gat_dropout_follows_torchs_seed_and_is_unbiased(returns):
    (ours, theirs), x = both("GATConv", dropout=0.4), random_features()

    def run(seed):
        torch.manual_seed(seed)
        out = ours(x, GRAPH, return_attention_weights=returns)
        return out[0] if returns else out

    assert torch.equal(run(0), run(0))
    samples, expected = torch.stack([run(seed) for seed in range(200)]), theirs.eval()(x, EDGES)
    assert samples.std(0).min() > 0
    assert ((samples.mean(0) - expected).abs() < 5 * samples.std(0) / 200**0.5).all()
    torch.testing.assert_close(ours.eval()(x, GRAPH), expected)


@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize(
    "make",
    [
        mlp,
        lambda: torch.sin,
        lambda: nn.Linear(IN, IN),
        lambda: pyg.MLP([IN, OUT, OUT], act_first=True, plain_last=False, norm="layer_norm"),
        lambda: pyg.MLP([IN, OUT, OUT], dropout=0.5, norm=None),
    ],
)
def test_gin_takes_any_function_and_pairs(aggr, make):
    ours, theirs = (lib.GINConv(make(), 0.3, True, aggr=aggr) for lib in (lt.nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    x, roots = tracked(random_features(), random_features(FEWER, seed=1))
    for passed in [(x, EDGES), ((x, roots), TO_FEWER), ((x, None), TO_FEWER, (NODES, FEWER))]:
        torch.manual_seed(0)
        found = ours(*passed)
        torch.manual_seed(0)
        assert_alike(found, ours, theirs(*passed), theirs, x, roots)


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_features_give_what_dense_ones_do(kind):
    (ours, theirs), x = both(kind), sparse_features()
    for sparse in (x.to_sparse(), x.to_sparse_csr()):
        assert_alike(ours(sparse, EDGES), ours, theirs(x, EDGES), theirs)
    if kind != "GCNConv":
        found = ours((x.to_sparse(), x[:FEWER].to_sparse()), TO_FEWER)
        assert_alike(found, ours, theirs((x, x[:FEWER]), TO_FEWER), theirs)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("GCNConv", {"improved": True}), ("GCNConv", {"normalize": False}), ("GINConv", {}),
     ("GATConv", {"residual": True}), ("GATConv", {"in_channels": (IN, IN)})],
)  # fmt: skip
def test_a_block_of_all_neighbours_gives_the_whole_graphs_rows(kind, options, weights):
    conv, x, seeds = both(kind, **options)[0], sparse_features(), [5, 0, 17, 1]
    graph = lt.Graph.from_edges(*EDGES, num_nodes=NODES, weights=weights)
    (block,) = lt.NeighborSampler(graph, [-1]).sample(seeds)
    for rows, gathered in [(x, False), (x.to_sparse(), False), (x[block.sources.tolist()], True)]:
        assert_alike(conv(rows, block, gathered=gathered), conv, conv(x, graph)[seeds], conv)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_that_a_loader_draws_twice_has_its_loop_once(kind):
    conv, x, seeds = both(kind)[0], random_features(), [5, 0, 5, 0]
    ((_, (block,)),) = lt.nn.NeighborLoader(GRAPH, [-1], sampler=seeds)
    torch.testing.assert_close(conv(x, block, gathered=False), conv(x, GRAPH)[seeds])


@pytest.mark.parametrize("kind", KINDS)
def test_lazy_sizes_are_settled_by_a_call_or_by_a_state_dict(kind):
    def lazy():
        return getattr(lt.nn, kind)(*lazy_arguments[kind]())

    lazy_arguments = {
        "GCNConv": lambda: (-1, OUT),
        "GATConv": lambda: (-1, WIDTH, HEADS),
        "GINConv": lambda: (nn.Sequential(nn.LazyLinear(OUT), *mlp()[1:]), 0.0, True),
    }
    theirs, x, loaded, called = both(kind)[1], random_features(), lazy(), lazy()
    loaded.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(loaded(x, EDGES), theirs(x, EDGES))
    with torch.inference_mode():
        called(x.to_sparse(), EDGES)
    theirs.load_state_dict(called.state_dict())
    assert_alike(called(x, EDGES), called, theirs(x, EDGES), theirs)
    if kind != "GINConv":  # Glorot's bound, and not that of torch's Linear.
        bound = (6 / sum(called.lin.weight.shape)) ** 0.5
        assert 0.9 * bound < called.lin.weight.abs().max() <= bound


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.register_forward_hook(lambda layer, inputs, out: out.sin()),
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        parametrizations.weight_norm,
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_inner_layers_may_be_hooked_or_computed(kind, change):
    layers = both(kind, **({"residual": True, "edge_dim": 1} if kind == "GATConv" else {}))
    for layer in layers:
        for part in list(layer.modules()):
            if type(part).__name__.endswith("Linear"):
                change(part)
    (ours, theirs), (x,) = layers, tracked(random_features())
    passed = {"GATConv": ((x, x.cos()), EDGES, WEIGHTS)}.get(kind, (x, EDGES))
    assert_alike(ours(*passed), ours, theirs(*passed), theirs, x)


@pytest.mark.parametrize(
    ("conv", "algebra", "rest"),
    [
        (lambda: pyg.GCNConv(-1, OUT), gcn_conv, [None]),
        (lambda: pyg.GATConv(-1, WIDTH, HEADS, residual=True), gat_conv, [None] * 3),
        (lambda: pyg.GINConv(pyg.MLP([-1, OUT, OUT], norm=None)), gin_conv, [None]),
    ],
)
def test_the_algebra_runs_on_pygs_own_layers(conv, algebra, rest):
    conv, x = conv(), sparse_features()
    conv._cached_graph = None
    found = algebra(toolkit, conv, x.to_sparse(), EDGES, *rest, True)
    assert_alike(found, conv, conv(x, EDGES), conv)


def test_gat_scores_beyond_float16_stay_finite_under_autocast():
    (ours, theirs), x = both("GATConv"), random_features()
    for layer in (ours, theirs):
        layer.att_src.data *= 1e5
    with torch.autocast("cpu", torch.float16):
        out = ours(x, EDGES)
    assert out.dtype == torch.float16
    torch.testing.assert_close(out.float(), theirs(x, EDGES), atol=0.02, rtol=0.01)


X, (BLOCK,) = random_features(), lt.NeighborSampler(GRAPH, [2]).sample(np.arange(3))
GCN, GAT = functools.partial(lt.nn.GCNConv, IN, OUT), functools.partial(lt.nn.GATConv, IN, WIDTH)
MERGED = lt.Graph.from_edges(*EDGES, num_nodes=NODES, coalesce=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: GCN(aggr="max"), "aggr='max'.*longtail.pyg.GCNConv"),
        (lambda: GAT(flow="target_to_source"), "flow=.*longtail.pyg.GATConv"),
        (lambda: lt.nn.GINConv(mlp(), node_dim=1), "node_dim=1.*longtail.pyg.GINConv"),
        (lambda: GCN(heads=2), "no argument 'heads'"),
        (lambda: GCN(add_self_loops=True, normalize=False), "needs normalize=True"),
        (lambda: GAT(heads=0), "heads must be at least 1"),
        (lambda: GAT(dropout=1.5), "dropout must be from 0 to 1"),
        (lambda: GAT(fill_value="mul"), "fill_value must be"),
        (lambda: lt.nn.GINConv(3), "nn must be a module or a function"),
        (lambda: GCN()((X, X), EDGES), "x is a pair"),
        (lambda: GCN()(X[:, :5], EDGES), "x has 5 columns"),
        (lambda: GAT()(X[:, :5], EDGES), "x has 5 columns"),
        (lambda: GCN()(X, adjacency("csr"), WEIGHTS), "edge_weight does not fit a sparse"),
        (lambda: GCN(cached=True)(X, EDGES, *tracked(WEIGHTS)), "cached=True.*gradient"),
        (lambda: GCN(cached=True)(X, BLOCK, gathered=False), "cached=True would reuse"),
        (
            lambda: ((conv := GCN(cached=True))(X, EDGES), conv(X[:3], EDGES)),
            "cached=True has kept",
        ),
        (lambda: GCN()(X, BLOCK, WEIGHTS, gathered=False), "edge_weight does not fit a Block"),
        (lambda: GAT()(X, BLOCK), "with gathered=True it needs"),
        (lambda: GAT()(X, TO_FEWER, size=(NODES, FEWER)), "pass x as a pair"),
        (lambda: GAT()(X, adjacency("csr"), None, None, True), "longtail.pyg.GATConv"),
        (lambda: GAT(edge_dim=1)(X, EDGES, WEIGHTS[1:]), "edge_attr must be dense with a row"),
        (lambda: GAT(edge_dim=1)(X, MERGED, WEIGHTS), "coalesce=True"),
        (lambda: lt.nn.GINConv(torch.sin)(X.to_sparse(), EDGES), "sparse features only"),
        (lambda: lt.nn.GINConv(mlp())((X, X[:, :5]), EDGES), "widths are 12 and 5"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
