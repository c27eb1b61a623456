import json
import sys
from collections import Counter
from dataclasses import asdict
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from pyarrow import parquet

import longtail as lt


@pytest.fixture(autouse=True)
def clicks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["0,[red]\x1b", "0,[red]\x1b", "-1,", "18446744073709551615,b"]
    (tmp_path / "in.csv").write_text("\n".join(["user,_$a^$", *rows]))
    return tmp_path / "in.csv"


def test_json_of_avazu_agrees_with_counting_by_hand(longtail, real_data):
    path = real_data / "avazu/train.csv"
    done = longtail("inspect", path, "--columns id,device_ip,C20 --slots 4096 --json")
    identifier, address, c20 = json.loads(done.out)["columns"]
    table = lt.io.read_table(path).to_pydict()
    assert identifier["maximum"] == max(map(int, table["id"])) > 2**63
    assert c20["negative"] == table["C20"].count("-1")
    counts = Counter(table["device_ip"])
    assert address["hottest"] == list(map(list, counts.most_common(3)))
    sizes = Counter(lt.Hasher(4096)(list(counts)).tolist()).values()
    shared_ids = sum(size for size in sizes if size > 1)
    assert address["collisions"]["id_share"] == pytest.approx(shared_ids / len(counts))


def test_the_tables_cut_no_number_and_run_no_markup(longtail, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    lines = [line.split() for line in longtail("inspect in.csv --slots 1").out.splitlines()]
    assert ["user", "4", "3", "75%", "0%", "50%", "0%"] in lines
    assert ["user", "-1", "18446744073709551615", "1", "1"] in lines
    assert ["_$a^$", r"[red]\x1b", "2", "50%"] in lines
    assert ["user", "3", "100%", "100%", "100%", "0.000", "1"] in lines
    assert ["user", "200", "51.2", "kB"] in lines


def test_a_saved_hasher_over_files_of_two_formats(longtail):
    longtail("hash in.csv -c user --per-field --seed 3 --slots 5 -o out.csv")
    parquet.write_table(pa.table({"user": [0, 7], "_$a^$": [0.5, 1]}), "more.parquet")
    done = longtail("inspect in.csv more.parquet --hasher out.csv --json")
    ids = ["0", "0", "-1", "18446744073709551615", "0", "7"]
    expected = asdict(lt.inspect_ids(ids, lt.Hasher(5, seed=3).for_field("user"), top=3))
    assert json.loads(done.out)["columns"] == [json.loads(json.dumps({"name": "user"} | expected))]
    assert "Left out, as neither integers nor text" in longtail("inspect more.parquet").err


def test_a_file_with_no_rows(longtail, clicks):
    clicks.write_text("user,item\n")
    assert json.loads(longtail("inspect in.csv --slots 9 --json").out)["columns"][0]["rows"] == 0
    assert "no ids to plot" in longtail("inspect in.csv --plot a.png", status=1).err


@pytest.mark.parametrize("flags", ["", "--slots 16"])
def test_plot_labels_stay_text(longtail, flags):
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        longtail("inspect in.csv --plot ids.svg", flags)
    texts = set(ElementTree.parse("ids.svg").getroot().itertext())
    assert {"user", "_$a^$"} <= texts
    assert ("How 16 slots fill" in texts) == bool(flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--budget 5", "--budget"),
        ("--recipe spark", "add --slots"),
        ("--plot a.txt", ".png"),
        ("--plot a.png", "'.[plot]'"),
    ],
)
def test_refusals(longtail, monkeypatch, flags, message):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert message in longtail("inspect in.csv", flags, status=1).err


def test_edges_of_two_kinds(longtail, tmp_path):
    (path := tmp_path / "ratings.csv").write_text("user,item\n1,1\n2,1\n")
    assert "refused: the id 1 is in both" in longtail("inspect", path).out
    assert "first edge is 'user:1' -> 'item:1'" in longtail("inspect --bipartite", path).out
    assert "leave it out" in longtail("inspect --bipartite --slots 9", path, status=1).err
