from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import longtail as lt
from longtail.graph import storage

VERSION_1 = Path(__file__).with_name("graph-v1.safetensors")


def small_graph():
    weights = np.array([1, 2, 4, 8], np.float32)
    edges = [0, 1, 2, 0], [1, 2, 2, 1]
    return lt.Graph.from_edges(*edges, num_nodes=4, weights=weights, undirected=True, coalesce=True)


def assert_is_small_graph(graph):
    assert (graph.indptr.tolist(), graph.indices.tolist()) == ([0, 1, 3, 5, 5], [1, 0, 2, 1, 2])
    assert graph.weights.tolist() == [9, 9, 2, 2, 4]
    x = np.ones((4, 20), np.float32)
    out = lt.aggregate(graph, x, reduce="sum", edge_weights=[1, 10, 100, 1000])
    assert out[:, 0].tolist() == [1001, 1011, 110, 0]


def test_a_file_of_version_1_opens():
    graph = lt.Graph.load(VERSION_1)
    assert_is_small_graph(graph)
    assert graph.hasher == lt.Hasher(4, seed=7)


def test_a_loaded_graph_is_mapped_and_survives_being_saved_over(tmp_path):
    path = tmp_path / "graph"
    small_graph().save(path)
    graph = lt.Graph.load(path)
    assert not graph._adjacency.segments.columns.flags.owndata
    assert graph.hasher is None
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    lt.Graph.from_edges([], []).save(path)
    assert_is_small_graph(graph)
    assert lt.Graph.load(path).num_nodes == 0


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_file_is_refused(tmp_path, monkeypatch, has_checksum):
    """Even under a checksum that fits, nothing but a valid graph comes out."""
    whole, rng, refused = VERSION_1.read_bytes(), np.random.default_rng(0), 0
    if not has_checksum:
        monkeypatch.setattr(storage, "_checksum", lambda metadata, _: metadata["crc32"])
    for at in range(len(whole)):
        path = tmp_path / f"{at}"
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="not a whole saved graph"):
            lt.Graph.load(path)
        path.write_bytes(whole[:at] + bytes([rng.choice([0, 1, 55, 255])]) + whole[at + 1 :])
        try:
            graph = lt.Graph.load(path)
        except ValueError:
            refused += 1
            continue
        if has_checksum:
            assert_is_small_graph(graph)
        lt.Graph.from_csr(graph.indptr, graph.indices, num_sources=graph.num_sources)
        assert graph.reverse().num_edges == graph.num_edges
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    ("metadata", "message"),
    [(None, "not a saved graph"), ({"format": "longtail.graph", "version": "2"}, "upgrade")],
)
def test_other_files_are_named_as_such(tmp_path, metadata, message):
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "other", metadata)
    with pytest.raises(ValueError, match=message):
        lt.Graph.load(tmp_path / "other")
