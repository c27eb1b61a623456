import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import GCNConv

import longtail as lt
from graphs import REDUCTIONS, with_own_rows
from longtail.backends.cpu.factored import launch
from longtail.backends.cpu.factored.schedule import make_schedule
from longtail.backends.cpu.rows import PIECE
from longtail.graph import reference
from longtail.runtime import dispatch, host
from longtail.segments import factoring
from support import run_python, torchscript

NODES = 300


def clustered(sources=NODES, destinations=NODES, groups=12, size=40, seed=0):
    """Overlapping bicliques with gaps, and so duplicates and self loops. The last row is empty."""
    rng = np.random.default_rng(seed)
    src = rng.integers(0, sources, (groups, 1, size)).repeat(size, 1)
    dst = rng.integers(0, max(destinations - 1, 1), (groups, size, 1)).repeat(size, 2)
    kept = rng.permutation(src.size)[: src.size * 9 // 10]
    return src.ravel()[kept], dst.ravel()[kept]


def features(rows, width, dtype=np.float32):
    return np.random.default_rng(width).standard_normal((rows, width)).astype(dtype)


def shared(call, *arguments, **options):
    """The result of a call, all of whose gathers must have taken shared sums."""
    with lt.profile() as profile:
        result = call(*arguments, **options)
    ran_in = {c.backend for c in profile.calls if c.name.startswith(("aggregate", "sage"))}
    assert ran_in == {"factored"}, profile
    return result


def backend_of(graph, x, **options):
    with lt.profile() as profile:
        lt.aggregate(graph, x, **options)
    return profile.calls[-1].backend


@pytest.fixture(scope="module")
def plain():
    return lt.Graph.from_edges(*clustered(), num_nodes=NODES)


@pytest.fixture(scope="module")
def graph(plain):
    return plain.factored()


@given(
    sources=st.integers(1, 400),
    destinations=st.integers(1, 400),
    groups=st.integers(0, 20),
    size=st.integers(0, 50),
)
def test_a_schedule_adds_up_to_the_adjacency_matrix(sources, destinations, groups, size):
    src, dst = clustered(sources, destinations, groups, size)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(sources, destinations))
    indptr, columns, rows, degrees, levels = make_schedule(graph._adjacency.segments)
    table = np.eye(len(indptr) - 1, sources)
    for begin, end in zip(levels, [*levels[1:], len(table)], strict=True):
        for step in range(begin, end):  # It may read earlier levels only.
            table[step] = table[:begin][columns[indptr[step] : indptr[step + 1]]].sum(0)
    matrix = scipy.sparse.coo_array((np.ones(src.size), (dst, src)), (destinations, sources))
    assert sorted(rows) == list(range(destinations))
    assert np.array_equal(table[levels[-1] :], matrix.toarray()[rows])
    assert np.array_equal(degrees, matrix.sum(1)[rows])
    assert indptr[-1] <= src.size


def test_a_clique_takes_a_few_reads_for_each_node():
    nodes = np.arange(200)
    clique = lt.Graph.from_edges(nodes.repeat(200), np.tile(nodes, 200))
    assert make_schedule(clique._adjacency.segments).indptr[-1] < 20 * 200


@pytest.mark.parametrize(
    ("reduce", "width"), [*((r, 32) for r in REDUCTIONS), *(("gcn", w) for w in (3, 47, 100, 602))]
)
def test_equals_the_reference(graph, reduce, width):
    x, out = features(NODES, width), np.full((NODES, width), np.nan, np.float32)
    x[5, 0], x[6, 1], x[7, 2] = np.nan, np.inf, -np.inf
    shared(lt.aggregate, graph, x, reduce=reduce, out=out)
    expected = reference.aggregate(*clustered(), NODES, x, reduce, None)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=2e-5)


def test_16_bit_sums_are_rounded_once(graph):
    x = torch.from_numpy(features(NODES, 32)).bfloat16()
    assert torch.equal(shared(lt.aggregate, graph, x), lt.aggregate(graph, x.float()).bfloat16())


def test_roots_of_their_own_and_among_the_sources():
    plain = lt.Graph.from_edges(*clustered(NODES, 90), num_nodes=(NODES, 90))
    x, rows = features(NODES, 32), np.random.default_rng(0).permutation(NODES)[:90]
    expected = lt.aggregate(plain, (x, x[rows]), reduce="gcn")
    for graph, given_x in ((plain, (x, x[rows])), (with_own_rows(plain, rows), x)):
        out = shared(lt.aggregate, graph.factored(), given_x, reduce="gcn")
        np.testing.assert_allclose(out, expected, atol=1e-6)


def test_the_same_bits_on_any_threads_with_own_or_shared_tables(set_threads, monkeypatch):
    src, dst = clustered(6000, 6000, 60, 70)
    hub = np.random.default_rng(1).integers(0, 6000, 5 * PIECE)
    src, dst = np.concatenate([src, hub]), np.concatenate([dst, hub * 0])
    plain, x, runs = lt.Graph.from_edges(src, dst, num_nodes=6000), features(6000, 96), []
    monkeypatch.setattr(host, "L3_BYTES", 0)  # Then the output is streamed.
    for threads, parts in ((1, 1), (2, None), (7, None), (7, 0), (3, 2)):
        set_threads(threads)
        with monkeypatch.context() as patch:
            if parts is not None:
                patch.setattr(launch, "_parts", lambda *_, parts=parts: parts)
            runs.append(shared(lt.aggregate, plain.factored(), x, reduce="sum"))
    assert len({run.tobytes() for run in runs}) == 1
    matrix = scipy.sparse.coo_array((np.ones(src.size), (dst, src)), shape=(6000, 6000))
    np.testing.assert_allclose(runs[0], matrix @ x, rtol=1e-5, atol=1e-4)


def results_and_gradients(call, graph, *inputs):
    out = call(graph, *inputs)
    return out, *torch.autograd.grad(out, inputs, torch.from_numpy(features(*out.shape)))


@pytest.mark.parametrize(
    ("inputs", "outputs", "reduce", "has_more"),
    [(32, 64, "mean", True), (32, 64, "gcn", False), (96, 32, "gcn", False), (96, 32, "sum", True)],
)
def test_a_layer_and_its_gradients_in_either_order(plain, graph, inputs, outputs, reduce, has_more):
    def layer(graph, x, weight, bias, self_weight=None):
        options = {"bias": bias, "self_weight": self_weight, "normalize": has_more}
        return lt.sage(graph, x, weight, reduce=reduce, activation="relu", **options)

    shapes = [(NODES, inputs), (inputs, outputs), (outputs,), *[(inputs, outputs)] * has_more]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    found = shared(results_and_gradients, layer, graph, *tensors)
    expected = results_and_gradients(layer, plain, *tensors)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("add_self_loops", [False, True])
def test_gcn_conv_and_its_gradients(undirected, add_self_loops):
    plain = lt.Graph.from_edges(*clustered(), num_nodes=NODES, undirected=undirected)
    conv = lt.nn.GCNConv(32, 32, add_self_loops=add_self_loops)
    tensors = torch.randn(NODES, 32, requires_grad=True), *conv.parameters()

    def layer(graph, x, *_):
        return conv(x, graph)

    found = shared(results_and_gradients, layer, plain.factored(), *tensors)
    expected = results_and_gradients(layer, plain, *tensors)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_equals_pyg_and_its_gradient(graph):
    theirs, ours = GCNConv(32, 32), lt.nn.GCNConv(32, 32)
    ours.load_state_dict(theirs.state_dict())
    x, edges = torch.randn(NODES, 32, requires_grad=True), torch.tensor(np.stack(clustered()))
    found = shared(results_and_gradients, lambda graph, x: ours(x, graph), graph, x)
    expected = results_and_gradients(lambda edges, x: theirs(x, edges), edges, x)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_an_undirected_graph_is_factored_once(monkeypatch):
    graph = lt.Graph.from_edges(*clustered(), num_nodes=NODES, undirected=True).factored()
    monkeypatch.delattr(launch, "make_schedule")
    shared(results_and_gradients, lt.aggregate, graph, torch.randn(NODES, 32, requires_grad=True))


def test_calls_that_cannot_share_are_plain_and_say_so(plain, graph):
    x, weights = features(NODES, 32), features(plain.num_edges, 1)[:, 0]
    assert backend_of(plain, x) == backend_of(graph, x, edge_weights=weights) == "cpu"
    weighted = (lt.aggregate(g, x, edge_weights=weights) for g in (plain, graph))
    assert np.array_equal(*weighted)
    assert lt.aggregate(graph, x[:, :0]).shape == (NODES, 0)
    for edges in (([], []), (np.arange(NODES - 1), np.arange(1, NODES))):
        assert backend_of(lt.Graph.from_edges(*edges, num_nodes=NODES).factored(), x) == "cpu"


def test_copies_stay_factored(plain, graph, tmp_path):
    x = features(NODES, 32)
    graph.save(path := tmp_path / "graph.safetensors")
    assert graph.factored() is graph.to("cpu") is graph
    for other in (lt.Graph.load(path), pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert repr(other) == repr(plain).replace(")", ", factored)")
        assert np.array_equal(shared(lt.aggregate, other, x), lt.aggregate(graph, x))
    turned = shared(lt.aggregate, graph.reverse(), x)
    np.testing.assert_allclose(turned, lt.aggregate(plain.reverse(), x), atol=1e-6)


def test_samples_are_the_plain_graphs(plain, graph):
    one, other = (lt.NeighborSampler(g, [5], seed=0).sample([1, 2]) for g in (plain, graph))
    assert np.array_equal(one[0].sources, other[0].sources)
    assert repr(one[0].graph) == repr(other[0].graph)


def test_compiled_code_takes_the_same_sums(plain, graph):
    compiled = torch.compile(lt.aggregate, fullgraph=True, backend="aot_eager")
    x = torch.randn(NODES, 32, requires_grad=True)
    assert not torch.equal(lt.aggregate(plain, x), lt.aggregate(graph, x))
    for each in (graph, plain):
        found, expected = (results_and_gradients(f, each, x) for f in (compiled, lt.aggregate))
        assert all(map(torch.equal, found, expected))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "export", [lambda *a: torch.export.export(*a, strict=False), lambda *a: torchscript().trace(*a)]
)
def test_exporters_refuse_it(graph, export):
    class Model(torch.nn.Module):
        def forward(self, x):
            return lt.aggregate(graph, x)

    with pytest.raises(ValueError, match="cannot save a factored graph's shared sums"):
        export(Model(), (torch.randn(NODES, 32),))


def test_torchs_tools_refuse_one_from_before_torch():
    code = """
import longtail as lt, pytest
graph = lt.Graph.from_edges([0], [1]).factored()
import torch
with pytest.raises(ValueError, match="import torch first"):
    torch.func.grad(lambda x: lt.aggregate(graph, x).sum())(torch.ones(2, 1))
"""
    run_python(code)


def test_what_cannot_be_factored_is_refused(plain, graph, monkeypatch):
    with pytest.raises(ValueError, match="a weighted graph cannot be factored"):
        lt.Graph.from_edges([0], [1], weights=[2.0]).factored()
    monkeypatch.setitem(dispatch.BACK_ENDS, "toy", "toy_device")
    with pytest.raises(ValueError, match="runs on the CPU only; move the graph that"):
        graph.to("toy")
    with pytest.raises(ValueError, match="the graph is on toy:0"):
        plain.to("toy").factored()
    monkeypatch.setattr(factoring, "_MOST_EDGES", 1000)
    with pytest.raises(ValueError, match="1,000 edges, not 300 and 17,280"):
        plain.factored()


def test_small_cliques_with_large_features_are_left_to_the_plain_gather():
    nodes = np.arange(24_000).repeat(12)
    graph = lt.Graph.from_edges(nodes // 12 * 12 + np.arange(nodes.size) % 12, nodes).factored()
    with lt.profile() as profile:
        for width in (8, 100):
            assert (lt.aggregate(graph, np.ones((24_000, width), np.float32)) == 1).all()
    assert [call.backend for call in profile.calls] == ["factored", "cpu"]
