import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import longtail as lt
from graphs import REDUCTIONS, random_edges, with_own_rows
from longtail.backends.triton import schedule as structure
from longtail.graph import reference

NODES, EDGES = 21, 150
TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.float16: 1e-3, torch.bfloat16: 8e-3}
pytestmark = pytest.mark.usefixtures("small_hubs")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def example(device, sources=NODES, destinations=NODES, **options):
    src, dst = random_edges(sources, destinations, EDGES * destinations // NODES // 2, hub=17)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(sources, destinations), **options)
    return src, dst, graph.to(device.name)


def assert_close(device, found, expected, tolerance=2e-5):
    np.testing.assert_allclose(device.get(found), expected, rtol=tolerance, atol=tolerance)


def arrays(graph):
    parts = graph.to("cpu")._adjacency
    return {name: (values.dtype, values.tolist()) for name, values in parts.arrays().items()}


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_aggregate(device, reduce):
    src, dst, graph = example(device)
    schedule = structure.schedule_of(device.on, graph._adjacency.segments)
    assert all(len(runs.rows) for runs in schedule)
    x, weights = normal(NODES, 37), normal(len(src))
    x[3, :3] = np.nan, np.inf, -np.inf
    found = lt.aggregate(graph, device.put(x), reduce=reduce, edge_weights=device.put(weights))
    with np.errstate(invalid="ignore"):
        assert_close(device, found, reference.aggregate(src, dst, NODES, x, reduce, weights))


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(torch.float64, 3), (torch.float16, 1), (torch.bfloat16, 16), (torch.float32, 1100)],
)
def test_types_and_widths(device, dtype, width):
    src, dst, graph = example(device, 7, 7, weights=None)
    x = device.put(normal(width, 7), dtype if not device.on.is_ascend else None).t()
    if device.on.is_ascend and dtype == torch.float64:
        with pytest.raises(TypeError, match="float64, which npu"):
            lt.aggregate(graph, device.put(normal(7, 3), dtype))
        return
    found = lt.aggregate(graph, x.to(dtype))
    assert found.dtype == dtype
    expected = reference.aggregate(src, dst, 7, device.get(x.to(dtype)))
    assert_close(device, found, expected, TOLERANCES[dtype])


def test_a_hub_of_the_real_size_sums_in_float32_and_repeats(device, monkeypatch):
    monkeypatch.undo()
    edges = 100_000 if device.is_real else structure.PIECE + 30
    graph = lt.Graph.from_edges(np.arange(edges) % 2, np.zeros(edges, int)).to(device.name)
    x = device.put([[60000.0], [-59968.0]], torch.float16)
    assert device.get(lt.aggregate(graph, x)).tolist() == [[16], [0]]
    if device.is_real:
        x = device.put(normal(2, 100))
        assert all(torch.equal(lt.aggregate(graph, x), lt.aggregate(graph, x)) for _ in range(5))


@pytest.mark.parametrize(
    ("nodes", "width", "outputs"), [(0, 3, 2), (3, 0, 2), (3, 2, 0), (3, 2, 2)]
)
def test_empty(device, nodes, width, outputs):
    none = device.put(np.zeros(0, int))
    graph = lt.Graph.from_edges(none, none, num_nodes=nodes, undirected=True, coalesce=True)
    x, weight = (device.put(normal(*s), grad=True) for s in [(nodes, width), (width, outputs)])
    out = lt.sage(graph, x, weight, bias=device.put(np.ones(outputs, np.float32)), reduce="max")
    np.testing.assert_array_equal(device.get(out), np.ones((nodes, outputs)))
    out.sum().backward()
    assert not device.get(x.grad).any()
    assert not device.get(weight.grad).any()


def torch_sage(src, dst, rows, reduce, x, own, weight, self_weight, bias, edge_weights, **finish):
    messages = x[src] if edge_weights is None else x[src] * edge_weights[:, None]
    how = {"max": "amax", "min": "amin", "gcn": "sum"}.get(reduce, reduce)
    index = torch.from_numpy(dst)[:, None].expand_as(messages)
    out = x.new_zeros(rows, x.shape[1]).scatter_reduce(0, index, messages, how, include_self=False)
    if reduce == "gcn":
        out = (out + own) / torch.from_numpy(np.bincount(dst, minlength=rows) + 1)[:, None]
    out = out @ weight + own @ self_weight + bias
    out = functional.normalize(out) if finish.get("normalize") else out
    return out.relu() if finish.get("activation") else out


@pytest.mark.parametrize(
    ("reduce", "form", "inputs", "outputs", "weighted", "finish"),
    [
        ("mean", "square", 20, 70, False, {"activation": "relu"}),
        ("gcn", "pair", 5, 3, True, {"normalize": True, "activation": "relu"}),
        ("gcn", "rooted", 17, 4, False, {}),
        ("max", "pair", 3, 5, True, {}),
        ("min", "square", 130, 2, True, {"normalize": True}),
        ("sum", "square", 130, 3, False, {"activation": "relu"}),
        ("gcn", "pair", 130, 3, False, {}),
    ],
)
def test_sage_and_its_gradients(device, reduce, form, inputs, outputs, weighted, finish):
    sources, rows = (9, 9) if form == "square" else (11, 7)
    src, dst, graph = example(device, sources, rows)
    own_rows = np.arange(rows)[::-1] + 2
    if form == "rooted":
        graph = with_own_rows(graph.to("cpu"), own_rows).to(device.name)
    shapes = {"x": (sources, inputs), "weight": (inputs, outputs), "bias": (outputs,)}
    shapes |= {"self_weight": (inputs, outputs)}
    shapes |= {"own": (rows, inputs)} if form == "pair" else {}
    shapes |= {"edge_weights": (len(src),)} if weighted else {}
    values = {name: normal(*shape, seed=i) / 2 for i, (name, shape) in enumerate(shapes.items())}
    ours = {name: device.put(value, grad=True) for name, value in values.items()}
    theirs = {name: torch.tensor(v).double().requires_grad_() for name, v in values.items()}

    named = {name: value for name, value in ours.items() if name not in ("x", "own")}
    x = (ours["x"], ours["own"]) if form == "pair" else ours["x"]
    found = lt.sage(graph, x, reduce=reduce, **named, **finish)
    own = theirs["x"][own_rows.copy()] if form == "rooted" else theirs["x"]
    named = {"own": own, "edge_weights": None} | theirs
    expected = torch_sage(src, dst, rows, reduce, **named, **finish)
    upstream = normal(rows, outputs, seed=9)
    found.backward(device.put(upstream))
    expected.backward(torch.from_numpy(upstream).double())
    assert_close(device, found, expected.detach().numpy(), 1e-4)
    for name in values:
        assert_close(device, ours[name].grad, theirs[name].grad.numpy(), 1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_layer_rounds_once(device, dtype):
    src, dst, graph = example(device, 9, 9)
    x, weight = device.put(normal(9, 20), dtype), device.put(normal(20, 3), dtype)
    out = device.put(np.full((9, 3), np.nan), dtype)
    assert lt.sage(graph, x, weight, reduce="sum", out=out) is out
    expected = reference.aggregate(src, dst, 9, device.get(x), "sum") @ device.get(weight)
    np.testing.assert_allclose(device.get(out), expected, rtol=TOLERANCES[dtype], atol=1e-4)


def test_infinities_stay_in_their_rows(device):
    graph = lt.Graph.from_edges([0, 1], [1, 0], weights=np.float32([np.inf, 2])).to(device.name)
    ones = device.put(np.ones((2, 2), np.float32))
    assert device.get(lt.sage(graph, ones, ones)).tolist() == [[4, 4], [np.inf, np.inf]]


def test_a_ties_gradient_goes_to_the_first_winner_even_across_a_hubs_pieces(device):
    graph = lt.Graph.from_edges(np.arange(20)[::-1], np.zeros(20, int)).to(device.name)
    x = np.zeros((20, 3), np.float32)
    x[[2, 10], 1], x[[1, 4], 2] = 5, np.nan
    x = device.put(x, grad=True)
    lt.aggregate(graph, x, reduce="max").sum().backward()
    assert np.argwhere(device.get(x.grad)).tolist() == [[4, 2], [10, 1], [19, 0]]


def test_float32_stays_float32(device):
    graph, x = lt.Graph.from_edges([0], [0]).to(device.name), device.put([[1 + 2.0**-20]])
    assert device.get(lt.sage(graph, x.float(), x.float() * 0 + 1)) == 1 + 2.0**-20


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("coalesce", [False, True])
def test_building_on_the_device_gives_the_cpus_graph(device, undirected, coalesce):
    src, dst = random_edges(6, 6, 25)
    weights = np.arange(25, dtype=np.float32)
    options = {"undirected": undirected, "coalesce": coalesce}
    expected = lt.Graph.from_edges(src, dst, weights=weights, **options)
    given = device.put(weights, grad=True)
    graph = lt.Graph.from_edges(*map(device.put, (src, dst)), weights=given.detach(), **options)
    assert graph.device == device.name
    assert arrays(graph) == arrays(expected)
    assert arrays(graph.reverse()) == arrays(expected.reverse())

    x = normal(6, 2)
    lt.aggregate(graph, device.put(x), reduce="sum", edge_weights=given).sum().backward()
    back = x[dst].sum(1) * (src != dst) * undirected
    assert_close(device, given.grad, x[src].sum(1) + back)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_building_from_compressed_and_sparse_tensors(device):
    indptr, indices, values = [0, 2, 2, 3], [3, 0, 1], np.float32([1, 2, 3])
    expected = lt.Graph.from_csr(indptr, indices, num_sources=4, weights=values)
    given = [device.put(part) for part in (indptr, np.int32(indices), values)]
    graph = lt.Graph.from_csr(*given[:2], num_sources=4, weights=given[2])
    matrix = torch.sparse_csr_tensor(given[0].int(), *given[1:], (3, 4))
    sparse = lt.Graph.from_sparse(matrix, rows="destinations")
    for part in (*given, graph.indices, graph.indptr):  # None of these is the graph's own memory.
        part.fill_(99)
    assert arrays(graph) == arrays(expected)
    assert arrays(sparse).items() >= arrays(expected).items()


def test_moving_saving_and_pickling(device, tmp_path):
    host = lt.Graph.from_edges(*random_edges(5, 5, 9), weights=normal(9), coalesce=True)
    graph = host.to(device.name)
    assert (host.to("cpu"), graph.to(device.name)) == (host, graph)
    assert repr(graph).endswith(f"weighted, device={device.name!r})")
    graph.save(tmp_path / "graph")
    copy = pickle.loads(pickle.dumps(graph))
    assert copy.device == device.name
    assert arrays(lt.Graph.load(tmp_path / "graph")) == arrays(copy) == arrays(host)


def test_a_layer_converts_its_edge_index_where_it_lies(device):
    src, dst = random_edges(5, 5, 9)
    layer, x = lt.nn.SAGEConv(2, 3, root_weight=False).to(device.on.device), normal(5, 2)
    weight, bias = device.get(layer.lin_l.weight).T, device.get(layer.lin_l.bias)
    edge_index = device.put([src, dst])
    for _ in range(2):
        expected = reference.aggregate(src, dst, 5, x) @ weight + bias
        assert_close(device, layer(device.put(x), edge_index), expected)
        src, dst = dst, src
        edge_index.data.copy_(edge_index.flip(0))


def test_a_layer_takes_sparse_features_and_a_sparse_matrix(device):
    matrix, x = np.float32([[0, 2, 0], [1, 0, 1], [0, 0, 0]]), normal(3, 4) * (normal(3, 4) > 0)
    layer = lt.nn.SAGEConv(4, 2, "sum", root_weight=False, bias=False).to(device.on.device)
    found = layer(device.put(x).to_sparse(), device.put(matrix).to_sparse())
    assert_close(device, found, matrix @ x @ device.get(layer.lin_l.weight).T)


def test_refusals(device):
    host = lt.Graph.from_edges([0, 1], [1, 2])
    graph, x, put = host.to(device.name), device.put(normal(3, 2)), device.put
    for call, error, words in [
        (lambda: lt.aggregate(host, x), ValueError, r"graph is on the CPU.*graph\.to"),
        (lambda: lt.aggregate(graph, normal(3, 2)), ValueError, "x is a ndarray on the host"),
        (lambda: lt.aggregate(graph, x.to("meta")), ValueError, "x is on meta, but the graph"),
        (lambda: lt.aggregate(graph, x[:2]), ValueError, r"\(3, width\).*not \(2, 2\)"),
        (lambda: lt.aggregate(graph, x.int()), TypeError, "not int32"),
        (lambda: lt.aggregate(graph, x, out=x), ValueError, "overlaps x"),
        (lambda: lt.aggregate(graph, x, edge_weights=x), ValueError, r"shape \(2,\)"),
        (lambda: lt.sage(graph, x, x), ValueError, r"weight must have the shape \(2, out\)"),
        (lambda: lt.sage(graph, x, x[:2].half()), TypeError, "float16 but x is"),
        (lambda: lt.NeighborSampler(graph, [2]).sample([0]), ValueError, "CPU only"),
        (lambda: lt.Graph.from_edges(put([0, -4]), put([0, 1])), ValueError, r"src\[1\] is -4"),
        (
            lambda: lt.Graph.from_edges(put([0]), put([3]), num_nodes=3),
            ValueError,
            r"dst\[0\] is 3",
        ),
        (lambda: lt.Graph.from_edges(put([2**60]), put([0])), ValueError, "GiB of row pointers"),
        (lambda: lt.Graph.from_edges(put([0]), put([0, 1])), ValueError, "one of each"),
        (lambda: lt.Graph.from_edges(put([0]), [0]), ValueError, "dst is a list on the host"),
        (lambda: lt.Graph.from_edges(x[0], x[0]), TypeError, "must hold integers"),
        (lambda: lt.Graph.from_csr(put([0, 2, 1]), put([0])), ValueError, "must not decrease"),
        (lambda: lt.Graph.from_csr(put([0, 1]), put([1])), ValueError, r"indices\[0\] is 1"),
    ]:
        with pytest.raises(error, match=words):
            call()
