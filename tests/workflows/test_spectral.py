import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

import longtail as lt
from longtail.workflows.spectral import dense
from longtail.workflows.spectral.affinity import Affinity
from longtail.workflows.spectral.iteration import leading_eigenpairs
from longtail.workflows.spectral.vectors import spectral_vectors
from support import run_python

DIMS = 16


def communities(count=8, size=25, inside=0.4, outside=0.01):
    """A symmetric dense matrix, and each node's community."""
    groups = np.repeat(np.arange(count), size)
    chances = np.where(groups[:, None] == groups, inside, outside)
    upper = np.triu(np.random.default_rng(0).random(chances.shape) < chances, 1)
    return (upper | upper.T).astype(float), groups


def graph_of(matrix):
    src, dst = np.nonzero(matrix)
    return lt.Graph.from_edges(src, dst, num_nodes=len(matrix), weights=matrix[src, dst])


def vectors_of(matrix, dims=DIMS):
    return spectral_vectors(graph_of(matrix), dims, is_undirected=False)


def plain_affinity(matrix):
    matrix = matrix + matrix.T
    np.fill_diagonal(matrix, 0)
    degrees = matrix.sum(axis=1)
    degrees += np.median(degrees[degrees > 0])
    return matrix / np.sqrt(np.outer(degrees, degrees))


def sample(kind):
    matrix, generator = communities()[0], np.random.default_rng(1)
    if kind == "weighted":
        matrix *= generator.lognormal(size=matrix.shape)
    elif kind == "directed, with loops and isolated nodes":
        matrix = np.pad(np.triu(matrix) + np.eye(len(matrix)), (0, 7))
    elif kind == "bipartite":
        matrix = np.block([[0 * matrix, matrix], [matrix, 0 * matrix]])
    elif kind == "dense":  # The first eigenvalue dwarfs the others.
        matrix = communities(inside=1.0, outside=0.7)[0]
    return matrix


KINDS = ["plain", "weighted", "directed, with loops and isolated nodes", "bipartite", "dense"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("options", "error"), [({}, 2e-2), ({"rounds": [8] * 30}, 2e-4)])
def test_the_leading_eigenpairs_are_scipys(kind, options, error):
    matrix = sample(kind)
    expected, basis = (part[..., ::-1] for part in linalg.eigh(plain_affinity(matrix)))
    affinity = Affinity(graph_of(matrix), is_undirected=False)
    values, vectors = leading_eigenpairs(affinity, DIMS, 0, **options)
    np.testing.assert_allclose(values[:8], expected[:8], atol=error)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(DIMS), atol=5e-3)
    if options or kind != "dense":
        assert np.cos(linalg.subspace_angles(vectors[:, :8], basis[:, :8])).min() > 1 - error
    if options:
        np.testing.assert_allclose(values[:12], expected[:12], atol=1e-3)


def test_a_graph_smaller_than_the_width_is_solved_exactly():
    matrix = np.pad(np.random.default_rng(0).random((9, 9)), (2, 30))
    values, vectors = leading_eigenpairs(Affinity(graph_of(matrix), is_undirected=False), DIMS, 0)
    np.testing.assert_allclose(vectors * values @ vectors.T, plain_affinity(matrix), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_node_is_closest_to_its_community(kind):
    z, groups = vectors_of(sample(kind)), communities()[1]
    scores = z[:200] @ (z[200:] if kind == "bipartite" else z[:200]).T
    np.fill_diagonal(scores, -np.inf)
    assert (groups[scores.argmax(axis=1)] == groups).mean() > 0.97


def test_a_bipartite_graph_fills_every_column():
    z = vectors_of(sample("bipartite"))
    assert np.linalg.matrix_rank(z[:200], tol=1e-2) == DIMS


def test_small_components_take_no_columns_and_stay_together():
    matrix, groups = communities()
    z = vectors_of(linalg.block_diag(matrix, *[[[0, 1], [1, 0]]] * 40))
    centres = np.stack([z[:200][groups == group].mean(axis=0) for group in range(8)])
    assert ((z[:200] @ centres.T).argmax(axis=1) == groups).mean() > 0.97
    np.testing.assert_allclose(z[200::2], z[201::2], atol=1e-4)
    assert len(np.unique(z[200::2].round(2), axis=0)) == 40


@pytest.mark.parametrize(("left", "right"), [(1, 1), (1, 300), (40, 50)])
def test_a_graph_of_rank_one_fills_one_column(left, right, caplog):
    matrix = np.zeros((left + right,) * 2)
    matrix[:left, left:] = 1
    z = vectors_of(matrix)
    np.testing.assert_allclose(abs(z[:, 0]), DIMS**0.5, rtol=1e-6)
    assert not z[:, 1:].any()
    assert "only 1 of the 16 columns" in caplog.text


def test_the_unit_of_the_weights_does_not_matter():
    matrix = sample("weighted")
    for unit in (2.0**-140, 2.0**140):
        assert (vectors_of(matrix * unit) == vectors_of(matrix)).all()


@settings(max_examples=60)
@given(st.integers(2, 60), st.integers(1, 200), st.sampled_from([0, 1, 8]), st.integers(0, 2**32))
def test_rows_have_one_length_or_are_zeros_for_isolated_nodes(nodes, edges, spread, seed):
    generator = np.random.default_rng(seed)
    ends = np.hstack([[[0], [1]], generator.integers(0, nodes, (2, edges))])  # With repeats.
    weights = generator.lognormal(0, spread, edges + 1).astype(np.float32)
    graph = lt.Graph.from_edges(*ends, num_nodes=nodes, weights=weights)
    z = spectral_vectors(graph, DIMS, seed, is_undirected=False)
    is_linked = np.isin(np.arange(nodes), ends[:, ends[0] != ends[1]])
    np.testing.assert_allclose(np.linalg.norm(z, axis=1), is_linked * DIMS**0.5, rtol=1e-5)


def test_the_bits_do_not_depend_on_the_threads(set_threads):
    ends = np.random.default_rng(0).zipf(1.3, (2, 60_000)) % 9_000  # With hubs.
    graph, results = lt.Graph.from_edges(*ends, undirected=True), set()
    for threads in (1, 2, 5):
        set_threads(threads)
        results.add(spectral_vectors(graph, DIMS, is_undirected=True).tobytes())
    assert len(results) == 1


def test_the_small_factorisations_do_not_depend_on_the_threads_of_blas():
    code = """
import hashlib, numpy as np
from longtail.workflows.spectral import dense
x = np.random.default_rng(0).random((300, 260))
gram = dense.matmul(x.T, x)
results = np.vstack([dense.whitening(gram)[0], *dense.eigenpairs(gram)])
print(hashlib.sha256(results.tobytes()).hexdigest())
"""
    one, two = (run_python(code, env={"OPENBLAS_NUM_THREADS": n}).stdout for n in "12")
    assert one == two != ""


@pytest.mark.parametrize("size", [1, 2, 3, 37])
def test_the_small_factorisations_are_lapacks(size):
    x = np.random.default_rng(size).normal(size=(4 * size, size)) * 3.0 ** np.arange(size) % 7
    gram = x.T @ x
    whitening, is_whole = dense.whitening(gram)
    assert is_whole
    np.testing.assert_allclose(whitening, linalg.inv(linalg.cholesky(gram)), atol=1e-10)
    for matrix in (gram - 50, np.eye(size), np.ones((size, size)), np.zeros((size, size))):
        values, vectors = dense.eigenpairs(matrix)
        np.testing.assert_allclose(values, linalg.eigvalsh(matrix)[::-1], atol=1e-9)
        np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-9)
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(size), atol=1e-12)


def test_whitening_reports_dependent_columns():
    whitening, is_whole = dense.whitening(np.pad(np.ones((5, 5)), (0, 1)))
    assert not is_whole
    assert np.isfinite(whitening).all()


def test_progress_moves_forward_to_its_total():
    calls = []
    graph = graph_of(sample("plain"))
    spectral_vectors(graph, DIMS, 0, lambda *call: calls.append(call), is_undirected=True)
    assert [call[1:] for call in calls if call[2]] == [(done, 12) for done in range(12)]
