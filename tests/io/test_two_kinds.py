"""--bipartite over every kind of edge input, and the edges as they were listed."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import io as scipy_io
from scipy import sparse

import longtail as lt
from longtail.io import read_graph
from longtail.io.node_kinds import DESTINATIONS, SOURCES, without_kind

PAIRS = [(1, 1), (2, 1), (2, 3), (10, 2), (0, 12)]
ROWS = "".join(f"{a},{b}\n" for a, b in PAIRS)
SRC, DST = np.array(PAIRS).T
MATRIX = sparse.coo_array((np.ones(len(PAIRS)), (SRC, DST)))
WRITERS = {
    "bare.csv": lambda path: path.write_text(ROWS),
    "one-name.csv": lambda path: path.write_text("id,id\n" + ROWS),
    "rows.npy": lambda path: np.save(path, np.array(PAIRS)),
    "columns.npy": lambda path: np.save(path, np.array(PAIRS).T),
    "index.npz": lambda path: np.savez(path, edge_index=np.array(PAIRS).T),
    "ends.npz": lambda path: np.savez(path, src=SRC, dst=DST),
    "sparse.npz": lambda path: sparse.save_npz(path, MATRIX),
    "market.mtx": lambda path: scipy_io.mmwrite(path, MATRIX),
    "saved.graph": lambda path: lt.Graph.from_edges(SRC, DST, num_nodes=(11, 13)).save(path),
    "square.graph": lambda path: lt.Graph.from_edges(SRC, DST).save(path),
}


def listed_ids(data):
    return list(zip(data.node_ids[data.listed.src], data.node_ids[data.listed.dst], strict=True))


@pytest.mark.parametrize("name", WRITERS)
def test_every_input_keeps_the_kinds_apart(name, tmp_path):
    WRITERS[name](tmp_path / name)
    data = read_graph(tmp_path / name, bipartite=True, keep_listed=True, first_id=0)
    assert sorted(listed_ids(data)) == sorted((f"src:{a}", f"dst:{b}") for a, b in PAIRS)
    assert data.node_ids.tolist() == sorted({node for edge in listed_ids(data) for node in edge})
    assert (data.directed, data.graph.num_edges) == (False, 2 * len(PAIRS))
    assert data.kinds.of_node.tolist() == [DESTINATIONS] * 4 + [SOURCES] * 4


def test_a_rectangle_asks_for_the_flag(tmp_path):
    for name in ("sparse.npz", "market.mtx", "saved.graph"):
        WRITERS[name](tmp_path / name)
        with pytest.raises(ValueError, match="--bipartite"):
            read_graph(tmp_path / name, directed=True)


def test_listed_edges_are_reversed_but_not_merged(write):
    path = write("t,user,item,w\n5,1,007,1\n3,1,007,2\n4,2,1,6\n")
    data = read_graph(path, bipartite=True, reverse=True, time_column="t", weight_column="w")
    assert listed_ids(data) == [("item:007", "user:1")] * 2 + [("item:1", "user:2")]
    assert (data.listed.times.tolist(), data.listed.weights.tolist()) == ([5, 3, 4], [1, 2, 6])
    assert (data.kinds.names, data.graph.num_edges) == (("item", "user"), 4)
    own = [
        without_kind(name, pa.array(data.node_ids[data.kinds.nodes(kind)])).to_pylist()
        for kind, name in enumerate(data.kinds.names)
    ]
    assert own == [["007", "1"], [1, 2]]
    assert read_graph(path, bipartite=True, edge_columns="user,item").listed is None


def test_a_saved_graph_lists_its_edges(tmp_path):
    lt.Graph.from_edges([2, 0], [1, 2], weights=[3.0, 4.0]).save(tmp_path / "g")
    data = read_graph(tmp_path / "g", keep_listed=True)
    assert (listed_ids(data), data.listed.weights.tolist()) == ([(2, 1), (0, 2)], [3, 4])


@pytest.mark.parametrize(
    "table",
    [
        "Id,year\n3,9\n77,5\n",
        "ID,year\n3.0,9\n77.0,5\n",
        "year,Id\n9,3\n5,77\n",
        "id,year\nId:3,9\nId:77,5\n",
    ],
)
def test_features_join_to_the_kind_that_their_column_names(table, write):
    files = write("userId,Id\n3,1\n1,3\n"), write(table, "movies.csv")
    data = read_graph(files[0], features=files[1], bipartite=True, keep_listed=True)
    assert data.node_ids.tolist() == ["Id:1", "Id:3", "Id:77", "userId:1", "userId:3"]
    assert data.features[:, 0].tolist() == [0, 9, 5, 0, 0]
    assert data.has_features.tolist() == [False, True, True, False, False]
    assert data.kinds.nodes(DESTINATIONS).tolist() == [0, 1, 2]
    assert listed_ids(data) == [("userId:3", "Id:1"), ("userId:1", "Id:3")]


def test_renaming_the_ids_column_is_the_way_out(write):
    edges, rows = write("user,film\n3,1\n1,3\n"), "1,Up,a|b\n3,Heat,a\n"
    flags = {"bipartite": True, "feature_columns": "genres"}
    with pytest.raises(ValueError, match="rename its column of ids to 'user' or 'film'"):
        read_graph(edges, features=write(f"Id,title,genres\n{rows}", "x.csv"), **flags)
    data = read_graph(edges, features=write(f"film,title,genres\n{rows}", "x.csv"), **flags)
    assert data.features.tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]


def test_tags_of_one_kind_from_json(write):
    tags = write('{"film:1": [0, 1], "film:3": [1]}', "x.json")
    data = read_graph(write("user,film\n3,1\n1,3\n"), features=tags, bipartite=True)
    assert data.features.toarray().tolist() == [[1, 1], [0, 1], [0, 0], [0, 0]]


@pytest.mark.parametrize("table", ["id,year\n1,9\n3,5\n", "a,b\n0.5,9\n0.5,5\n"])
def test_features_of_no_kind_are_refused(table, write):
    with pytest.raises(ValueError, match="each could be a 'user' or a 'film'"):
        read_graph(write("user,film\n3,1\n1,3\n"), features=write(table, "x.csv"), bipartite=True)


def test_names_that_would_merge_two_nodes_are_refused(write):
    with pytest.raises(ValueError, match="'a:b:1' could be of either kind"):
        read_graph(write("a,a:b\nb:1,1\n"), bipartite=True, header=True)


def times_of(write, *cells):
    text = "a,b,t\n" + "".join(f"{i},9,{cell}\n" for i, cell in enumerate(cells))
    return read_graph(write(text), directed=True, time_column="t").listed.times.tolist()


def test_times_in_text(write):
    assert times_of(write, 2**62 + 1, 2**62) == [2**62 + 1, 2**62]
    assert times_of(write, "1.5", "-2") == [1.5, -2]
    days = times_of(write, "1970-01-02", "1970-01-01T00:00:01.123456789", "1970-01-01 00:01")
    assert days == [86_400_000_000, 1_123_456, 60_000_000]
    zoned = "1970-01-01T01:00:00+01:00", "1970-01-01 00:00:01 UTC", "1970-01-01T00:00:02Z"
    assert times_of(write, *zoned) == [0, 1_000_000, 2_000_000]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (("1", ""), "line 3, column 't': the time is missing"),
        (("01/02/2024", "01/03/2024"), "line 2.*ISO dates"),
        (("1", "inf"), "line 3.*not a finite"),
        (("2024-01-01", "17"), "line 3.*not a date with no time zone"),
        (("2024-01-01T00:00Z", "2024-01-01T00:00"), "line 3.*not a date with a time zone"),
    ],
)
def test_bad_times_are_refused(cells, cause, write):
    with pytest.raises(ValueError, match=cause):
        times_of(write, *cells)


def test_times_in_other_formats(tmp_path, write):
    days = [datetime.date(1970, 1, 3), datetime.date(1970, 1, 2)]
    stamps = pa.array(days).cast(pa.timestamp("ns")).cast(pa.timestamp("ns", "Asia/Tokyo"))
    table = pa.table({"a": [0, 1], "b": [1, 2], "day": days, "stamp": stamps})
    parquet.write_table(table, tmp_path / "e.parquet")
    np.savez(tmp_path / "e.npz", edges=[[0, 1], [1, 2]], day=np.array(days, "datetime64[D]"))
    write("0 1 {'day': '1970-01-03'}\n1 2 {'day': '1970-01-02'}\n", "e.txt")
    for name, column in zip(
        ["e.parquet", "e.parquet", "e.npz", "e.txt"], ["stamp", "day", "day", "day"], strict=True
    ):
        times = read_graph(tmp_path / name, directed=True, time_column=column).listed.times
        assert (times / 86_400e6).tolist() == [2, 1]
    for name in ("sparse.npz", "market.mtx", "saved.graph"):
        WRITERS[name](tmp_path / name)
        with pytest.raises(ValueError, match="leave out --time-column"):
            read_graph(tmp_path / name, bipartite=True, time_column="t")
