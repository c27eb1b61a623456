"""Columns of features, two kinds of node, and files that could mean something else."""

import numpy as np
import pandas as pd
import pytest

from longtail.io import read_graph, source

RING = "src,dst\n" + "".join(f"{i},{(i + 1) % 12}\n" for i in range(12))
PAIR = "src,dst\n0,1\n1,2\n"


@pytest.fixture
def nodes(write):
    def read(text, edges=PAIR, **options):
        return read_graph(write(edges), features=write(text, "n.csv"), directed=True, **options)

    return read


@pytest.mark.parametrize("block", [4, 1 << 20])
def test_gaps_and_categories_are_encoded_and_reused(nodes, caplog, monkeypatch, block):
    monkeypatch.setattr(source, "_BLOCK_BYTES", block)
    data = nodes("id,age,city,zip\n0,,,10\n1,30,Rome,7\n2,40,Oslo,10\n", categories="zip")
    assert data.features.tolist() == [
        [35, 1, 0, 0, 1, 0],
        [30, 0, 0, 1, 0, 1],
        [40, 0, 1, 0, 1, 0],
    ]
    assert "1 empty cell(s) of column 'age' get the column's mean" in caplog.text
    new = "zip,more,city,id,age\n7.0,x,Lima,0,1\n,y,Rome,1,NA\n10,z,Rome,2,3\n"
    assert nodes(new, feature_encoding=data.feature_encoding).features.tolist() == [
        [1, 0, 0, 0, 0, 1],
        [35, 1, 0, 1, 0, 0],
        [3, 0, 0, 1, 1, 0],
    ]
    assert "a category that training did not see ('Lima')" in caplog.text


def test_precision_is_kept_only_where_float32_would_lose_it(nodes):
    times = [1_700_000_000_000, 1_700_000_030_000, 1_700_000_000_001]
    text = "id,ms\n" + "".join(f"{i},{time}\n" for i, time in enumerate(times))
    assert nodes(text).features[:, 0].tolist() == times
    assert nodes("id,a\n0,0.1\n1,0.7\n2,3\n").features.dtype == np.float32


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["kg", "70", "80"], "'kg' is not a number"),
        (["2024-01-01", "2024-01-02", "2024-01-02"], "--categories"),
        (["$5", "$6", "$5"], "--categories"),
    ],
)
def test_what_is_like_a_number_is_no_category(nodes, rows, message):
    with pytest.raises(ValueError, match=message):
        nodes("id,a\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(rows)))


def test_a_row_of_units_draws_a_warning(write, caplog):
    read_graph(write("src,dst,length\nid,id,km\n" + "1,2,0.5\n" * 9), directed=True)
    assert "if it holds units" in caplog.text


def test_a_label_among_the_features(nodes, write, caplog):
    labels = write("id,y\n" + "".join(f"{i},{i % 2}\n" for i in range(12)), "y.csv")
    rows = "".join(f"{i},{i / 8},{i % 2}\n" for i in range(12))
    assert nodes("id,a,y\n" + rows, RING, labels=labels).feature_names == ["a"]
    assert "seems to be the label" not in caplog.text
    assert nodes("id,a,b\n" + rows, RING, labels=labels).feature_names == ["a", "b"]
    assert "column 'b' has one value in each class" in caplog.text


@pytest.mark.parametrize("comment", ["Format: source target", "source to target", "src -> dst"])
def test_prose_in_a_comment_is_no_header(write, comment):
    data = read_graph(write(f"# {comment}\n1 5 6\n2 3 4\n", "e.txt"), directed=True)
    assert data.node_ids.tolist() == [1, 2, 3, 5]


def test_an_index_and_a_rival(write, tmp_path):
    def read(frame, **options):
        frame.to_parquet(path := tmp_path / "n.parquet", index=len(frame) == 13 or None)
        return read_graph(write(RING), features=path, directed=True, **options).features.tolist()

    frame = pd.DataFrame({"rank": range(12, -5, -1), "x": np.arange(17) / 2})
    with pytest.raises(ValueError, match="its index lacks the node 0"):
        read(frame[["x"]][5:])
    assert read(frame[["x"]][5:], by_row=True)[0] == [2.5]
    with pytest.raises(ValueError, match="--id-column rank"):
        read(frame[:13])
    assert read(frame[["x", "rank"]][:13], feature_columns="rank,x")[1] == [11, 0.5]
    assert read(-frame[:12].set_axis(["index", "x"], axis=1))[1] == [-11, -0.5]


def test_a_last_column_of_categories_stays_one_under_its_encoding(nodes):
    text = "0,0.5,red\n1,1.5,blue\n2,2.5,red\n"
    data = nodes(text, categories=3)
    assert nodes(text, feature_encoding=data.feature_encoding).features.tolist() == [
        [0.5, 0, 1],
        [1.5, 1, 0],
        [2.5, 0, 1],
    ]


def test_a_word_for_no_label(write, caplog):
    files = {"edges": write(PAIR), "labels": write("id,class\n0,1\n1,unknown\n2,2\n", "y.csv")}
    assert read_graph(**files, directed=True).classes == ["1", "2", "unknown"]
    assert "--missing-label 'unknown'" in caplog.text
    data = read_graph(**files, directed=True, missing_label="unknown")
    assert (data.labels.tolist(), data.classes) == ([0, -1, 1], ["1", "2"])


def test_user_1_is_not_item_1(nodes, write):
    ratings = "user_id,item_id\n1,1\n2,1\n2,3\n"
    with pytest.raises(ValueError, match=r"the id 1 is in both.*--bipartite"):
        read_graph(write(ratings), directed=True)
    assert read_graph(write(ratings), directed=True, bipartite=False).graph.num_nodes == 3
    data = nodes("item_id,price\n3,9\n1,5\n", ratings, bipartite=True)
    assert data.node_ids.tolist() == ["item_id:1", "item_id:3", "user_id:1", "user_id:2"]
    assert data.features[:, 0].tolist() == [5, 9, 0, 0]
    assert data.graph.indices.tolist() == [2, 3, 3]


def test_ends_that_may_be_two_kinds_draw_a_warning(write, caplog):
    read_graph(write("userId,Id\n1,1\n2,1\n"), directed=True)
    assert "Pass --bipartite" in caplog.text


def test_matrix_market_numbers_are_read_whole(write, caplog):
    header = "%%MatrixMarket matrix coordinate real general\n3 3 3\n"
    path = write(header + "1 2 1.5D+02\n2 3 2.5d-1\n3 1 0\n", "m.mtx")
    graph = read_graph(path, directed=True, weight_column="weight").graph
    assert graph.weights.tolist() == [150, 0.25]
    assert "skipped 1 stored zero" in caplog.text
    for odd in ("2,5", "1.5+100", "1.2.3", "1e", "1.E+", "3kg"):
        with pytest.raises(ValueError, match="line 4 holds something that is not a number"):
            read_graph(write(header + f"1 2 1\n2 3 {odd}\n3 1 1\n", "m.mtx"), directed=True)


def test_merged_edges_are_counted(write, caplog):
    read_graph(write("src,dst\n1,2\n2,1\n1,2\n3,3\n"), directed=False)
    assert "4 edges listed: 3 with their reverses, after merging 2" in caplog.text
