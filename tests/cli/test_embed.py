import numpy as np
import pytest
from pyarrow import parquet
from scipy import sparse

import longtail as lt
from longtail.workflows.embed import id_features, random_layers


@pytest.fixture(autouse=True)
def edges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("src,dst\nbob,=ann\n=ann,cy\nbob,cy\n")
    return tmp_path / "edges.csv"


def plain_sage(src, dst, x, dims):
    adjacency = sparse.csr_array((np.ones(len(src)), (dst, src)), shape=(len(x), len(x)))
    degrees = np.maximum(adjacency.sum(axis=1), 1)[:, None]
    for index, layer in enumerate(random_layers([x.shape[1], *dims], seed=0)):
        x = np.maximum(x, 0) if index else x
        x = (adjacency @ x / degrees) @ layer.weight + x @ layer.self_weight
    return x


def test_cora(longtail, real_data, tmp_path):
    edges, features = real_data / "cora/edges.csv", real_data / "cora/features.npz"
    done = longtail("embed", edges, "--features", features, "--dims 256 -o z.npy")
    src, dst = np.loadtxt(edges, int, delimiter=",", skiprows=1).T
    expected = plain_sage(src, dst, sparse.load_npz(features).toarray(), [256])
    np.testing.assert_allclose(np.load("z.npy"), expected, atol=1e-5)
    assert (tmp_path / "z.ids.csv").read_text().split() == ["id", *map(str, range(2708))]
    assert "the weights are random" in done.err


def test_astroph_has_no_features(longtail, real_data):
    edges = real_data / "snap_astroph/ca-AstroPh.txt"
    longtail("embed", edges, "--dims 128,64 -o z.parquet")
    ids, numbers = np.unique(np.loadtxt(edges, int), return_inverse=True)
    table = parquet.read_table("z.parquet")
    assert table["id"].to_pylist() == ids.tolist()
    expected = plain_sage(*numbers.reshape(-1, 2).T, id_features(ids), [128, 64])
    np.testing.assert_allclose(np.stack(table["embedding"].to_numpy()), expected, atol=1e-4)


def test_every_format_holds_the_same_rows_and_ids(longtail):
    for name in ("z.npy", "z.npz", "z.arrow"):
        longtail("embed edges.csv --directed --dims 128,64 -o", name)
    ids, z = ["=ann", "bob", "cy"], np.load("z.npy")
    expected = plain_sage([1, 0, 1], [0, 2, 2], id_features(np.array(ids, object)), [128, 64])
    np.testing.assert_allclose(z, expected, atol=1e-4)
    assert lt.io.read_table("z.ids.csv")["id"].to_pylist() == ["'=ann", "bob", "cy"]
    longtail("embed edges.csv --directed --dims 128,64 --no-formula-guard -o z.csv")
    for name in ("z.npz", "z.arrow", "z.csv"):  # Each can be the next run's features.
        data = lt.io.read_graph("edges.csv", features=name, directed=True)
        assert data.node_ids.tolist() == ids
        assert (data.features == z).all()


def test_the_seed_chooses_the_weights(longtail):
    first, again, other = (
        longtail("embed edges.csv --undirected --dims 128,64 -o - --seed", seed).out
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_an_id_has_the_same_features_in_any_graph():
    assert (id_features(np.array([7, 3]))[1] == id_features(np.array(["3", "x"], object))[0]).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o z.npy", "--undirected"),
        ("--directed -o edges.csv", "also an input"),
        ("--directed -o z.pt", ".npy, .npz"),
        ("--directed -o absent/z.npy", "does not exist"),
        ("--directed --model edges.csv -o z.npy", "--model: edges.csv is not a saved model"),
        ("--directed --dims 8,0 -o z.npy", "--dims"),
        ("--directed --dims 999999999999 -o z.npy", "GiB"),
    ],
)
def test_refusals_write_nothing(longtail, edges, flags, message):
    assert message in longtail("embed edges.csv", flags, status=1).err
    assert list(edges.parent.iterdir()) == [edges]
