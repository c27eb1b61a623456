"""The four layouts of OGB's node data sets: CSV or NumPy, with one kind of node or several."""

import gzip

import numpy as np
import pytest

from longtail.io import read_graph

EDGES, FEATURES = [[0, 1], [2, 1], [0, 1]], [[0, 1], [1, 0], [2, 0], [0, 0]]
LABELS = [[np.nan], [7], [5], [7]]
SPLIT = {"train": [3, 1], "valid": [2], "test": [0]}
WRITES, CITES = "author___writes___paper", "paper___cites___paper"


def save(folder, files):
    """A dict is an archive, and anything else is rows."""
    for name, value in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, dict):
            np.savez_compressed(path, **value)
        else:
            rows = (",".join(map(str, np.atleast_1d(row))) + "\n" for row in value)
            path.with_suffix(".csv.gz").write_bytes(gzip.compress("".join(rows).encode()))
    return folder


def edges_of(data):
    graph, ids = data.graph, data.node_ids
    return sorted(zip(ids[graph.indices], ids.repeat(np.diff(graph.indptr)), strict=True))


PLAIN = {"raw/edge": EDGES, "raw/num-node-list": [4], "raw/num-edge-list": [3]}
PLAIN_SPLIT = {f"split/time/{part}": nodes for part, nodes in SPLIT.items()}
ONE_KIND = {
    "csv": {**PLAIN, "raw/node-feat": FEATURES, "raw/node-label": LABELS},
    "numpy": {
        "raw/data": {
            "edge_index": np.transpose(EDGES),
            "num_nodes_list": [4],
            "num_edges_list": [3],
            "node_feat": np.float32(FEATURES),
        },
        "raw/node-label": {"node_label": LABELS},
    },
}
KINDS_SPLIT = {f"split/time/paper/{part}": nodes for part, nodes in SPLIT.items()}
KINDS_SPLIT["split/time/nodetype-has-split"] = [["author", "paper"], [False, True]]
HAS_LABEL = {"raw/nodetype-has-label": [["author", "paper"], [False, True]]}
SEVERAL_KINDS = {
    "csv": {
        "raw/triplet-type-list": [WRITES.split("___"), CITES.split("___")],
        "raw/num-node-dict": [["author", "paper"], [2, 4]],
        f"raw/relations/{WRITES}/edge": [[1, 1]],
        f"raw/relations/{WRITES}/num-edge-list": [1],
        f"raw/relations/{CITES}/edge": EDGES,
        f"raw/relations/{CITES}/num-edge-list": [3],
        "raw/node-feat/paper/node-feat": FEATURES,
        "raw/node-label/paper/node-label": LABELS,
    },
    "numpy": {
        "raw/edge_index_dict": {WRITES: [[1], [1]], CITES: np.transpose(EDGES)},
        "raw/num_nodes_dict": {"author": [2], "paper": [4]},
        "raw/num_edges_dict": {WRITES: [1], CITES: [3]},
        "raw/node_feat": {"paper": np.float32(FEATURES)},
        "raw/node-label": {"paper": LABELS},
    },
}


@pytest.mark.parametrize("layout", ONE_KIND)
def test_one_kind_of_node(tmp_path, layout):
    data = read_graph(save(tmp_path, ONE_KIND[layout] | PLAIN_SPLIT), directed=True)
    assert edges_of(data) == [(0, 1), (0, 1), (2, 1)]
    assert data.features.tolist() == FEATURES
    assert (data.labels.tolist(), data.classes) == ([-1, 1, 0, 1], ["5", "7"])
    assert (data.splits["train"].tolist(), data.splits["val"].tolist()) == ([1, 3], [2])
    assert edges_of(read_graph(tmp_path, directed=False)) == [(0, 1), (1, 0), (1, 2), (2, 1)]
    repeated = read_graph(tmp_path, directed=False, keep_repeats=True)
    assert edges_of(repeated) == [(0, 1), (0, 1), (1, 0), (1, 0), (1, 2), (2, 1)]


@pytest.mark.parametrize("layout", SEVERAL_KINDS)
def test_several_kinds_of_node(tmp_path, layout):
    save(tmp_path, SEVERAL_KINDS[layout] | KINDS_SPLIT | HAS_LABEL)
    data = read_graph(tmp_path, directed=True)
    assert data.node_ids.tolist() == ["author:0", "author:1", *(f"paper:{n}" for n in range(4))]
    cites = sorted((f"paper:{a}", f"paper:{b}") for a, b in EDGES)
    assert edges_of(data) == [("author:1", "paper:1"), *cites]
    assert data.features.tolist() == [[0, 0], [0, 0], *FEATURES]
    assert data.labels.tolist() == [-1, -1, -1, 1, 0, 1]
    assert data.node_ids[data.splits["train"]].tolist() == ["paper:1", "paper:3"]


def test_features_on_edges_and_several_labels(tmp_path, caplog):
    labels = [[0, 1], [1, 1], [0, 0], [1, 0]]
    save(tmp_path, PLAIN | PLAIN_SPLIT | {"raw/edge-feat": [1, 5, 3], "raw/node-label": labels})
    data = read_graph(tmp_path, directed=True, label_column=2)
    assert data.features.tolist() == [[2], [3], [5], [0]]
    assert data.labels.tolist() == [1, 1, 0, 0]
    assert read_graph(tmp_path, directed=True).labels is None
    assert "choose one with --label-column" in caplog.text


def test_the_official_split_holds_for_other_labels(tmp_path):
    save(tmp_path, ONE_KIND["csv"] | PLAIN_SPLIT)
    np.save(tmp_path / "y.npy", [0, 0, 1, 1])
    splits = read_graph(tmp_path, directed=True, labels=tmp_path / "y.npy").splits
    assert [nodes.tolist() for nodes in splits.values()] == [[1, 3], [2], [0]]


def test_one_of_several_splits_is_chosen(tmp_path):
    save(tmp_path, ONE_KIND["csv"] | PLAIN_SPLIT | {"split/random/train": [1]})
    with pytest.raises(ValueError, match="--split"):
        read_graph(tmp_path, directed=False)
    assert read_graph(tmp_path / "raw", directed=True, split="random").splits["train"] == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw/edge": EDGES[:1]}, "its folder states 3"),
        ({"raw/edge": [[0, 1], [4, 1], [0, 1]]}, "line 2: there is no node 4"),
        ({"raw/num-node-list": [2, 2]}, "lists 2 graphs"),
    ],
)
def test_a_folder_that_contradicts_itself(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        read_graph(save(tmp_path, ONE_KIND["csv"] | change), directed=True)
