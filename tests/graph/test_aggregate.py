import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from graphs import REDUCTIONS, random_edges
from longtail.backends.cpu import reduce as cpu
from longtail.backends.cpu.rows import PIECE
from longtail.graph import reference


def features(rows, width, dtype=np.float32):
    return np.random.default_rng(width).standard_normal((rows, width)).astype(dtype)


def check(src, dst, nodes, x, reduce, weights=None, tolerance=2e-5):
    graph = lt.Graph.from_edges(src, dst, num_nodes=nodes, weights=weights)
    out = np.full((nodes, x.shape[1]), np.nan, x.dtype)
    assert lt.aggregate(graph, x, reduce=reduce, out=out) is out
    expected = reference.aggregate(src, dst, nodes, x, reduce, weights)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(out, expected, rtol=0, atol=tolerance * scale)


@given(
    nodes=st.integers(1, 60),
    edges=st.integers(0, 400),
    width=st.integers(17, 32),
    reduce=st.sampled_from(REDUCTIONS),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_equals_the_reference(nodes, edges, width, reduce, weighted, seed):
    src, dst = random_edges(nodes, nodes, edges, seed=seed)
    weights = features(edges, 1)[:, 0] if weighted else None
    check(src, dst, nodes, features(nodes, width), reduce, weights)


@pytest.mark.parametrize("width", [0, 1, 3, 7, 16, 100, 257, 602])
def test_any_width(width):
    check(*random_edges(50, 50, 3000, hub=PIECE + 9), 50, features(50, width), "gcn")


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_hubs_on_either_side_of_a_piece(reduce):
    degrees = [3, PIECE - 1, PIECE, 0, PIECE + 1, 2 * PIECE, 1, 3 * PIECE - 1, PIECE]
    dst = np.repeat(np.arange(9), degrees)
    src = np.random.default_rng(0).integers(0, 9000, dst.size)
    check(src, dst, 9000, features(9000, 20), reduce, features(dst.size, 1)[:, 0])


def test_a_hub_of_a_million_edges_gives_the_same_bits_on_any_threads(set_threads):
    src, dst = random_edges(70_000, 70_000, 1_200_000, hub=1_000_000)
    graph, x = lt.Graph.from_edges(src, dst, num_nodes=70_000), features(70_000, 20)
    matrix = scipy.sparse.coo_array((np.ones(src.size), (dst, src)), shape=(70_000, 70_000))
    runs = []
    for threads in (1, 2, 7):
        set_threads(threads)
        runs.append(lt.aggregate(graph, x, reduce="sum"))
    assert runs[0].tobytes() == runs[1].tobytes() == runs[2].tobytes()
    np.testing.assert_allclose(runs[0], matrix @ x, rtol=1e-4, atol=1e-4)


def test_prefetching_changes_no_bit(monkeypatch):
    graph, x = lt.Graph.from_edges(*random_edges(90, 90, 900), num_nodes=90), features(90, 20)
    plain = lt.aggregate(graph, x)
    monkeypatch.setattr(cpu, "_PREFETCH_FROM_BYTES", 0)
    assert lt.aggregate(graph, x).tobytes() == plain.tobytes()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nan_and_infinities_propagate(reduce):
    x = features(40, 20)
    x[3, 0], x[4, 1], x[5, 1], x[:, 2], x[:, 3] = np.nan, np.inf, -np.inf, -np.inf, np.inf
    check(*random_edges(40, 40, 2500, hub=PIECE), 40, x, reduce)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types_round_once(dtype):
    # Small integers: their sums are exact in float32, but not in either 16-bit type.
    src, dst = random_edges(50, 50, 4000, hub=PIECE)
    values = np.random.default_rng(0).integers(0, 20, (50, 20)).astype(float)
    graph = lt.Graph.from_edges(src, dst, num_nodes=50)
    out = lt.aggregate(graph, torch.tensor(values, dtype=dtype), reduce="sum")
    expected = torch.tensor(reference.aggregate(src, dst, 50, values, "sum")).to(dtype)
    torch.testing.assert_close(out, expected, rtol=0, atol=0)


def test_bipartite_gcn_takes_a_pair():
    src, dst = random_edges(30, 12, 100)
    graph, x, own = (
        lt.Graph.from_edges(src, dst, num_nodes=(30, 12)),
        features(30, 20),
        features(12, 20) + 1,
    )
    expected = reference.aggregate(src, dst, 12, x, "gcn", roots=own)
    np.testing.assert_allclose(lt.aggregate(graph, (x, own), reduce="gcn"), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"pass x as a pair"):
        lt.aggregate(graph, x, reduce="gcn")


def test_awkward_arrays_give_the_clean_result(tmp_path):
    graph, x = lt.Graph.from_edges(*random_edges(9, 9, 40), num_nodes=9), features(9, 20)
    np.save(tmp_path / "x.npy", x)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    forms = [
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        x.astype(">f4"),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        misaligned,
        torch.tensor(x.T.copy()).T,
    ]
    for form in forms:
        out = lt.aggregate(graph, form)
        assert isinstance(out, torch.Tensor) == isinstance(form, torch.Tensor)
        np.testing.assert_array_equal(out, lt.aggregate(graph, x))


X = np.ones((3, 20), np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"graph": np.ones((2, 5), int)}, TypeError, "must be a Graph"),
        ({"reduce": "lstm"}, ValueError, "one of sum, mean, max, min, gcn, not 'lstm'"),
        ({"x": X[:2]}, ValueError, r"shape \(3, width\).*not \(2, 20\)"),
        ({"x": X[:, 0]}, ValueError, "shape"),
        ({"x": X.astype(int)}, TypeError, "not int64"),
        ({"x": scipy.sparse.csr_array(X)}, TypeError, "toarray"),
        ({"x": torch.ones(3, 20, device="meta")}, ValueError, "meta"),
        ({"x": (X, X[:, :4]), "reduce": "gcn"}, ValueError, "widths are 20 and 4"),
        ({"x": (X, X.astype(float))}, TypeError, "float64 but x is float32"),
        ({"edge_weights": [1.0]}, ValueError, r"shape \(2,\)"),
        ({"edge_weights": ["a", "b"]}, TypeError, "real numbers"),
        ({"out": X}, ValueError, "out overlaps x"),
        ({"x": X[::-1], "out": X}, ValueError, "out overlaps x"),
        ({"out": X[:2].copy()}, ValueError, "shape"),
        ({"out": X.astype(float)}, TypeError, "out must be float32"),
        ({"out": np.asfortranarray(X)}, ValueError, "contiguous"),
        ({"out": np.broadcast_to(X.copy(), X.shape)}, ValueError, "read-only"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        lt.aggregate(**{"graph": lt.Graph.from_edges([0, 1], [1, 2]), "x": X, **arguments})
