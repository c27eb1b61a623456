import csv
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import longtail as lt
from longtail.io import delimited, source
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.tables import TableReader

CLICKS = "user,item,price,note\n1,a,1.10,NA\n18446744073709551615,,007, x \n-1,1e500123,,\n"
USERS, ITEMS = ["1", "18446744073709551615", "-1"], ["a", None, "1e500123"]


@pytest.fixture(autouse=True)
def clicks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(CLICKS)
    return tmp_path / "in.csv"


def columns_of(text, **dialect):
    names, *rows = csv.reader(io.StringIO(text), **dialect)
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def as_text(slots):
    return [str(slot) for slot in slots]


def test_avazu(longtail, real_data):
    path = real_data / "avazu/train.csv"
    longtail("hash", path, "--columns id,device_ip --slots 1048576 -o slots.parquet")
    expected, hasher = columns_of(path.read_text()), lt.Hasher(2**20)
    expected["id"] = hasher(np.array(list(map(int, expected["id"])), np.uint64)).tolist()
    expected["device_ip"] = hasher(expected["device_ip"]).tolist()
    assert parquet.read_table("slots.parquet").to_pydict() == expected


def test_criteo_has_no_header_and_keeps_its_tabs(longtail, real_data, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_BYTES", 300_000)
    path = real_data / "criteo/train_10k.tsv"
    done = longtail("hash", path, "--columns", "15-40", "--slots", 1000)
    given, got = (
        np.array([line.split("\t") for line in text.splitlines()], object)
        for text in (path.read_text(), done.out)
    )
    assert (got[:, :14] == given[:, :14]).all()
    ids = np.where(given[:, 14:] == "", None, given[:, 14:])
    assert (got[:, 14:].astype(int) == lt.Hasher(1000)(ids)).all()
    assert "--header" in done.err


def test_other_columns_pass_through_unchanged(longtail):
    got = columns_of(longtail("hash", "in.csv", "-c", "USER,2", "--slots", 97).out)
    hasher = lt.Hasher(97)
    assert got == columns_of(CLICKS) | {
        "user": as_text(hasher([1, 2**64 - 1, -1])),
        "item": as_text(hasher(ITEMS)),
    }
    assert got["item"][1] == "-1"


def test_fields_crosses_and_fingerprints(longtail):
    flags = "-c item --cross user,item --per-field --fingerprints --seed 5 --slots 5000000000"
    longtail("hash", "in.csv", flags, "-o", "out.parquet")
    hasher = lt.Hasher(5_000_000_000, seed=5)
    slots, fingerprints = hasher.for_field("item").with_fingerprints(ITEMS)
    got = parquet.read_table("out.parquet").to_pydict()
    assert list(got) == ["user", "item", "price", "note", "user_x_item", "item_fingerprint"]
    assert got["user"] == USERS
    assert (got["item"], got["item_fingerprint"]) == (slots.tolist(), fingerprints.tolist())
    assert got["user_x_item"] == hasher.for_field("user_x_item").cross(USERS, ITEMS).tolist()


def test_integers_where_the_type_matters(longtail, clicks):
    clicks.write_text("a,b,c\n7,+7,7\n-1,007,x\n")
    flags = ["hash", "in.csv", "-c", "1-3", "--slots", 10**9, "--recipe", "spark"]
    got = columns_of(longtail(*flags, "--integers", "a:int32,b").out)
    hasher = lt.Hasher(10**9, recipe="spark")
    assert got["a"] == as_text(hasher(np.array([7, -1], np.int32)))
    assert got["b"] == as_text(hasher(np.array([7, 7], np.int64)))
    assert got["c"] == as_text(hasher(["7", "x"]))
    assert "a: these integers are hashed as text" in longtail(*flags).err
    assert "line 3, column 'c': 'x' is not" in longtail(*flags, "--integers", "c", status=1).err


@pytest.mark.parametrize("saved", ["out.parquet", "out.parquet.hasher.json"])
def test_a_hasher_from_parquet_gives_the_same_slots_on_text(longtail, clicks, saved):
    parquet.write_table(pa.table({"id": pa.array([7, -1], pa.int32()), "n": [1, 2]}), "in.parquet")
    longtail("hash in.parquet -c id --slots 1000000 --recipe spark -o out.parquet")
    clicks.write_text("N;ID\n1;7\n2;-1\n")
    got = columns_of(longtail("hash", "in.csv", "--hasher", saved).out)
    assert got["ID"] == as_text(parquet.read_table("out.parquet")["id"].to_pylist())


def test_a_saved_hasher_refuses_other_columns_unless_they_are_named(longtail, clicks, tmp_path):
    longtail("hash in.csv -c user,item --per-field --slots 1000 -o out.csv")
    longtail("hash in.csv --hasher out.csv.hasher.json -o out.csv")
    clicks.write_text("item,shop\na,1\n")
    error = longtail("hash", "in.csv", "--hasher", "out.csv", status=1).err
    assert "it lacks 'user', 'price', 'note'; it adds 'shop'" in error
    got = columns_of(longtail("hash", "in.csv", "--hasher", "out.csv", "-c", "item").out)
    assert got["item"] == columns_of((tmp_path / "out.csv").read_text())["item"][:1]
    error = longtail("hash", "in.csv", "--hasher", "out.csv", "--seed", 0, status=1).err
    assert "already settles --seed" in error


def test_a_plain_hasher_serves_too(longtail, tmp_path):
    hasher = lt.Hasher(1000, seed=3)
    (tmp_path / "plain.json").write_text(hasher.to_json())
    got = columns_of(longtail("hash", "in.csv", "--hasher", "plain.json", "-c", "user").out)
    assert got["user"] == as_text(hasher(USERS))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3"),
        ({"fields": [{"name": "a", "inputs": [9], "types": ["text"]}]}, "does not fit"),
        ({"hasher": None}, "not a saved Hasher"),
    ],
)
def test_a_damaged_hasher_is_refused(longtail, tmp_path, change, message):
    longtail("hash in.csv -c user --slots 10 --save-hasher h.json")
    path = tmp_path / "h.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert message in longtail("hash", "in.csv", "--hasher", path, status=1).err


def test_several_files_and_standard_input(longtail, monkeypatch):
    piped = b"NOTE\tprice\titem\tuser\nn\t2\tb\t5\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    got = columns_of(longtail("hash", "in.csv", "-", "-c", "user", "--slots", 1000).out)
    assert got["user"] == as_text(lt.Hasher(1000)([*USERS, "5"]))
    assert got["item"] == ["a", "", "1e500123", "b"]


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_late_error_leaves_the_old_output(longtail, clicks, tmp_path, monkeypatch, output):
    monkeypatch.setattr(source, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 1)
    clicks.write_text("a,b\n" + "1,2\n" * 3000 + "3\n")
    (tmp_path / output).write_text("old")
    error = longtail("hash", "in.csv", "-c", "a", "--slots", 9, "-o", output, status=1).err
    assert "line 3,002" in error
    assert (tmp_path / output).read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", output}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("in.csv -c user --slots 9 -o in.csv", "also an input"),
        ("in.csv -c user --slots 9 --save-hasher in.csv", "also an input"),
        ("in.csv absent.csv -c user --slots 9", "absent.csv: No such file"),
        ("in.csv -c user", "--slots"),
        ("in.csv --slots 9", "--columns"),
        ("in.csv --cross user --slots 9", "two or more"),
        ("in.csv -c user --integers item --slots 9", "not among"),
        ("in.csv -c user --integers user --slots 9", "id:uint64"),
        ("in.csv -c user --recipe md5 --slots 9", "recipe must be one of"),
        ("floats.parquet -c id --slots 9", "row 1, column 'id' holds double"),
        ("in.csv floats.parquet -c user --slots 9", "differ from those of in.csv"),
    ],
)
def test_refusals(longtail, clicks, flags, message):
    parquet.write_table(pa.table({"id": [1.0]}), "floats.parquet")
    assert message in longtail("hash", flags, status=1).err
    assert clicks.read_text() == CLICKS


def test_ids_that_went_through_a_float_are_pointed_out(longtail, clicks):
    clicks.write_text("id,n\n5,1\n12.0,2\n")
    assert "line 3, column 'id': '12.0'" in longtail("hash", "in.csv", "-c", "id", "--slots", 9).err


def test_a_closed_pipe_ends_the_run_quietly(clicks):
    clicks.write_text("a,b\n" + "1,2\n" * 100_000)
    command = [sys.executable, "-m", "longtail", "hash", "in.csv", "-c", "a", "--slots", "9"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"a,b\n"
        process.stdout.close()
        errors = process.stderr.read()
    assert process.returncode == 141
    assert b"rror" not in errors


def test_identity_keeps_dense_ids_and_names_the_line_of_any_other(longtail, clicks):
    clicks.write_text("user,note\n3,a\n,b\n0,c\n")
    flags = "--columns user --slots 4 --recipe identity"
    longtail("hash in.csv", flags, "-o out.parquet")
    assert parquet.read_table("out.parquet")["user"].to_pylist() == [3, -1, 0]
    assert "under identity" in longtail("inspect in.csv", flags).out
    for flag in ("--per-field", "--fingerprints", "--seed 1", "--cross user,note"):
        assert "needs a hash" in longtail("hash in.csv", flags, flag, status=1).err
    clicks.write_text("user,note\n3,a\n4,b\n")
    for command in ("hash", "inspect"):
        error = " ".join(longtail(command, "in.csv --hasher out.parquet", status=1).err.split())
        assert "line 3" in error
        assert "the id is '4', but the recipe 'identity'" in error


def repeated_ids(rows=9001):
    few = [None if row % 7 == 3 else str(row * row % 11) for row in range(rows)]
    nested = [{"a": row, "b": "x"} for row in range(rows)]
    return {"nested": nested, "few": few, "many": list(map(str, range(rows))), "also": few[::-1]}


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("group", [100, 3000])
def test_only_repeated_text_is_read_as_a_dictionary(kind, group):
    table = pa.table(repeated_ids())
    table = table.set_column(1, "few", table["few"].cast(kind))
    parquet.write_table(table, "in.parquet", row_group_size=group)
    with Input("in.parquet") as input:
        chunks = list(TableReader(input, TextOptions()).chunks(coded={0, 1, 2}))
    for chunk in chunks:
        are_coded = [pa.types.is_dictionary(cells.type) for cells in chunk.columns]
        assert are_coded == [False, group > 100, False, False]
    assert [id for chunk in chunks for id in chunk.columns[1].to_pylist()] == repeated_ids()["few"]


@pytest.mark.parametrize(
    "flags",
    [
        "-c few,many --fingerprints --per-field --cross few,many --cross few,also",
        "-c few,also --recipe identity",
        "-c few,also --recipe spark --integers also --cross few,also",
    ],
)
def test_dictionaries_give_the_slots_of_plain_text(longtail, flags):
    table = pa.table(repeated_ids())
    parquet.write_table(table, "plain.parquet", use_dictionary=False)
    parquet.write_table(table, "coded.parquet", row_group_size=3000)
    parquet.write_table(table.select([3, 2, 1, 0]), "reversed.parquet")
    longtail("hash plain.parquet plain.parquet --slots 1000 -o expected.parquet", flags)
    longtail("hash coded.parquet reversed.parquet --slots 1000 -o got.parquet", flags)
    assert parquet.read_table("got.parquet").equals(parquet.read_table("expected.parquet"))


def test_faults_in_a_dictionary_name_their_place(longtail, tmp_path):
    ids = ["1", "2", "12.0"] * 800
    parquet.write_table(pa.table({"id": ids}), "in.parquet", compression="none")
    done = longtail("hash in.parquet -c id --slots 9 --recipe identity", status=1)
    assert "row 3, column 'id': '12.0' looks like an integer" in done.err
    assert "row 3, column 'id': the id is '12.0'" in done.err
    whole, codes = (tmp_path / "in.parquet").read_bytes(), bytes([0b00100100, 0b01001001])
    (tmp_path / "in.parquet").write_bytes(whole.replace(codes, b"\xff\xff"))
    assert (
        "in.parquet is truncated or damaged"
        in longtail("hash in.parquet -c id --slots 9", status=1).err
    )


def test_parquet_to_parquet_does_not_wait_for_pandas():
    parquet.write_table(pa.table(repeated_ids(5000)), "in.parquet")
    words = ["hash", "in.parquet", "-c", "few,many", "--slots", "9", "-o", "out.parquet"]
    script = f"import sys, longtail.cli.main as m; print(m.main({words}), 'pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 False\n"
