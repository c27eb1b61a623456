"""`train --task regress` and `multilabel`, and the flags for rare classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import longtail as lt
from cli.test_train import interrupt_after
from longtail.models.storage import Model
from longtail.workflows import node_model
from mutation import mutated_documents, share_refused
from support import run_python

NODES, OFFSET = 300, 1.7e12
TRAIN = "train edges.csv --undirected --features nodes.csv --labels nodes.csv --feature-columns a-c"
EMBED = "embed edges.csv --features nodes.csv --predict --model"
REGRESS = "--task regress --label-column when,$size$"
MULTILABEL = "--task multilabel --label-column up,=far"
RARE = "--label-column rare"
STORED = Path(__file__).parents[1] / "formats"


@pytest.fixture(autouse=True)
def nodes(tmp_path, monkeypatch):
    """Each node has one neighbour, on which `$size$` depends. Some labels are missing."""
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), np.arange(NODES)
    np.savetxt("edges.csv", ids.reshape(-1, 2), "%d", ",", header="src,dst", comments="")
    a, b, c, noise = rng.normal(size=(4, NODES))
    columns = {
        "id": ids, "a": a, "b": b, "c": c, "when": OFFSET + 3 * a,
        "$size$": np.where(ids % 7, 1e-6 * b[ids ^ 1], np.nan),
        "up": np.where(ids % 5, a > 0, np.nan), "=far": b[ids ^ 1] > 0.7,
        "rare": np.where(a + 2 * noise > 2.2, "fraud", "ok"),
        "split": np.array(["train", "val", "test"])[ids % 3],
    }  # fmt: skip
    csv.write_csv(pa.table(columns), "nodes.csv")
    return columns


def train(longtail, *flags):
    done = longtail(TRAIN, "--epochs 40 --json -o m", *flags)
    return json.loads(done.out), done.err


def check_the_saved_model_is_the_best_epoch(done, figure, tolerance):
    best, found = done["epochs"][done["best_epoch"] - 1], done["metrics"]["val"]
    assert found["loss"] == pytest.approx(best["val_loss"], abs=1e-5)
    assert found[figure] == pytest.approx(best[f"val_{figure}"], rel=tolerance)


@pytest.mark.parametrize("flags", ["", "--batch-size 64"])
def test_regression_gives_the_users_units(longtail, nodes, flags):
    done, _ = train(longtail, REGRESS, flags)
    check_the_saved_model_is_the_best_epoch(done, "mae", 0.1)  # Epochs pool the targets.
    longtail(EMBED, "m -o p.csv")
    table, is_test = csv.read_csv("p.csv"), nodes["split"] == "test"
    assert table.column_names == ["id", "predicted_when", "predicted_$size$"]
    for name, found in done["metrics"]["test"]["each"].items():
        errors = (table[f"predicted_{name}"].to_numpy() - nodes[name])[is_test]
        assert found["rmse"] == pytest.approx(np.sqrt(np.nanmean(errors**2)))
        assert found["nodes"] == np.isfinite(errors).sum()
        assert found["r2"] > 0.8


@pytest.mark.parametrize("flags", ["", "--batch-size 64 --class-weights"])
def test_multilabel_predicts_what_it_reports(longtail, nodes, flags):
    done, _ = train(longtail, MULTILABEL, flags)
    check_the_saved_model_is_the_best_epoch(done, "micro_f1", 1e-6)
    longtail(EMBED, "m -o p.npz")
    truth = np.c_[nodes["up"], nodes["=far"]][is_test := nodes["split"] == "test"]
    guesses = np.load("p.npz")["labels"][is_test] & ~np.isnan(truth)
    f1 = 2 * (guesses & (truth == 1)).sum() / (guesses.sum() + np.nansum(truth))
    assert done["metrics"]["test"]["micro_f1"] == pytest.approx(f1)
    assert f1 > 0.85


def test_a_rare_class_is_found_by_either_flag(longtail, nodes):
    usual, said = train(longtail, RARE)
    assert "'fraud' is rare" in said
    assert "--tune-threshold or --class-weights" in said
    assert (usual["rare_class"], usual["threshold"]) == ("fraud", None)
    assert lt.load_model("m").metadata["version"] == 2
    for flag in ("--class-weights", "--tune-threshold"):
        done, said = train(longtail, RARE, flag)
        assert "warning" not in said
        assert done["metrics"]["val"]["recall"] > usual["metrics"]["val"]["recall"] + 0.1
    assert done["epochs"] == usual["epochs"]
    longtail(EMBED, "m -o p.csv")
    table = csv.read_csv("p.csv")
    is_guessed = table["label"].to_numpy() == "fraud"
    np.testing.assert_equal(is_guessed, table["p_fraud"].to_numpy() >= done["threshold"])
    positives = (nodes["rare"] == "fraud") & (nodes["split"] == "test")
    assert is_guessed[positives].mean() == done["metrics"]["test"]["recall"]


def test_each_label_gets_its_own_threshold(longtail):
    usual, _ = train(longtail, MULTILABEL, "--epochs 3")
    done, _ = train(longtail, MULTILABEL, "--epochs 3 --tune-threshold")
    for name, found in done["metrics"]["val"]["each"].items():
        assert found["f1"] > usual["metrics"]["val"]["each"][name]["f1"]
    longtail(EMBED, "m -o p.npz")
    saved, thresholds = np.load("p.npz"), list(done["thresholds"].values())
    np.testing.assert_equal(saved["labels"], saved["probability"] >= thresholds)


@pytest.mark.parametrize(
    ("flags", "printed", "drawn"),
    [
        (REGRESS, ["RMSE", "R2", "\n$size$ "], ["Mean absolute error", "Target '$size$' (test)"]),
        (MULTILABEL, ["micro F1", "mean AP", "\n=far "], ["Micro F1", "average precision"]),
        (RARE, ["AP", "recall"], ["Class 'fraud' (test)"]),
    ],
)
def test_the_table_and_the_plot(longtail, flags, printed, drawn):
    out = longtail(TRAIN, flags, "--epochs 2 --plot c.svg -o m").out
    assert [text for text in printed if text not in out] == []
    assert [text for text in drawn if f"<!-- {text}" not in Path("c.svg").read_text()] == []


@pytest.mark.parametrize("flags", [REGRESS, MULTILABEL, f"{RARE} --class-weights"])
def test_an_interrupted_run_ends_the_same(longtail, monkeypatch, flags):
    command = TRAIN, flags, "--epochs 3 --batch-size 64 --checkpoint-every 0 --json -o m"
    whole = longtail(*command).out
    with monkeypatch.context() as patches:
        interrupt_after(patches, 3)
        longtail(*command, status=130)
    assert lt.load_model("m.checkpoint").metadata["version"] == 3
    other = longtail(TRAIN, RARE, "--batch-size 64 -o m", status=1).err
    assert f"differs in {'--task' if '--task' in flags else '--class-weights'}" in other
    interrupt_after(monkeypatch, 3)
    assert longtail(*command).out == whole


def test_a_feature_named_class_stays_one(longtail):
    Path("nodes.csv").write_text(Path("nodes.csv").read_text().replace('"b"', '"class"'))
    train(longtail, REGRESS, "--epochs 1")
    assert "columns 'a', 'class', 'c'" in longtail(EMBED, "m -o p.npy").err


def test_stored_models_predict_in_every_format_without_torch(nodes):
    """Never write these files again."""
    for name in ("regressor-v1", "multilabel-v1", "classifier-v3"):
        shutil.copy(STORED / f"{name}.safetensors", name[0])
    run_python(f"""
import sys
sys.modules["torch"] = None
from longtail.cli.main import main
for name in "rmc":
    for suffix in ("npy", "npz", "tsv", "parquet", "arrow"):
        assert not main(f"{EMBED} {{name}} -o {{name}}.{{suffix}}".split())
""")
    numbers, labels, classes = (np.load(f"{name}.npz") for name in "rmc")
    assert numbers["targets"].tolist() == ["when", "$size$"]
    assert np.abs(numbers["prediction"][:, 0] - nodes["when"]).mean() < 0.7
    assert (labels["labels"][:, 1] == nodes["=far"]).mean() > 0.9
    is_fraud, chances = classes["label"] == "fraud", classes["probability"][:, 0]
    assert chances[~is_fraud].max() < chances[is_fraud].min() < 0.45
    np.testing.assert_equal(np.load("r.npy"), numbers["prediction"])
    np.testing.assert_equal(np.load("m.npy"), labels["probability"])
    lists = [labels["classes"][row].tolist() for row in labels["labels"]]
    assert parquet.read_table("m.parquet")["labels"].to_pylist() == lists
    table = pa.ipc.open_file("r.arrow").read_all()
    np.testing.assert_equal(table["predicted_when"].to_numpy(), numbers["prediction"][:, 0])
    again = lt.io.read_graph("edges.csv", labels="m.tsv", directed=False, task="multilabel")
    np.testing.assert_equal(again.labels[:, ::-1], labels["labels"])


@pytest.mark.parametrize("name", ["regressor-v1", "multilabel-v1", "classifier-v3"])
def test_a_damaged_head_is_refused_or_predicts(monkeypatch, name):
    saved = lt.load_model(STORED / f"{name}.safetensors")
    rest = {key: saved.metadata[key] for key in ("inputs", "scaling", "training")}

    def load(metadata):
        whole = rest | metadata if isinstance(metadata, dict) else rest
        monkeypatch.setattr(node_model, "load_model", lambda _: Model(dict(saved), whole))
        head = node_model.load_node_model("the-model").head
        assert np.isfinite(head.predict(np.zeros((1, 2), "f"))).all()

    own = {key: value for key, value in saved.metadata.items() if key not in rest}
    assert share_refused(load, mutated_documents(own), "the-model") > 0.3


def test_labels_of_another_task_are_pointed_out(longtail):
    command, ids = "train edges.csv --undirected --features x.npy --labels y.npy", np.arange(NODES)
    np.save("x.npy", np.random.default_rng(0).normal(size=(NODES, 3)))
    for labels, status, task in [
        (ids / 2, 1, "regress"),
        (ids * 7, 1, "regress"),
        (1990 + ids % 21, 0, "regress"),
        (np.c_[ids, ids] % 2, 1, "multilabel"),
        (np.where(ids % 2, "a", "a|b"), 0, "multilabel"),
    ]:
        np.save("y.npy", labels)
        assert f"--task {task}" in longtail(command, "--epochs 1 -o m", status=status).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task rank", "classify, regress, multilabel, links"),
        (f"{REGRESS} --class-weights", "--class-weights is for --task classify or multilabel"),
        (f"{REGRESS} --tune-threshold", "--tune-threshold is for"),
        ("--labels three.npy --tune-threshold", "there are 3 classes"),
        ("--labels two.npy --tune-threshold --val-share 0", "needs validation nodes"),
        ("--labels one.npy --tune-threshold", "both classes among the validation nodes"),
        ("--labels same.npy --task regress", "is 1 for every training node"),
        ("--labels same.npy --task multilabel", "nothing to learn"),
    ],
)
def test_refusals(longtail, flags, message):
    ids = np.arange(NODES)
    for name, labels in {
        "three": ids % 3,
        "two": ids % 2,
        "one": ids < 1,
        "same": ids >= 0,
    }.items():
        np.save(name, labels)
    assert message in longtail(TRAIN, flags, "-o m", status=1).err
    assert not list(Path().glob("m*"))
