"""What the commands make of lists, slot counts and messy tables, and what they say of it."""

import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import longtail as lt


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_column_has_its_slots_and_keeps_them(longtail):
    Path("in.csv").write_text("user,site,n\nann,is,1\nbo,fi,2\n")
    flags = "-c user,site --cross user,site --slots 1000,site=7,user_x_site=99"
    said = longtail("hash in.csv", flags, "-o a.parquet").err
    assert "column 'user' into 1,000 slots; column 'site' into 7 slots" in said
    users, sites = ["ann", "bo"], ["is", "fi"]
    expected = {
        "user": lt.Hasher(1000)(users).tolist(),
        "site": lt.Hasher(7)(sites).tolist(),
        "n": ["1", "2"],
        "user_x_site": lt.Hasher(99).cross(users, sites).tolist(),
    }
    longtail("hash in.csv --hasher a.parquet -o b.parquet")
    assert [parquet.read_table(f"{n}.parquet").to_pydict() for n in "ab"] == [expected] * 2
    columns = json.loads(longtail("inspect in.csv --hasher a.parquet --json").out)["columns"]
    assert [column["collisions"]["num_slots"] for column in columns] == [1000, 7]
    assert "no count for 'user'" in longtail("hash in.csv -c 1-2 --slots site=7", status=1).err
    assert "not in --columns" in longtail("hash in.csv -c user --slots 9,n=7", status=1).err


def test_every_layout_of_a_value_has_its_slot(longtail):
    runs = pa.RunEndEncodedArray.from_arrays([2], ["12"])
    columns = [runs, *(pa.array([b"12"] * 2, kind) for kind in (pa.binary(2), pa.binary_view()))]
    feather.write_feather(pa.table(columns, names=list("abc")), "in.arrow")
    row = ",".join([str(lt.Hasher(999)([12])[0])] * 3)
    assert longtail("hash in.arrow -c 1-3 --slots 999").out.splitlines()[1:] == [row] * 2


def test_an_amount_beside_one_hots_is_scaled_by_column(longtail):
    count = np.arange(40)
    pd.DataFrame({"src": count, "dst": count[::-1]}).to_csv("edges.csv", index=False)
    np.save("y.npy", count % 2)
    for amounts, scale in ((count * 25.0, "columns"), (count * 0, "rows")):
        np.save("x.npy", np.column_stack([amounts, np.eye(20)[count % 20]]))
        done = longtail("train edges.csv --features x.npy --labels y.npy --epochs 1 --json -o m")
        assert json.loads(done.out)["settings"]["scale"] == scale


def test_lists_and_uuids_as_text(longtail):
    key = uuid.UUID(int=2**100 + 5)
    columns = {
        "seen": [["a", None], [], None],
        "key": pa.array([key.bytes, None, None], pa.uuid()),
        "more": [{"tags": ["é"]}, None, None],
    }
    parquet.write_table(pa.table(columns), "in.parquet")
    rows = longtail("hash in.parquet -c seen --slots 99 --format tsv").out.splitlines()
    first = f'[{lt.Hasher(99)(["a"])[0]},-1]\t{key}\t"{{""tags"":[""é""]}}"'
    assert rows[1:] == [first, "[]\t\t", "\t\t"]
    assert "holds lists" in longtail("hash in.parquet --cross seen,key --slots 9", status=1).err


@pytest.mark.parametrize(
    ("text", "flags"),
    [("1,u1\n2,u2\n3,user\n4,u4\n", "-c user"), ("%20a,x\nann,z\n", "-c 1 --no-header")],
)
def test_rows_are_never_dropped_in_silence(longtail, text, flags):
    Path("in.csv").write_text(text)
    assert "warning: in.csv: skipped" in longtail("hash in.csv --slots 9", flags).err


def test_a_hasher_follows_its_columns_in_a_file_with_no_label(longtail):
    Path("train.tsv").write_text("1\taa\tbb\n")
    Path("test.tsv").write_text("aa\tbb\n")
    first = longtail("hash train.tsv --no-header -c 2-3 --per-field --slots 999 --save-hasher h")
    assert "1\t" + longtail("hash test.tsv --no-header --hasher h -c 1-2").out == first.out


def test_inspect_shows_each_reading(longtail):
    pd.DataFrame({"id": [5, 6], "size": [0.5, None], "label": ["a", "b"]}).to_csv("nodes.csv")
    readings = {
        r["role"]: r for r in json.loads(longtail("inspect nodes.csv --json").out)["readings"]
    }
    assert "the id is missing" in readings["edges"]["refusal"]
    assert readings["features"]["notices"][0] == (
        "the features are column 'size'; column 'id' is taken as the node id; "
        "column 'label' is a label; column 1 is an index"
    )
    assert "As --labels\n  the label is column 'label'" in longtail("inspect nodes.csv").out


def test_a_model_finds_the_ends_by_their_names(longtail):
    edges = pd.DataFrame({"fan": np.arange(12) % 5, "star": np.arange(12) % 4})
    edges.to_csv("edges.csv", index=False)
    Path("y.csv").write_text("fan,label\n" + "".join(f"{i},{i % 2}\n" for i in range(5)))
    longtail("train edges.csv --directed --bipartite --labels y.csv --epochs 1 -o m")
    expected = longtail("embed edges.csv --model m -o -").out
    edges.iloc[:, ::-1].to_csv("swapped.csv", index=False)
    edges.to_csv("bare.csv", index=False, header=False)
    for name in ("swapped.csv", "bare.csv"):
        assert longtail("embed", name, "--model m -o -").out == expected
    edges.to_csv("other.csv", index=False, header=["a", "b"])
    assert "'fan', 'star'" in longtail("embed other.csv --model m -o -", status=1).err


def test_an_ogb_folder_may_hold_outputs_but_keeps_its_inputs(longtail):
    Path("ogb/raw").mkdir(parents=True)
    Path("ogb/raw/edge.csv").write_text("".join(f"{i},{(i + 1) % 12}\n" for i in range(12)))
    Path("ogb/raw/node-label.csv").write_text("0\n1\n" * 6)
    for command in ("embed ogb --directed", "train ogb --directed --epochs 1"):
        for _ in range(2):
            longtail(command, "-o ogb/out.npz")
        assert "also an input" in longtail(command, "-o ogb/raw/edge.csv", status=1).err


def test_what_parquet_cannot_hold_is_named(longtail):
    Path("in.jsonl").write_text('{"user": 1, "props": {}}\n')
    assert "'props'" in longtail("hash in.jsonl -c user --slots 9 -o o.parquet", status=1).err


def test_a_model_remembers_how_its_files_were_read(longtail):
    rng, count = np.random.default_rng(0), 400
    edges = pd.DataFrame(rng.integers(count, size=(900, 3)), columns=["ts", "u", "v"])
    edges.to_csv("edges.csv", index=False)
    nodes = pd.DataFrame({"key": range(count), "ms": 1.7e12 + rng.integers(1000, size=count)})
    nodes["city"] = rng.choice(list("abcdefghijkl"), count)
    nodes["label"] = nodes.ms > nodes.ms.median()
    nodes.loc[::20, "ms"] = None
    nodes.to_csv("nodes.csv", index=False)
    files = "edges.csv --features nodes.csv"
    flags = "--labels nodes.csv --edge-columns u,v --id-column key --undirected --epochs 60"
    done = json.loads(longtail("train", files, flags, "--json -o m").out)
    assert done["metrics"]["test"]["accuracy"] > 0.85  # In float32, every time would be equal.
    longtail("embed", files, "--edge-columns u,v --id-column key --model m -o a.npy")
    # Rows of no node change the table's means and categories, but not the model's.
    extra = pd.DataFrame({"key": [count], "ms": 0, "city": "A"})
    pd.concat([nodes, extra]).iloc[::-1, ::-1].to_json("new", orient="records", lines=True)
    longtail("embed edges.csv --features new --model m -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy")[:count], np.load("a.npy"))
