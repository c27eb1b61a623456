import numpy as np
import pytest
from scipy import optimize, sparse, special, stats

import longtail as lt
from longtail.runtime import capacity
from support import run_python

EMBED = "embed edges.csv --method spectral --dims 16 -o z.npy"


@pytest.fixture(autouse=True)
def edges(tmp_path, monkeypatch):
    """Two rings of 20 nodes, and a node with only a loop."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{ring}{i},{ring}{(i + 1) % 20},{1 + i % 3}" for ring in "ab" for i in range(20)]
    (tmp_path / "edges.csv").write_text("\n".join(["src,dst,w", *rows, "zed,zed,1\n"]))
    return tmp_path / "edges.csv"


def test_an_isolated_node_is_named_and_gets_zeros(longtail):
    done = longtail(EMBED, "--undirected")
    np.testing.assert_allclose(np.linalg.norm(np.load("z.npy"), axis=1), [4] * 40 + [0], rtol=1e-5)
    assert "1 of 41 nodes, such as 'zed', have no edge to another node" in done.err
    assert "directed" not in done.err


def test_the_seed_and_the_weights_count(longtail):
    first, again, *others = (
        longtail(EMBED, "--undirected -o -", flags).out
        for flags in ("", "--seed 0 --device cpu", "--seed 1", "--weight-column w")
    )
    assert first == again
    assert first not in others


def test_a_directed_edge_counts_both_ways(longtail):
    longtail(EMBED, "-o both.npy")
    assert "each edge counts both ways" in longtail(EMBED, "--directed").err
    z, both = np.load("z.npy"), np.load("both.npy")
    np.testing.assert_allclose(z @ z.T, both @ both.T, atol=0.02)


def test_a_saved_graph_is_not_taken_for_symmetric(longtail):
    lt.Graph.from_edges([0, 0, 2], [1, 2, 3]).save("g.safetensors")
    done = longtail("embed g.safetensors --method spectral --dims 16 -o z.npy")
    assert "each edge counts both ways" in done.err
    assert "only 2 of the 16 columns" in done.err
    assert np.load("z.npy").any(axis=1).all()


def test_features_beside_the_edges_are_said_to_be_unused(longtail):
    np.savez("g.npz", edges=[[0, 1], [1, 2], [2, 3]], node_features=np.ones((4, 3)))
    done = longtail("embed g.npz --undirected --method spectral --dims 16 -o z.npy")
    assert "the features beside them are not used" in done.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--features x.npy", "leave out --features"),
        ("--no-features-header", "leave out --no-features-header"),
        ("--by-row", "leave out --by-row"),
        ("--model m.safetensors", "--method spectral needs no model"),
        ("--predict", "--predict needs a --model"),
        ("--dims 16,8", "give one width"),
        ("--device cuda", "runs on the CPU only"),
        ("--method svd", "choose random or spectral"),
    ],
)
def test_flags_that_do_not_apply_are_refused_before_reading(longtail, edges, flags, message):
    edges.unlink()
    assert message in longtail(EMBED, flags, status=1).err


def test_torchrun_is_refused(longtail, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert "run it without torchrun" in longtail(EMBED, "--undirected", status=1).err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,b,1\nb,c,-2", "'b' -> 'c' has the weight -2"),
        ("a,b,0\nc,c,1", "needs an edge between two nodes"),
    ],
)
def test_unusable_edges_are_refused(longtail, edges, rows, message):
    edges.write_text(f"src,dst,w\n{rows}\n")
    assert message in longtail(EMBED, "--directed --weight-column w", status=1).err
    assert list(edges.parent.iterdir()) == [edges]


def test_vectors_that_cannot_fit_are_refused(longtail, monkeypatch):
    monkeypatch.setattr(capacity, "usable_memory", lambda: 2**30)
    assert "lower --dims" in longtail(EMBED, "--undirected --dims 9999999", status=1).err


def test_the_default_method_points_here_only_without_features(longtail):
    default = longtail("embed edges.csv --undirected -o -")
    assert "--method spectral" in default.err
    assert longtail("embed edges.csv --undirected --method random -o -").out == default.out
    longtail("embed edges.csv --undirected -o x.npz")
    assert "spectral" not in longtail("embed edges.csv --undirected --features x.npz -o -").err


def test_it_needs_no_torch(edges):
    words = f"embed {edges} --undirected --method spectral --dims 16 -o {edges.parent}/z.npy"
    code = f"""
import sys
from longtail.cli.main import main
print(main({words.split()}), "torch" in sys.modules)
"""
    assert run_python(code).stdout.split() == ["0", "False"]


def test_ratings_need_only_bipartite(longtail, real_data):
    ratings = real_data / "ml-latest-small/ratings.csv"
    done = longtail("embed", ratings, "--bipartite --method spectral -o z.npz")
    saved = np.load("z.npz")
    films = saved["embedding"][np.char.startswith(saved["id"], "Id:")]
    assert films.shape == (9724, 128)
    assert np.linalg.matrix_rank(films, tol=0.1) == 128
    assert "columns, and the others are zeros" not in done.err


def test_facebook_meets_the_bars(longtail, real_data):
    folder, generator = real_data / "musae_facebook", np.random.default_rng(0)
    ends = np.loadtxt(folder / "facebook_edges.csv", int, delimiter=",", skiprows=1)
    held = generator.random(len(ends)) < 0.1
    kept = sparse.coo_array((np.ones((~held).sum()), ends[~held].T), shape=(22_470,) * 2)
    sparse.save_npz("kept.npz", kept)
    longtail("embed kept.npz --undirected --method spectral -o z.npy")
    z, pairs = np.load("z.npy"), (ends[held], generator.integers(0, 22_470, (held.sum(), 2)))
    scores = [z[pair].prod(axis=1).sum(axis=1) for pair in pairs]
    assert stats.mannwhitneyu(*scores).statistic / held.sum() ** 2 > 0.97

    pages = lt.io.read_table(folder / "facebook_target.csv")["page_type"].to_numpy()
    labels, test = np.unique(pages, return_inverse=True)[1], generator.random(len(z)) < 0.2
    x = np.c_[z, np.ones(len(z), np.float32)]
    assert ((x[test] @ logistic(x[~test], labels[~test])).argmax(1) == labels[test]).mean() > 0.87


def logistic(x, labels):
    def loss(flat):
        logs = special.log_softmax(x @ np.float32(flat).reshape(-1, 4), axis=1)
        targets = np.eye(4, dtype=np.float32)[labels]
        return -(logs * targets).sum(), np.float64(x.T @ (np.exp(logs) - targets)).ravel()

    start, options = np.zeros(4 * x.shape[1]), {"maxiter": 40}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(-1, 4)
