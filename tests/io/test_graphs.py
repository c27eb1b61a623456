import gzip

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

import longtail as lt
from longtail.io import delimited, read_graph, source

TRIANGLE = "10,30\n30,20\n20,10\n"


def edges_of(data):
    """Sorted (source id, destination id) pairs."""
    graph, ids = data.graph, data.node_ids.tolist()
    rows = np.repeat(np.arange(len(ids)), np.diff(graph.indptr))
    return sorted((ids[u], ids[v]) for u, v in zip(graph.indices, rows, strict=True))


@pytest.mark.parametrize(
    "ids",
    [
        [0, 1, 2],
        [-5, 9, 10],
        [0, 1, 10**18],
        [-(2**63), 0, 2**63 - 1],
        [3, 2**63, 2**64 - 1],
        ["-1", "18446744073709551615", "5"],
        ["1", "18446744073709551616", "2"],
        ["007", "0x7", "7"],
        ["1e500123", "NA", "null"],
    ],
)
def test_any_ids_whichever_block_they_are_in(write, monkeypatch, ids):
    monkeypatch.setattr(source, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 1)
    a, b, c = ids
    pairs = [(a, a)] * 9 + [(c, b), (a, c)]
    data = read_graph(write("src,dst\n" + "".join(f"{u},{v}\n" for u, v in pairs)), directed=True)
    assert data.node_ids.tolist() == ids
    assert edges_of(data) == sorted(pairs)


def test_direction(write):
    path = write("5 7\n5 7\n7 9\n9 7\n9 9\n")
    with pytest.raises(ValueError, match=r"5 -> 7 has no reverse.*--undirected.*--directed"):
        read_graph(path)
    listed = [(5, 7), (5, 7), (7, 9), (9, 7), (9, 9)]
    assert edges_of(read_graph(path, directed=True)) == listed
    turned = edges_of(read_graph(path, directed=True, reverse=True))
    assert turned == sorted((v, u) for u, v in listed)
    assert edges_of(read_graph(path, directed=False)) == [(5, 7), (7, 5), (7, 9), (9, 7), (9, 9)]
    with pytest.raises(ValueError, match="7 -> 5 has no reverse"):
        read_graph(write("7 5\n"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("when,Target,Source\n9,2,1\n", {}),
        (",a,b\n0,1,2\n", {}),
        ("1 2 0.5\n", {}),
        ("a,b,c\n2,9,1\n", {"edge_columns": "c,a"}),
    ],
)
def test_edge_columns(write, text, options):
    assert edges_of(read_graph(write(text), directed=True, **options)) == [(1, 2)]


def test_listing_both_directions_does_not_double_a_weight(write):
    data = read_graph(write("a,b,w\n0,1,3\n1,0,3\n1,2,5\n"), weight_column="w", directed=False)
    adjacency = lt.aggregate(data.graph, np.eye(3, dtype=np.float32), reduce="sum")
    assert adjacency.tolist() == [[0, 3, 0], [3, 0, 5], [0, 5, 0]]


def test_edges_from_arrays_and_matrices(tmp_path, write):
    pairs = np.array([[0, 1], [2, 1], [2, 0]])
    np.save(tmp_path / "rows.npy", pairs)
    np.save(tmp_path / "columns.npy", pairs.T)
    np.savez(tmp_path / "index.npz", edge_index=pairs.T)
    np.savez(tmp_path / "named.npz", dst=pairs[:, 1], src=pairs[:, 0])
    sparse.save_npz(tmp_path / "matrix.npz", sparse.csr_array((np.ones(3), pairs.T), shape=(3, 3)))
    parquet.write_table(pa.table({"u": pairs[:, 0], "v": ["1", "1", "0"]}), tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        assert edges_of(read_graph(path, directed=True)) == [(0, 1), (2, 0), (2, 1)], path
    text = "\ufeff%MatrixMarket matrix coordinate pattern symmetric\r\n% c\r\n3 3 1\r\n2 1\r\n"
    data = read_graph(write(text, "a.mtx"))
    assert (data.node_ids.tolist(), edges_of(data)) == ([1, 2, 3], [(1, 2), (2, 1)])


MATRIX = "%%MatrixMarket matrix coordinate pattern general\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,dst\n", "has no edges"),
        ("1\n2\n", "two columns"),
        ("src,dst\n1,2\n\n3,\n", "line 4, column 'dst': the id is missing"),
        ("src,source,dst\n1,2,3\n", "--edge-columns"),
        (MATRIX + "3 3 2\n1 2\n", "truncated"),
        (MATRIX + "3 3 1\n1 4\n", "Line 3"),
        (MATRIX + "3 4 1\n1 4\n", "square"),
        (MATRIX + f"{10**18} {10**18} 1\n1 2\n", "GiB"),
    ],
)
def test_bad_edges(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_graph(write(text), directed=True)


def test_odd_ids_and_labels_are_pointed_out(write, caplog):
    labels = write("id,label\n10,cat\n20,Cat.\n", "labels.csv")
    read_graph(write(TRIANGLE + "n/a,10\n"), labels=labels, directed=True)
    assert "except 'n/a'" in caplog.text
    assert "'cat' and 'Cat.'" in caplog.text
    assert len(read_graph(write("\u00e9,e\u0301\n"), directed=True).node_ids) == 2
    assert "look alike" in caplog.text


@pytest.fixture
def triangle(write):
    def read(features=None, labels=None, **options):
        files = {"features": features, "labels": labels}
        files = {name: write(text, name) for name, text in files.items() if text is not None}
        return read_graph(write(TRIANGLE), directed=True, **files, **options)

    return read


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,ID,b,label,split\n3,30,0.5,1,train\n1,10,0.5,0,\n2,20,0.5,1,test\n", {}),
        ("paper,a,b\n30,3,0.5\n10,1,0.5\n20,2,0.5\n", {}),
        (",0,1\n30,3,0.5\n10,1,0.5\n20,2,0.5\n", {}),
        ("30 3 0.5 cat\n10 1 0.5 dog\n20 2 0.5 cat\n", {}),
        ("30,3,0.5,cat,\n10,1,0.5,dog,\n20,2,0.5,cat,\n", {}),
        ("30 3 0.5 7\n10 1 0.5 8\n20 2 0.5 7\n", {"label_column": 4}),
        ("30 3 0.5 7\n10 1 0.5 8\n20 2 0.5 7\n", {"feature_columns": "2-3"}),
        ("a,k,b,c\n3,30,.5,x\n1,10,.5,y\n2,20,.5,z\n", {"id_column": "k", "label_column": "c"}),
        ("id,a,b\n30,3,0.5\n10,1,0.5\n20,2,0.5\n", {"feature_columns": "1-3"}),
        ("id;a;b\n30;3;0,5\n10;1;0,5\n20;2;0,5\n", {"decimal_comma": True}),
    ],
)
def test_features_join_by_id_without_the_id_or_the_label(triangle, caplog, text, options):
    assert triangle(text, **options).features.tolist() == [[1, 0.5], [2, 0.5], [3, 0.5]]
    assert "matched 3 of 3 nodes by id" in caplog.text


def test_a_label_column_is_kept_out_of_the_features_or_must_exist(triangle):
    features, labels = "id,a,kind\n10,5,1\n", "id,kind\n10,1\n"
    assert triangle(features, labels, label_column="kind").feature_names == ["a"]
    assert triangle(features, labels, label_column=2).feature_names == ["a", "kind"]
    with pytest.raises(ValueError, match="no column 'knid'"):
        triangle(features, label_column="knid")


def test_partly_matched_features(triangle, caplog):
    dense = triangle("id,a,b\n40,0,1\n30,1,0\n10,1,1\n")
    bags = triangle('{"40": [1], "30": [0, 0], "10": [1, 0]}')
    assert dense.node_ids.tolist() == bags.node_ids.tolist() == [10, 20, 30, 40]
    assert dense.feature_names == ["a", "b"]
    assert dense.features.tolist() == [[1, 1], [0, 0], [1, 0], [0, 1]]
    assert bags.features.toarray().tolist() == dense.features.tolist()
    assert "matched 2 of 3 nodes by id; the other 1 get zeros" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a\n1,1\n2,2\n", r"none of its ids \(1, 2\) is a node"),
        ("id,a\n10,1\n20,2\n10,3\n", "the id 10 is in rows 1 and 3"),
        ('{"10": [1], "10": [2]}', "the id 10 is in rows 1 and 2"),
        ("id,node,a\n10,20,1\n", "--id-column"),
        ("id,a\n10,\n20,NaN\n", "column 'a' is empty in every row"),
        ("id,a\n10,1\n20,1e99\n", "'1e99' is not a finite"),
        ("id,b\n10,1\n20,red\n", "line 3, column 'b': 'red' is not a number.*--feature-columns"),
        ("id;a\n10;1,5\n", "--decimal-comma"),
        ("id,label\n10,1\n", "no features"),
        ("0.5,1\n0.5,2\n0.5,3\n", "has the node 10, but the rows .* nodes 0 to 2"),
        ('{"10": [-1]}', "feature ids"),
        ('{"10": [1', "truncated"),
    ],
)
def test_bad_features(triangle, text, message):
    with pytest.raises(ValueError, match=message):
        triangle(text)


def test_features_by_row_stay_mapped_or_sparse(write, tmp_path):
    x = np.arange(8, dtype=np.float16).reshape(4, 2)
    np.save(tmp_path / "x.npy", x)
    sparse.save_npz(tmp_path / "x.npz", sparse.csc_array(x.astype(np.float32)))
    edges = write("0,2\n2,0\n")
    mapped = read_graph(edges, features=tmp_path / "x.npy")
    assert isinstance(mapped.features, np.memmap)
    assert mapped.node_ids.tolist() == [0, 1, 2, 3]
    assert (read_graph(edges, features=tmp_path / "x.npz").features.toarray() == x).all()
    assert (
        read_graph(edges, features=write("0,1\n2,3\n4,5\n6,7\n", "x"), by_row=True).features == x
    ).all()

    from_one = write("1,4\n4,1\n")
    with pytest.raises(ValueError, match="--first-id 1"):
        read_graph(from_one, features=tmp_path / "x.npy")
    data = read_graph(from_one, features=tmp_path / "x.npy", first_id=1)
    assert data.node_ids.tolist() == [1, 2, 3, 4]
    with pytest.raises(ValueError, match=f"the node {10**18}"):
        read_graph(write(f"0,{10**18}\n"), features=tmp_path / "x.npy", directed=True)
    np.save(tmp_path / "nan.npy", np.where(x == 5, np.nan, x))
    with pytest.raises(ValueError, match=r"\[2, 1\] is nan"):
        read_graph(from_one, features=tmp_path / "nan.npy")


@pytest.mark.parametrize(
    ("cells", "codes", "classes"),
    [
        (["dog", "", "NA"], [1, -1, 0], ["NA", "dog"]),
        (["\u00e9", "e\u0301", "a"], [1, 1, 0], ["a", "\u00e9"]),
        (["10", "9", "NA"], [1, 0, -1], ["9", "10"]),
        (["1.0", "", "0.0"], [1, -1, 0], ["0", "1"]),
        (["0", "-1", "1"], [0, -1, 1], ["0", "1"]),
        (["1", "-1", "1"], [1, 0, 1], ["-1", "1"]),
    ],
)
def test_labels(triangle, cells, codes, classes):
    data = triangle(labels="node,kind\n30,{2}\n10,{0}\n20,{1}\n".format(*cells))
    assert (data.labels.tolist(), data.classes) == (codes, classes)


def test_splits_hold_only_labelled_nodes_of_the_graph(triangle):
    data = triangle(labels="id,Split,label\n30,TRAIN,a\n99,train,a\n20,test,\n10,valid,b\n")
    splits = {name: nodes.tolist() for name, nodes in data.splits.items()}
    assert splits == {"train": [2], "val": [0], "test": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b\n10,1,2\n", "which of 'a', 'b' is the label"),
        ("id,label\n10,0.5\n", "0.5 in row 1 of the data is no class"),
        ("id,label,split\n10,1,trian\n", "line 2, column 'split': 'trian'"),
        ("id,label\n10,\n", "no labels"),
        ("id,label\n10,1\n10,2\n", "rows 1 and 2"),
    ],
)
def test_bad_labels(triangle, text, message):
    with pytest.raises(ValueError, match=message):
        triangle(labels=text)


def test_one_file_of_features_and_numeric_labels(write):
    nodes = write("30 3 0\n10 1 1\n20 2 0\n", "nodes.txt")
    data = read_graph(write(TRIANGLE), features=nodes, labels=nodes, directed=True)
    assert (data.features.tolist(), data.labels.tolist()) == ([[1], [2], [3]], [1, 0, 0])


REAL = {
    # files, options; nodes, edges, feature width, classes, training nodes
    "cora": (["edges.csv", "features.npz", "nodes.csv"], {}, (2708, 10556, 1433, 7, 140)),
    "pubmed": (["edges.csv", "features.npz", "nodes.csv"], {}, (19717, 88648, 500, 3, 60)),
    "cora_raw": (
        ["cora.cites", "cora.content.gz", "cora.content.gz"],
        {"directed": False},
        (2708, 10556, 1433, 7, 0),
    ),
    "tolokers": (["tolokers.npz"], {"directed": False}, (11758, 1038000, 10, 2, 5879)),
    "musae_facebook": (
        ["facebook_edges.csv", "facebook.json", "facebook_target.csv"],
        {"directed": False, "label_column": "page_type"},
        (22470, 341825, 4714, 4, 0),
    ),
    "snap_astroph": (["ca-AstroPh.txt"], {}, (18772, 396160, 0, 0, 0)),
    "mtx_caltech36": (["socfb-Caltech36.mtx"], {}, (769, 33312, 0, 0, 0)),
}


@pytest.mark.parametrize("name", REAL)
def test_real_graphs_as_they_lie(real_data, name):
    files, options, expected = REAL[name]
    paths = (real_data / name / file for file in files)
    data = read_graph(**dict(zip(("edges", "features", "labels"), paths, strict=False)), **options)
    width = 0 if data.features is None else data.features.shape[1]
    sizes = (data.graph.num_edges, width, len(data.classes), len(data.splits.get("train", ())))
    assert (len(data.node_ids), *sizes) == expected
    if name == "cora_raw":
        with gzip.open(data.files[1], "rt") as file:
            paper, *words, label = file.readline().split()
        node = data.node_ids.tolist().index(int(paper))
        assert data.features[node].tolist() == list(map(float, words))
        assert data.classes[data.labels[node]] == label
