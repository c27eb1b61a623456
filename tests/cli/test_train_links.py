"""`longtail train --task links`, and the vectors of its model."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import longtail as lt
from longtail.workflows.links.serving import link_vectors
from longtail.workflows.train.learner import Learner

STORED = Path(__file__).parents[1] / "formats" / "links-v1.safetensors"
USERS, FILMS, TASTES = 45, 60, 3
TRAIN = "train ratings.csv --bipartite --task links"
QUICK = f"{TRAIN} --epochs 2"


@pytest.fixture(autouse=True)
def ratings(tmp_path, monkeypatch):
    """A user has about half of the films of one taste."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    is_liked = np.arange(USERS)[:, None] % TASTES == np.arange(FILMS) % TASTES
    users, films = np.nonzero(is_liked & (rng.random(is_liked.shape) < 0.55))
    table = pd.DataFrame({"user": users, "film": films, "when": rng.permutation(len(users))})
    table.assign(stars=1 + films % 5).to_csv("ratings.csv", index=False)
    tastes = np.eye(TASTES, dtype=int)[np.arange(FILMS + 1) % TASTES]
    about = pd.DataFrame(tastes, columns=list("abc")).rename_axis("film")
    about[:FILMS].to_csv("films.csv")
    about.to_csv("more-films.csv")
    return table


def figures(longtail, *flags):
    return json.loads(longtail(*flags, "--json -o m").out)


def vectors_by_id(edges, **reading):
    found = link_vectors("m", edges, reading)
    return dict(zip(found.node_ids.tolist(), found.vectors, strict=True))


@pytest.mark.parametrize("flags", ["", "--fanouts 5,5 --weight-column stars --features films.csv"])
def test_it_learns_the_tastes_and_beats_popularity(longtail, ratings, flags):
    found = figures(longtail, TRAIN, flags, "--epochs 6 -k 10")
    test = found["metrics"]["test"]
    assert test["edges"] == round(len(ratings) / 5)
    assert test["recall"] > 0.6 > 0.3 > test["popularity_recall"]
    assert test["auc"] > 0.8 > 0.6 > test["popularity_auc"]
    recalls = [epoch["val_recall"] for epoch in found["epochs"]]
    assert found["metrics"]["val"]["recall"] == recalls[found["best_epoch"] - 1] == max(recalls)
    assert len(lt.load_model("m")["links.low"]) == len(ratings)


def test_the_table_and_the_plot(longtail):
    said = longtail(QUICK, "-o m --plot p.svg")
    assert said.out.split()[:5] == ["split", "edges", "sources", "recall", "popular"]
    assert "Recall and NDCG are at 20" in said.err
    assert Path("p.svg").stat().st_size > 1000
    assert not longtail(QUICK, "--val-share 0 --test-share 0 -o m").out


@pytest.mark.parametrize("flags", ["", "--sampled"])
def test_test_edges_leave_no_trace_until_they_are_scored(longtail, ratings, monkeypatch, flags):
    """Other test edges, and later repeats of old ones, give the same vectors to score."""
    from longtail.workflows.links.evaluation import Evaluator

    scored, metrics = [], Evaluator.metrics
    monkeypatch.setattr(
        Evaluator, "metrics", lambda self, z, report: scored.append(z) or metrics(self, z, report)
    )
    is_test = ratings["when"] >= len(ratings) - round(len(ratings) / 5)
    other = ratings.assign(film=(ratings["film"] + is_test) % FILMS, stars=1)
    repeats = ratings[~is_test][:50].assign(when=10**6, stars=9)
    for table in (ratings.assign(stars=1), pd.concat([other, repeats])):
        table.to_csv("ratings.csv", index=False)
        longtail(QUICK, flags, "--time-column when --weight-column stars -o m")
    np.testing.assert_array_equal(scored[:2], scored[2:])


@pytest.fixture
def steps(monkeypatch):
    """The (epoch, step) of each that is `taken`. A run stops once before each of `stops`."""
    steps, step = SimpleNamespace(taken=[], stops=[]), Learner.step

    def counted(learner, batch, *place):
        if place in steps.stops:
            steps.stops.remove(place)
            raise KeyboardInterrupt
        steps.taken.append(place)
        return step(learner, batch, *place)

    monkeypatch.setattr(Learner, "step", counted)
    return steps


@pytest.mark.parametrize("flags", ["", "--batch-size 128 --features films.csv"])
def test_a_run_interrupted_in_every_stage_ends_the_same(longtail, steps, flags):
    whole, rows = longtail(QUICK, flags, "--json -o m").out, lt.load_model("m")["rows"]
    expected, steps.taken, steps.stops = steps.taken, [], [(0, 1), (2, 1), (3, 1)]
    command = QUICK, flags, "--checkpoint-every 0 --json -o m"
    longtail(*command, status=130)
    assert "differs in --seed" in longtail(*command, "--seed 1", status=1).err
    assert "no longer apply" not in longtail(*command, status=130).err
    assert "no longer apply" in longtail(*command, "--epochs 9", status=130).err
    assert longtail(*command).out == whole
    assert steps.taken == expected
    np.testing.assert_array_equal(lt.load_model("m")["rows"], rows)


def test_an_epoch_that_fewer_epochs_cut_short_takes_no_steps_from_the_next_stage(longtail, steps):
    steps.stops = [(1, 3)]
    longtail(QUICK, "--test-share 0 --checkpoint-every 0 -o m", status=130)
    steps.taken = []
    longtail(TRAIN, "--test-share 0 --epochs 1 -o m")
    assert steps.taken == [(1, step) for step in range(5)]


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ("user when film", "--time-column 2"),
        ("stars when user film", "--time-column 2 --weight-column 1"),
    ],
)
def test_times_with_no_header_are_not_later_taken_for_ids(longtail, ratings, columns, flags):
    ratings.assign(stars=2)[columns.split()].to_csv("ratings.csv", index=False, header=False)
    longtail(TRAIN, flags, "--epochs 1 -o m")
    expected = {f"src:{id}" for id in ratings["user"]} | {f"dst:{id}" for id in ratings["film"]}
    assert set(vectors_by_id("ratings.csv")) == expected


def test_features_among_the_edges_are_scaled_and_defaults_count_the_steps(longtail, ratings):
    np.savez("g.npz", edges=ratings[["user", "film"]], x=np.eye(TASTES)[np.arange(FILMS) % TASTES])
    flags = "--undirected --task links --scale none --batch-size 1000 --epochs 1"
    found = figures(longtail, "train g.npz", flags)["settings"]
    assert (found["scale"], found["patience"]) == ("none", 75)


def test_vectors_follow_the_formula(longtail, ratings):
    longtail(QUICK, "--weight-column stars -o m")
    found, model = link_vectors("m", "ratings.csv", {}), lt.load_model("m")
    node = {name: number for number, name in enumerate(found.node_ids)}
    users, films = ([node[f"{kind}:{id}"] for id in ratings[kind]] for kind in ("user", "film"))
    weights = np.zeros((len(node), len(node)))
    weights[users, films] = weights[films, users] = 1 + ratings["film"] % 5
    spread = weights / np.sqrt(np.outer(weights.sum(0), weights.sum(0)))
    vectors = (np.eye(len(node)) + spread + spread @ spread) @ model["rows"]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(found.vectors, vectors, atol=1e-5)
    scores = vectors @ vectors.T / model.metadata["temperature"] + np.log1p((weights > 0).sum(0))
    np.testing.assert_allclose(
        (found.queries @ found.items.T)[:, films], scores[:, films], atol=1e-4
    )


def test_ids_match_in_another_format_order_and_spelling(longtail, ratings):
    ratings = ratings.assign(user=ratings["user"].astype(np.uint64) + np.uint64(2**63))
    ratings.to_csv("ratings.csv", index=False)
    longtail(QUICK, "-o m")
    expected = vectors_by_id("ratings.csv")
    ratings[::-3][["when", "film", "user"]].rename(columns=str.title).to_parquet("part.parquet")
    found = vectors_by_id("part.parquet")
    assert len(found) == len(expected)
    for name, vector in expected.items():
        np.testing.assert_allclose(found[name.title()], vector, atol=1e-6)


def test_new_ids_get_vectors_from_neighbours_and_features(longtail):
    longtail(TRAIN, "--epochs 6 --features films.csv -o m")
    Path("new.csv").write_text("user,film\n900,1\n900,4\n900,7\n901,999\n")
    for features in (None, "more-films.csv"):
        vectors = vectors_by_id("new.csv", features=features)
        films = np.array([vectors[f"film:{film}"] for film in range(FILMS)])
        assert ((films @ vectors["user:900"]).argsort()[-10:] % TASTES == 1).all()
        assert not vectors["user:901"].any()
    assert ((films @ vectors[f"film:{FILMS}"]).argsort()[-10:] % TASTES == 0).all()
    said = longtail("embed new.csv --model m -o z.npy").err
    assert "2 id(s) ('film:999', 'user:901') have no neighbour" in said
    assert np.load("z.npy").shape == (6, 64)


@pytest.mark.parametrize(("flag", "known"), [("--directed", [2]), ("--undirected", [0, 2])])
def test_one_kind_of_node(longtail, flag, known):
    Path("ring.csv").write_text("".join(f"{u},{(u + 1) % 20}\n" for u in range(20)) + "3,3\n")
    found = figures(longtail, "train ring.csv --task links --epochs 1", flag)
    assert found["metrics"]["test"]["edges"] == 4 * len(known)
    Path("new.csv").write_text("a,b\n5,x\n")  # Text ids meet the model's integers.
    served = link_vectors("m", "new.csv", {"header": True})
    graph, one = served.known, served.node_ids.tolist().index("1")
    had = served.node_ids[graph.indices[graph.indptr[one] : graph.indptr[one + 1]]]
    assert sorted(map(int, had)) == known
    assert served.has_vector.all()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{TRAIN} --model sage", "--model is not for --task links"),
        (f"{TRAIN} --dropout 0", "--dropout is not for"),
        (f"{TRAIN} --labels films.csv", "needs no labels"),
        (f"{TRAIN} --scale rows", "no --features"),
        (f"{TRAIN} --label-column stars", "--label-column is for features"),
        (f"{TRAIN} --no-features-header", "--no-features-header is for features"),
        ("embed ratings.csv --model stored --by-row", "--by-row is for features"),
        ("train same.csv --bipartite --task links --time-column t", "leave out --time-column"),
        ("embed swapped.csv --model stored", "the other way round, as 'film', 'buyer'"),
        (f"{TRAIN} --keep-repeats", "takes a pair once"),
        (f"{TRAIN} --class-weights", "not links"),
        (f"{TRAIN} --weight-column when", "has the weight 0"),
        (f"{TRAIN} --time-column stars --test-share 0.89", "too few distinct times"),
        (f"{TRAIN} --hidden {2**40}", "lower --hidden"),
        (f"{TRAIN} -k 5 --val-share 0 --test-share 0", "both shares are 0"),
        ("train ratings.csv --time-column when", "--time-column is for --task links"),
        ("embed ratings.csv --model stored --predict", "longtail recommend"),
        ("embed ratings.csv --model stored --no-bipartite", "two kinds"),
        ("embed ratings.csv --model stored --reverse", "the other way round"),
        ("embed strangers.csv --model stored", "no id that the model knows"),
    ],
)
def test_refusals(longtail, command, cause):
    shutil.copy(STORED, "stored")
    Path("strangers.csv").write_text("user,film\n800,900\n")
    Path("swapped.csv").write_text("film,buyer\n1,2\n")
    Path("same.csv").write_text("user,film,t\n1,1,5\n1,2,5\n2,1,5\n1,1,6\n")
    assert cause in " ".join(longtail(command, "-o out.npy", status=1).err.split())


@pytest.mark.parametrize("name", ["links.high", "links.directions", "ids.offsets", "kinds"])
def test_a_damaged_model_is_refused(name):
    model = lt.load_model(STORED)
    lt.save_model({**model, name: model[name] + 100}, "m", metadata=model.metadata)
    with pytest.raises(ValueError, match="damaged"):
        link_vectors("m", "ratings.csv", {})


def test_films_that_only_the_features_list_do_not_raise_the_auc(longtail):
    pd.DataFrame({"film": range(900), "a": np.arange(900) % 2}).to_csv("all.csv", index=False)
    found = figures(longtail, QUICK, "--features all.csv")["metrics"]["test"]
    plain = figures(longtail, QUICK)["metrics"]["test"]
    assert found["popularity_auc"] == pytest.approx(plain["popularity_auc"], abs=0.05)


def test_edges_that_teach_little_draw_warnings(longtail, ratings):
    assert "only one edge" not in longtail(QUICK, "-o m").err
    said = longtail(QUICK, "--edge-columns when,film -k 60 -o m").err
    assert "nearly every 'when' has only one edge" in said
    assert "-k is 60 and there are 60 destinations" in said
    rng = np.random.default_rng(0)  # No tastes, so popularity is all that there is to know.
    ratings.assign(film=rng.zipf(1.5, len(ratings)) % FILMS).to_csv("ratings.csv", index=False)
    assert "popularity alone ranks" in longtail(QUICK, "-o m").err


def test_ends_with_new_names_are_not_turned_round_in_silence(longtail, ratings):
    longtail(QUICK, "-o m")
    ratings[["film", "user"]].to_csv("new.csv", index=False, header=["movie", "customer"])
    assert "the other way round" in longtail("recommend new.csv --model m", status=1).err
    said = longtail("recommend new.csv --model m --edge-columns customer,movie")
    assert "in that order, as the model's 'user'" in said.err
    assert said.out == longtail("recommend ratings.csv --model m").out
