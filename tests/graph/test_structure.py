import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from graphs import random_edges

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def rows_of(graph, weights=None):
    """Each row as a list of (source, weight)."""
    weights = graph.weights if weights is None else weights
    pairs = list(zip(graph.indices.tolist(), weights.tolist(), strict=True))
    return [pairs[begin:end] for begin, end in zip(graph.indptr, graph.indptr[1:], strict=False)]


def plain_rows(edges, weights, nodes, undirected, coalesce):
    rows = [[] for _ in range(nodes)]
    for (u, v), weight in zip(edges, weights, strict=True):
        rows[v].append((u, weight))
        if undirected and u != v:
            rows[u].append((v, weight))
    if coalesce:
        rows = [list({u: sum(w for s, w in row if s == u) for u, _ in row}.items()) for row in rows]
    return rows


@given(
    edges=st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=30),
    undirected=st.booleans(),
    coalesce=st.booleans(),
)
def test_rows_and_weights_keep_input_order_both_ways(edges, undirected, coalesce):
    weights = np.arange(1.0, len(edges) + 1)
    src, dst = [u for u, _ in edges], [v for _, v in edges]
    options = {"undirected": undirected, "coalesce": coalesce}
    graph = lt.Graph.from_edges(src, dst, num_nodes=7, weights=weights, **options)
    for built, listed in ((graph, edges), (graph.reverse(), [edge[::-1] for edge in edges])):
        expected = plain_rows(listed, weights, 7, **options)
        assert rows_of(built) == expected
        assert rows_of(built, built._adjacency.stored_weights(weights, weights.dtype)) == expected


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_build_is_a_stable_sort(set_threads, threads):
    set_threads(threads)
    src, dst = random_edges(900, 70_001, 300_000, hub=90_000)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(900, 70_001))
    assert (graph.indptr.dtype, graph.indices.dtype) == (np.int64, np.int32)
    np.testing.assert_array_equal(graph.indices, src[dst.argsort(kind="stable")])
    np.testing.assert_array_equal(np.diff(graph.indptr), np.bincount(dst, minlength=70_001))
    merged = lt.Graph.from_edges(src, dst, num_nodes=(900, 70_001), coalesce=True)
    firsts = np.sort(np.unique(dst * 900 + src, return_index=True)[1])
    np.testing.assert_array_equal(merged.indices, src[firsts][dst[firsts].argsort(kind="stable")])


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u4", "u8"])
def test_any_integer_type(dtype):
    graph = lt.Graph.from_edges(np.array([2, 0, 1], dtype), np.array([1, 1, 0], dtype))
    assert (graph.indptr.tolist(), graph.indices.tolist()) == ([0, 1, 3, 3], [1, 2, 0])


def test_columns_widen_when_sources_pass_2_to_the_31(monkeypatch):
    monkeypatch.setattr("longtail.graph.checks.fits_memory", lambda count: True)
    graph = lt.Graph.from_edges([2**31, 5], [0, 0], num_nodes=(2**31 + 1, 1))
    assert graph.indices.tolist() == [2**31, 5]


DENSE = np.array([[0, 2, 0], [3, 0, 4]], np.float32)


@pytest.mark.parametrize(
    "make",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.csc_array,
        scipy.sparse.coo_array,
        lambda dense: torch.tensor(dense).to_sparse_coo(),
        lambda dense: torch.tensor(dense).to_sparse_csr(),
        lambda dense: torch.tensor(dense).to_sparse_csc(),
    ],
)
def test_from_sparse(make):
    assert rows_of(lt.Graph.from_sparse(make(DENSE), rows="destinations")) == [
        [(1, 2)],
        [(0, 3), (2, 4)],
    ]
    assert rows_of(lt.Graph.from_sparse(make(DENSE), rows="sources")) == [
        [(1, 3)],
        [(0, 2)],
        [(1, 4)],
    ]


def test_a_graph_owns_its_arrays_and_pickles():
    indptr, indices, weights = np.array([0, 1, 2]), np.array([1, 0], np.int32), np.ones(2)
    graph = lt.Graph.from_csr(indptr, indices, weights=weights)
    indptr[1], indices[0], weights[0] = 99, 99, 99
    for each in (graph, pickle.loads(pickle.dumps(graph))):
        assert rows_of(each) == [[(1, 1)], [(0, 1)]]
        with pytest.raises(ValueError, match="read-only"):
            each.indices[0] = 5


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda G: G(), TypeError, "from_edges"),
        (lambda G: G.from_edges([0, -1], [0, 0]), ValueError, r"src\[1\] is -1"),
        (
            lambda G: G.from_edges([0, 0], [0, 5], num_nodes=5),
            ValueError,
            r"dst\[1\] is 5.*num_nodes",
        ),
        (lambda G: G.from_edges([0, 10**18], [0, 1]), ValueError, r"src\[1\] is 10+:.*lt.unique"),
        (lambda G: G.from_edges(np.array([2**63], "u8"), [0], num_nodes=3), ValueError, "only 3"),
        (lambda G: G.from_edges([0.0], [1.0]), TypeError, "integers, not float64"),
        (lambda G: G.from_edges([0, 1], [1]), ValueError, "2 ids and dst has 1"),
        (lambda G: G.from_edges([[0]], [[1]]), ValueError, "one dimension"),
        (
            lambda G: G.from_edges([0], [1], num_nodes=2.0),
            TypeError,
            "num_nodes must be an integer",
        ),
        (
            lambda G: G.from_edges([0], [1], num_nodes=(1, 2), undirected=True),
            ValueError,
            "one set",
        ),
        (lambda G: G.from_edges([0], [1], weights=[1, 2]), ValueError, "one for each edge"),
        (lambda G: G.from_edges([0], [1], num_nodes=(1, 2)).num_nodes, ValueError, "bipartite"),
        (lambda G: G.from_csr([0, 2, 1, 2], [0, 0]), ValueError, r"indptr\[2\] is 1 after 2"),
        (lambda G: G.from_csr([0, 3], [0, 0]), ValueError, "from 0 to 3"),
        (lambda G: G.from_csr([], []), ValueError, "is empty"),
        (lambda G: G.from_csr([0, 1], [1]), ValueError, "num_sources"),
        (lambda G: G.from_sparse(DENSE, rows="sources"), TypeError, "dense"),
        (lambda G: G.from_sparse(DENSE, rows="src"), ValueError, "'sources' or 'destinations'"),
    ],
)
def test_bad_input_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build(lt.Graph)
