"""Folders, globs, JSON lines, and what typed files say of themselves."""

import pyarrow as pa
import pytest
from pyarrow import parquet

from longtail.io import read_graph, read_table, source, typed_tables
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.tables import TableReader


def test_a_folder_is_one_table_with_its_partitions(write, tmp_path, caplog):
    write("user,n\nc,3\n", "day=1/site=a%2Fb/part-10.csv")
    write("n,user\n2,b\n", "day=1/site=a%2Fb/part-2.csv")
    write("user,n\nd,4\n", "day=2/site=__HIVE_DEFAULT_PARTITION__/part-0.csv")
    for name in ("_SUCCESS", "day=1/site=a%2Fb/part-0.csv"):
        write("", name)
    write(b"crc\0", "day=1/.part-2.csv.crc")
    assert read_table(tmp_path).to_pydict() == {
        "n": ["2", "3", "4"],
        "user": ["b", "c", "d"],
        "day": ["1", "1", "2"],
        "site": ["a/b", "a/b", None],
    }
    assert "Read 3 file(s) as one table, and skipped 1 that are empty" in caplog.text
    assert read_table(tmp_path / "day=2/*/*", columns="day,user").to_pylist() == [
        {"day": "2", "user": "d"}
    ]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("_temporary/0/part-1.csv", "has not finished"),
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("part-1.csv", "it lacks 'n'; it adds 'm'"),
    ],
)
def test_folders_that_are_no_one_table(write, tmp_path, other, message):
    write("user,n\na,1\n", "part-0.csv")
    write("user,m\nb,2\n", other)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path)


def test_later_parts_are_laid_out_as_the_first(write, tmp_path):
    for number, text in enumerate(["1,a;b\n2,c\n", "3,a;b\n", "\n", "#tag,d\n4,e\n"]):
        write(text, f"part-{number}.csv")
    assert read_table(tmp_path, header=False)["1"].to_pylist() == ["1", "2", "3", "#tag", "4"]


def test_partitions_are_neither_the_label_nor_an_order(write, tmp_path):
    edges = write("0,1\n1,0\n")
    for day in (0, 1):
        write(f"{1 - day},{day + 7}\n", f"labels/day={day + 5}/part-0.csv")
        write(f"x\n{day}.5\n", f"features/day={day + 5}/part-0.csv")
    data = read_graph(edges, labels=tmp_path / "labels")
    assert (data.labels.tolist(), data.classes) == ([1, 0], ["7", "8"])
    with pytest.raises(ValueError, match="partitioned, which reorders rows"):
        read_graph(edges, features=tmp_path / "features")


def test_an_object_with_a_wide_id_may_gain_keys_later(write, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_BYTES", 16)
    text = '{"m": {"k": 18446744073709551615}}\n{"m": {"j": 1}}\n'
    rows = read_table(write(text, "t.jsonl"))["m"].to_pylist()
    assert rows == [{"k": 2**64 - 1, "j": None}, {"k": None, "j": 1}]


def test_long_integers_in_json_are_kept_or_named(write, caplog):
    text = '{"m": {"k": 18446744073709551615}, "x": 9007199254740993}\n{"x": 1.5}\n'
    assert read_table(write(text, "t.jsonl"))["m"].to_pylist() == [{"k": 2**64 - 1}, None]
    assert [record.getMessage().split("'")[1] for record in caplog.records] == ["x"]


@pytest.mark.parametrize("text", ["u1,i1,x,{}\n", "0\t1\t2.5\t{}\n", "ORC\ta\tb\tc\n"])
def test_tables_that_start_like_another_format(write, text):
    assert read_table(write(text), header=False).shape == (1, 4)


def test_a_glob_that_matches_nothing(tmp_path):
    with pytest.raises(ValueError, match="holds no files"):
        read_table(tmp_path / "*.csv")


def test_parts_may_differ_in_width_but_not_in_kind(tmp_path):
    for name, column in {"0": pa.nulls(1), "1": pa.array([1]), "2": pa.array([2], "int8")}.items():
        parquet.write_table(pa.table({"id": column}), tmp_path / name)
    assert read_table(tmp_path)["id"].to_pylist() == [None, 1, 2]
    parquet.write_table(pa.table({"id": [3.0, None]}), tmp_path / "3")
    assert read_table(tmp_path)["id"].to_pylist() == [None, 1, 2, 3, None]
    parquet.write_table(pa.table({"id": [2.5]}), tmp_path / "3")
    with pytest.raises(TypeError, match="holds double, but int64 in the first file"):
        read_table(tmp_path)


@pytest.mark.parametrize("block", [16, 1 << 20])
def test_json_lines_keep_late_keys_dates_and_wide_ids(write, monkeypatch, block):
    monkeypatch.setattr(source, "_BLOCK_BYTES", block)
    text = '{"id": 1, "day": "2024-02-29"}\n\n{"id": 18446744073709551615, "tags": ["a"]}\n{}'
    assert read_table(write(text, "t.jsonl")).to_pydict() == {
        "id": [1, 2**64 - 1, None],
        "day": ["2024-02-29", None, None],
        "tags": [None, ["a"], None],
    }


@pytest.mark.parametrize("last", ['{"id": "x"}', '{"id": 3'])
def test_a_bad_json_line_is_named(write, last):
    with pytest.raises(ValueError, match=r"t\.jsonl, (from )?line 3"):
        read_table(write('{"id": 1}\n{"id": 2}\n' + last, "t.jsonl"))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1 3:0.5 17:1\n-1 2:1 40:2.5\n", "libsvm"),
        ("1 |user u1 |item i7\n-1 0.5 |user u2 |item i9\n", "Vowpal Wabbit"),
        ("digraph G {\n  a -> b;\n}\n", "DOT"),
        ("c roads\np sp 2 1\na 1 2 7\n", "DIMACS"),
        (b"Obj\x01\x04\x14avro.codec", "Avro"),
        (b"\x89HDF\r\n\x1a\n\0\0", "HDF5"),
        (b"SQLite format 3\0\x10\0", "SQLite"),
    ],
)
def test_other_formats_are_refused_by_name(write, text, name):
    with pytest.raises(ValueError, match=name):
        read_table(write(text, "train.txt"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("row", ["aa\x01bb", "E>V(Q?u^\x01Xl}%$~", "ñññZéZ\x01éßñ😀"])
def test_noisy_ids_keep_their_encoding(write, encoding, row):
    table = read_table(write(f"{row}\n".encode(encoding)), header=False)
    assert list(table.to_pylist()[0].values()) == row.split("\x01")


def test_a_backslash_before_a_quote_is_refused(write):
    with pytest.raises(ValueError, match=r"line 2: .*as Spark writes"):
        read_table(write('item,n\n"5\\" disk",1\n'))


def test_row_names_from_r_are_no_end_of_an_edge(write):
    data = read_graph(write('"a" "b"\n"1" 10 20\n"2" 20 30\n', "e.txt"), directed=True)
    assert data.node_ids.tolist() == [10, 20, 30]


def test_parquet_checksums_are_verified(tmp_path):
    table, path = pa.table({"id": ["needle"]}), tmp_path / "t.parquet"
    parquet.write_table(table, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"needle", b"noodle", 1))
    with pytest.raises(ValueError, match="damaged"):
        read_table(path)


def test_chunks_are_cut_by_bytes_though_cells_repeat(tmp_path, monkeypatch):
    monkeypatch.setattr(typed_tables, "_BYTES_IN_A_CHUNK", 1 << 20)
    parquet.write_table(pa.table({"text": ["x" * 2000] * 5000}), tmp_path / "t.parquet")
    with Input(tmp_path / "t.parquet") as input:
        chunks = list(TableReader(input, TextOptions()).chunks())
    assert sum(chunk.num_rows for chunk in chunks) == 5000
    assert max(chunk.columns[0].nbytes for chunk in chunks) < 1.1 * 2**20
