"""The multi-layer models, in torch and as they are served."""

import pickle

import numpy as np
import pytest
import torch
import torch_geometric as pyg
from scipy import sparse

import longtail as lt
from layers import IN, NODES, OUT, edge_index, gradients, random_features, sparse_features, twins
from longtail.models.kinds import KINDS

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR|invariant)")

NAMES = ["GraphSAGE", "GCN", "GAT", "GIN"]
SEEDS = [7, NODES - 1, 0, 12]
BY_NODE = {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}}
SERVED = [
    {"out_channels": OUT},
    {"norm": "batch_norm", "jk": "cat", "out_channels": 3},
    {"norm": "BatchNorm", "act_first": True, "jk": "last"},
    {**BY_NODE, "act": "leaky_relu", "act_kwargs": {"negative_slope": 0.3}, "jk": "max"},
    {"norm": torch.nn.LayerNorm(OUT), "act": "prelu"},
]
UNSERVED = [{"norm": "layer_norm", "act": "elu"}, {"jk": "lstm", "act": None}]


def build(name, library=lt, **options):
    """With parameters that are none of them at a neutral start."""
    torch.manual_seed(0)
    own = {"GAT": {"heads": 2}, "GIN": {"train_eps": True}}.get(name, {})
    model = getattr(library.nn, name)(IN, OUT, 3, **own | options)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-4)


def whole_and_blocks():
    graph = lt.Graph.from_edges(*edge_index(), num_nodes=NODES)
    return graph, lt.NeighborSampler(graph, [-1] * 3).sample(SEEDS)


def reloaded(model, folder):
    lt.save_model({"net": model}, folder / "model")
    return pickle.loads(pickle.dumps(lt.load_model(folder / "model")["net"]))


@pytest.mark.parametrize("options", SERVED + UNSERVED, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_pygs_state_gives_pygs_numbers(name, options):
    ours, theirs = twins(build(name, **options), build(name, pyg, **options))
    x, edges = random_features(), edge_index()
    found, expected = ours(x, edges), theirs(x, edges)
    assert_close(found, expected)
    assert_close(gradients(found, ours), gradients(expected, theirs))
    assert_close(dict(ours.state_dict()), dict(theirs.state_dict()))  # With running statistics.
    assert_close(ours.inference(x, edges), theirs.eval()(x, edges))
    assert all(part.training for part in ours.modules())


@pytest.mark.parametrize("norm", ["layer_norm", pyg.nn.GraphNorm(OUT)], ids=["named", "module"])
def test_a_norm_takes_each_graph_of_a_batch_apart(norm):
    ours, theirs = twins(build("GCN", norm=norm), build("GCN", pyg, norm=norm))
    x, edges, batch = random_features(), edge_index(), torch.arange(NODES) // 15
    weights = torch.rand(edges.shape[1])
    assert_close(ours(x, edges, weights, batch=batch), theirs(x, edges, weights, batch=batch))


def test_heads_may_be_averaged():
    ours, theirs = twins(build("GAT", concat=False), build("GAT", pyg, concat=False))
    assert_close(ours(random_features(), edge_index()), theirs(random_features(), edge_index()))


def test_a_pair_of_widths_gives_each_layer_of_gat_two_maps():
    ours, theirs = twins(*(each.nn.GAT((IN, IN), OUT, 2, heads=2) for each in (lt, pyg)))
    assert_close(ours(random_features(), edge_index()), theirs(random_features(), edge_index()))


def test_norms_that_a_program_attached_itself_are_left_to_it():
    model, x, edges = build("GraphSAGE"), random_features(), edge_index()
    expected = model(x, edges)
    model.norms = torch.nn.ModuleList([torch.nn.LayerNorm(OUT)])
    assert torch.equal(model(x, edges), expected)
    assert model._saved().kind == "GraphSAGE"


@pytest.mark.parametrize("options", SERVED, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_blocks_sparse_features_and_saved_models_agree(name, options, tmp_path):
    model, x, (graph, blocks) = build(name, **options), sparse_features(), whole_and_blocks()
    model(x, graph)  # A batch norm learns its statistics.
    served, expected = reloaded(model, tmp_path), model.eval()(x, graph).detach()
    assert (served.in_channels, served.out_channels) == (IN, expected.shape[1])
    assert_close(model(x.to_sparse_csr(), blocks), expected[SEEDS])
    assert_close(model(x[blocks[0].sources.tolist()], blocks, gathered=True), expected[SEEDS])
    assert_close(served(x.numpy(), edge_index().numpy()), expected.numpy())
    assert_close(served(sparse.csr_array(x.numpy()), blocks), expected[SEEDS].numpy())


def test_a_served_gcn_gives_a_matrix_the_loops_that_torch_does(tmp_path):
    model, x = build("GCN"), random_features()
    matrix = torch.eye(NODES) + (random_features(NODES, NODES) > 1)
    found = reloaded(model, tmp_path)(x.numpy(), sparse.csr_array(matrix.numpy()))
    assert_close(found, model.inference(x, matrix.to_sparse_csr()).numpy())


@pytest.mark.parametrize("name", NAMES)
def test_inference_drops_nothing_and_reset_draws_everything_anew(name):
    model = build(name, dropout=0.5, norm="batch_norm", jk="lstm")
    x, edges = random_features(), edge_index()
    assert not torch.equal(model(x, edges), model(x, edges))
    assert_close(model.inference(x, edges), model.eval()(x, edges))
    before = {key: values.clone() for key, values in model.state_dict().items()}
    model.reset_parameters()
    assert [k for k, values in model.state_dict().items() if torch.equal(values, before[k])] == []


@pytest.mark.parametrize(
    ("options", "fused", "kind"),
    [
        ({}, [True, True, False], "GraphSAGE"),
        ({"jk": "max"}, [True, True, True], "Stack"),
        ({"norm": "batch_norm"}, [False, False, False], "Stack"),
        ({"norm": "batch_norm", "act_first": True}, [True, True, False], "Stack"),
        ({"norm": "batch_norm", "update": "mlp"}, [True, True, True], "Stack"),
        ({"act": "elu"}, [False, False, False], "Stack"),
    ],
)
def test_graph_sage_stays_fused_and_keeps_its_old_form_where_it_can(options, fused, kind, tmp_path):
    model, x, edges = build("GraphSAGE", **options), random_features(), edge_index()
    assert [conv.activation == "relu" for conv in model.convs] == fused
    assert model._saved().kind == kind
    assert_close(reloaded(model, tmp_path)(x.numpy(), edges), model.inference(x, edges).numpy())


def test_a_model_with_all_of_it_compiles_as_one_graph():
    model, x, edges = build("GIN", norm="batch_norm", jk="cat"), random_features(), edge_index()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_close(compiled(x, edges), model(x, edges))
    inference = torch.compile(model.inference, fullgraph=True, backend="eager")
    assert_close(inference(x, edges), model.inference(x, edges))
    assert all(part.training for part in model.modules())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("GCN", {"jk": "sum"}, "jk must be"),
        ("GCN", {"norm": "pair_norm"}, "norm must be"),
        ("GCN", {"norm": "layer_norm", "norm_kwargs": {"mode": "edge"}}, "'graph' or 'node'"),
        ("GAT", {"v2": True}, "v2=True"),
        ("GAT", {"heads": 3}, "3 heads cannot share"),
        ("GAT", {"edge_dim": 3}, "edge_dim"),
        ("GCN", {"jk": "lstm"}, "jk is 'lstm'"),
        ("GIN", {"norm": "layer_norm"}, "'mode': 'node'"),
        ("GCN", {"norm": torch.nn.InstanceNorm1d(OUT)}, "norms.0 is InstanceNorm1d"),
    ],
)
def test_what_cannot_be_built_or_saved_is_named(name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        reloaded(build(name, **options), tmp_path)


def test_arguments_that_do_not_fit_are_refused(tmp_path):
    model, x, (graph, blocks) = build("GAT"), random_features(), whole_and_blocks()
    for run in (model, reloaded(model, tmp_path)):
        with pytest.raises(ValueError, match="no edge_weight"):
            run(x.numpy(), graph, np.ones(graph.num_edges))
    with pytest.raises(ValueError, match="batch does not fit blocks"):
        model(x, blocks, batch=torch.zeros(NODES).long())


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("convs.1.lin.weight", (OUT, 5), "convs.1 takes 5 columns"),
        ("lin.weight", (OUT, OUT), "takes 8 columns, not 24"),
    ],
)
def test_saved_widths_that_do_not_meet_are_refused(name, shape, message):
    saved = build("GCN", jk="cat")._saved()
    arrays = {key: values.numpy() for key, values in saved.tensors.items()}
    with pytest.raises(ValueError, match=message):
        KINDS["Stack"](saved._replace(tensors=arrays | {name: np.zeros(shape, "f")}))
