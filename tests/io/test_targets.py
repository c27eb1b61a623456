"""The labels of --task regress and multilabel, in each form that files give them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import io, sparse

import longtail as lt

GAP = np.nan
TAGS = [[1, 1, 0], [0, 0, 1], [GAP] * 3, [0, 1, 0]]
FLAGS = [[1, 0], [0, 1], [GAP, GAP], [1, GAP]]


@pytest.fixture(autouse=True)
def edges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("src,dst\n0,1\n2,3\n")


def read(task, labels, **options):
    if isinstance(labels, dict):
        parquet.write_table(pa.table({"id": range(4), **labels}), labels := "y.parquet")
    elif "\n" in labels:
        Path("y.csv").write_text(labels)
        labels = "y.csv"
    return lt.io.read_graph("edges.csv", labels=labels, directed=False, task=task, **options)


def column(*cells):
    return "id\ttags\n" + "".join(f"{i}\t{cell}\n" for i, cell in enumerate(cells))


def test_numbers_keep_their_digits_and_their_gaps():
    text = "id,a,b\n3,-1,NA\n0,1700000000000.25,2\n1,,-999.0\n"
    data = read("regress", text, label_column="b,a", missing_label="-999")
    assert data.classes == ["b", "a"]
    np.testing.assert_equal(data.labels, [[2, 1700000000000.25], [GAP] * 2, [GAP] * 2, [GAP, -1]])
    data = read("regress", "id;y;split\n0;1,5;train\n1;;val\n2;2;val\n", decimal_comma=True)
    np.testing.assert_equal(data.labels[:, 0], [1.5, GAP, 2, GAP])
    np.testing.assert_equal(data.splits, {"train": [0], "val": [2], "test": []})


@pytest.mark.parametrize(
    "labels",
    [
        column("a|b c", "d", "", "b c|b c"),
        column("a; b c;", "d", "NA", "b c"),
        column("b c,a", "d", "", "b c"),
        column("['a', 'b c']", "['d']", "", '["b c"]'),
        {"tags": [["a", "b c"], ["d"], None, ["b c", None]]},
        {"tags": pa.array(["a|b c", "d", None, "b c"]).dictionary_encode()},
    ],
)
def test_tags(labels):
    data = read("multilabel", labels)
    assert data.classes == ["a", "b c", "d"]
    np.testing.assert_equal(data.labels, TAGS)


@pytest.mark.parametrize(
    "labels", [column("[10, 2]", "[]", "", "[2]"), {"y": [[10, 2], [], None, [2]]}]
)
def test_an_empty_list_is_no_tags_and_an_empty_cell_is_unknown(labels):
    data = read("multilabel", labels)
    assert data.classes == ["2", "10"]
    np.testing.assert_equal(data.labels, [[1, 1], [0, 0], [GAP, GAP], [1, 0]])


@pytest.mark.parametrize("task", ["multilabel", "regress"])
@pytest.mark.parametrize(
    ("labels", "chosen"),
    [
        ("id,a,b\n0,1.0,FALSE\n1,0.0,True\n2,,\n3,1.0,NA\n", "a-b"),
        ("0,1,0\n1,0,1\n3,1,\n", "2-3"),
        ({"a": [True, False, None, True], "b": [0, 1, GAP, GAP]}, "a,b"),
        ({"y": [[1, 0], [0, 1], None, [1, None]]}, None),
        (column("[1, 0]", "[0, 1]", "", "[1, nan]"), None),
        ("y.npy", None),
        ("y.npz", "2-3"),
    ],
)
def test_columns_and_matrices(task, labels, chosen):
    np.save("y.npy", np.array(FLAGS, ">f4"))
    np.savez("y.npz", y=np.c_[[7] * 4, FLAGS], train_mask=np.ones(4, bool))
    np.testing.assert_equal(read(task, labels, label_column=chosen).labels, FLAGS)


@pytest.mark.parametrize("mark", [-1, 9])
def test_a_marked_gap_leaves_lists_the_rows_of_a_matrix(mark):
    rows = np.nan_to_num(FLAGS, nan=mark).tolist()
    for labels in ({"y": rows}, column(*rows)):
        np.testing.assert_equal(read("multilabel", labels, missing_label=str(mark)).labels, FLAGS)


def test_the_missing_label_is_no_tag(caplog):
    data = read("multilabel", {"y": [["a", "b"], ["d", "?"], ["?"], ["b"]]}, missing_label="?")
    np.testing.assert_equal(data.labels, TAGS)
    assert "--missing-label" not in caplog.text


@pytest.mark.parametrize(
    ("task", "parts", "expected"),
    [
        ("regress", [[1, 2], [0.5], [None]], [[1], [2], [0.5], [GAP]]),
        ("multilabel", [[[]], [["a"], ["b"]], [None]], [[0, 0], [1, 0], [0, 1], [GAP, GAP]]),
    ],
)
def test_files_whose_types_differ(task, parts, expected):
    ids = iter(range(4))
    for number, cells in enumerate(parts):
        table = pa.table({"id": [next(ids) for _ in cells], "y": cells})
        parquet.write_table(table, f"y-{number}.parquet")
    np.testing.assert_equal(read(task, "y-*.parquet").labels, expected)


def test_sparse_matrices_and_ogb():
    matrix = np.nan_to_num(TAGS)
    sparse.save_npz("y.npz", sparse.csr_array(matrix))
    io.mmwrite("y.mtx", sparse.coo_array(matrix))
    for name in ("y.npz", "y.mtx"):
        np.testing.assert_equal(read("multilabel", name).labels, matrix)
    Path("ogb/raw").mkdir(parents=True)
    Path("ogb/raw/edge.csv").write_text("0,1\n2,3\n")
    np.savetxt("ogb/raw/node-label.csv", FLAGS, "%g", ",")
    data = lt.io.read_graph("ogb", directed=False, task="multilabel")
    np.testing.assert_equal(data.labels, FLAGS)
    data = lt.io.read_graph("ogb", directed=False, task="regress", label_column=2)
    np.testing.assert_equal(data.labels, np.array(FLAGS)[:, 1:])


@pytest.mark.parametrize("features", ["y.csv", "copy.csv"])
@pytest.mark.parametrize("chosen", ["a,b", "a-b", "3-4"])
def test_targets_are_never_features(features, chosen):
    Path("copy.csv").write_text(text := "id,x,a,b,z\n0,5,1,0,6\n1,7,0,1,8\n2,1,1,1,1\n3,2,0,0,2\n")
    for task in ("regress", "multilabel"):
        assert read(task, text, features=features, label_column=chosen).feature_names == ["x", "z"]


def test_a_target_in_other_units_draws_a_warning(caplog):
    y = np.random.default_rng(0).normal(size=40)
    np.save("y.npy", y)
    for noise, is_warned in ((0, True), (0.1, False)):
        np.save("x.npy", np.c_[y**2, 32 - 1.8 * y + noise * y[::-1]])
        caplog.clear()
        read("regress", "y.npy", features="x.npy")
        assert ("feature 2 follows the target" in caplog.text) == is_warned


@pytest.mark.parametrize(
    ("task", "labels", "chosen", "message"),
    [
        ("regress", "id,y\n0,1\n1,$5\n", None, r"line 3, column 'y': '\$5' is not a number"),
        ("regress", "id,y\n0,1\n1,inf\n", None, "line 3.*not a finite"),
        ("regress", "id,y\n0,\n1,NA\n", None, "has no labels"),
        ("regress", "id,a,b\n0,1,2\n", None, "--label-column, which takes several, as in a-b"),
        ("regress", "a,b\n.1,.2\n.3,.4\n", None, "which of 'a', 'b'"),
        ("regress", "0,1.5,2\n1,2.5,3\n", None, "which of '2', '3'"),
        ("regress", {"y": [[1.0], [1.0, 2.0], None, None]}, None, "row 2.*one length"),
        ("multilabel", "id,y\n0,1\n1,-1\n", None, "line 3.*'-1' is no label.*--missing-label"),
        ("multilabel", {"y": [[1, -1]] * 4}, None, "row 1.*-1 is no label.*--missing-label"),
        ("multilabel", column("a b", "c"), None, "line 2.*--task classify"),
        ("multilabel", column("a|b", "c, d"), None, r"line 3.*either '\|' or ','"),
        ("multilabel", column("['a' 'b']"), None, "cannot be read as a list"),
        ("multilabel", column("{'a', 'b'}"), None, "cannot be read as a list"),
        ("multilabel", column("[0.5, 1]"), None, "0.5 is no tag.*--task regress"),
        ("multilabel", {"a": [["x"]] * 4, "b": [1] * 4}, "a,b", "the only --label-column"),
        ("classify", "id,y\n0,0.5\n", None, "--task regress"),
        ("classify", "id,a,b\n0,0,1\n", "a,b", "--task multilabel"),
        ("links", "id,y\n0,1\n", None, "task is 'links'"),
    ],
)
def test_refusals(task, labels, chosen, message):
    with pytest.raises(ValueError, match=message):
        read(task, labels, label_column=chosen)
