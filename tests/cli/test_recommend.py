"""`longtail recommend`, and `similar` with a model of links, against a sort of every score."""

import io
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from longtail.cli.main import main
from longtail.workflows.links.serving import link_vectors
from longtail.workflows.ranking import search
from support import run_python

USERS, FILMS = 14, 12
# User 13 has every film.
PAIRS = [(u, f) for u in range(USERS) for f in range(FILMS) if (u + 2 * f) % 5 < 2 or u == 13]
RATINGS = pd.DataFrame(PAIRS, columns=["userId", "Id"]).assign(rating=4.5)
TRAIN = "--task links --epochs 2 -o"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    RATINGS.to_csv(ratings := folder / "ratings.csv", index=False)
    assert main(["train", str(ratings), "--bipartite", *TRAIN.split(), str(folder / "m")]) == 0
    return folder


@pytest.fixture(autouse=True)
def files(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"source": str, "destination": str})


def check(found, edges, sources, destinations, had, k, prefixes=("", "")):
    """`sources` and `destinations` are in the order that the ids have."""
    model = link_vectors("m", edges, {})
    node = {str(name): number for number, name in enumerate(model.node_ids)}
    expected = []
    for source in sources:
        query = model.queries[node[f"{prefixes[0]}{source}"]].astype(np.float64)
        left = [each for each in destinations if each not in had[source]]
        scores = {each: query @ model.items[node[f"{prefixes[1]}{each}"]] for each in left}
        rows = found[found["source"] == source]
        best = sorted(scores.values(), reverse=True)[:k]
        np.testing.assert_allclose(rows["score"], best, atol=1e-5)
        np.testing.assert_allclose([scores[each] for each in rows["destination"]], best, atol=1e-5)
        assert rows["destination"].is_unique
        expected += [(source, rank + 1) for rank in range(len(best))]
    assert list(zip(found["source"], found["rank"], strict=True)) == expected


def neighbours(pairs):
    had = defaultdict(set)
    for source, destination in pairs:
        had[source].add(destination)
    return had


@pytest.mark.parametrize("k", [3, 50])
def test_the_best_that_each_user_lacks(k, longtail, monkeypatch):
    monkeypatch.setattr(search, "_MOST_QUERIES", 5)
    run = longtail(f"recommend ratings.csv --model m -k {k} -o top.parquet")
    found = pd.read_parquet("top.parquet")
    assert list(found) == ["source", "destination", "rank", "score"]
    assert found.dtypes.tolist() == [np.int64] * 3 + [np.float32]
    kinds = "userId:", "Id:"
    check(found, "ratings.csv", range(USERS), range(FILMS), neighbours(PAIRS), k, kinds)
    assert "As in training: " in run.err
    assert f"for {USERS - 1} source(s)" in run.err


def test_new_ids(longtail):
    """User 20 is known by a film, film 30 by that user; 21 and 31 have only each other."""
    new = [(20, 1), (20, 30), (21, 31), (2, 3)]
    pd.DataFrame(new, columns=["userId", "Id"]).to_csv("new.csv", index=False)
    run = longtail("recommend new.csv --model m -k 50")
    assert "1 id(s) of 'userId' (21) are new to the model" in run.err
    assert "1 id(s) of 'Id' (31) are new to the model" in run.err
    found, had = pd.read_csv(io.StringIO(run.out)), neighbours(PAIRS + new)
    check(found, "new.csv", [2, 20], [*range(FILMS), 30], had, 50, ("userId:", "Id:"))
    chosen = longtail("recommend new.csv --model m --sources 20,5,21,99")
    assert table(chosen.out)["source"].unique().tolist() == ["5", "20"]
    assert "(99) are not known" in chosen.err
    assert (
        "nothing was written" in longtail("recommend new.csv --model m --sources 21", status=1).err
    )
    near = longtail("similar new.csv --model m -k 50")
    assert "(31) are new to the model" in near.err
    assert table(near.out).groupby("source").size().to_dict() == dict.fromkeys(["1", "3", "30"], 12)


def test_ids_stay_as_they_were_written(longtail):
    users = [2**63 + 10**u for u in range(USERS)]
    films = sorted(["007", "7", "=1+1", "a:b", *"cdefghij"])
    pairs = [(users[u], films[f]) for u, f in PAIRS]
    Path("e.tsv").write_text("".join(f"x\t{film}\t{user}\n" for user, film in pairs))
    longtail("train e.tsv --bipartite --no-header --edge-columns 2,3 --reverse", TRAIN, "m")
    longtail("recommend e.tsv --model m -k 50 -o top.arrow")
    found = pd.read_feather("top.arrow")
    assert found["source"].dtype == np.uint64
    check(found, "e.tsv", users, films, neighbours(pairs), 50, ("dst:", "src:"))
    text = table(longtail("recommend e.tsv --model m -k 50").out)
    assert text["source"].tolist() == list(map(str, found["source"]))
    assert text["destination"].tolist() == found["destination"].replace("=1+1", "'=1+1").tolist()


@pytest.mark.parametrize("flag", ["--directed", "--undirected"])
def test_one_kind_skips_itself_too(flag, longtail):
    pairs = [(i, (i + step) % 15) for i in range(15) for step in (1, 2, 4)]
    pd.DataFrame(pairs, columns=["src", "dst"]).to_csv("e.csv", index=False)
    longtail("train e.csv", flag, TRAIN, "m")
    pairs += [(i, i) for i in range(15)] + [(b, a) for a, b in pairs if flag == "--undirected"]
    found = pd.read_csv(io.StringIO(longtail("recommend e.csv --model m -k 15").out))
    check(found, "e.csv", range(15), range(15), neighbours(pairs), 15)


@pytest.mark.parametrize(("flag", "count"), [("", FILMS), ("--kind userid", USERS)])
def test_similar_gives_what_the_models_embeddings_give(flag, count, longtail):
    longtail("embed ratings.csv --model m -o z.parquet")
    found = longtail("similar ratings.csv --model m -k 3", flag).out
    assert found == longtail("similar z.parquet -k 3", flag).out
    assert table(found)["source"].unique().tolist() == list(map(str, range(count)))


def test_refusals(longtail):
    shutil.copy(Path(__file__).with_name("classifier-v1.safetensors"), "classifier")
    assert "--task links" in longtail("recommend ratings.csv --model classifier", status=1).err
    for output in ("m", "ratings.csv"):
        before = Path(output).read_bytes()
        run = longtail("recommend ratings.csv --model m -o", output, status=1)
        assert "also an input" in run.err
        assert Path(output).read_bytes() == before
    assert "only once" in longtail("recommend - --model m --sources -", status=1).err
    longtail("recommend ratings.csv --model m -k 0", status=2)
    longtail("recommend ratings.csv --model m --keep-repeats", status=2)
    np.save("z.npy", np.eye(3))
    run = longtail("recommend ratings.csv --model z.npy", status=1)
    assert "not a saved model" in run.err
    assert "`longtail similar z.npy`" in run.err


def test_a_stored_model_runs_without_torch(longtail):
    """Never write that file again."""
    shutil.copy(Path(__file__).parents[1] / "formats" / "links-v1.safetensors", "stored")
    Path("new.csv").write_text("user,film\n900,1\n")
    commands = [f"{name} ratings.csv --model m" for name in ("recommend", "similar")]
    commands.append("embed new.csv --model stored -o z.npy")
    printed = run_python(f"""
import sys
from longtail.cli.main import main
assert [main(command.split()) for command in {commands}] == [0, 0, 0]
assert "torch" not in sys.modules
""")
    np.testing.assert_allclose(np.load("z.npy")[1], [0.1312, 0.0982, -0.6761, -0.7183], atol=1e-4)
    assert printed.stdout == "".join(longtail(command).out for command in commands[:2])
