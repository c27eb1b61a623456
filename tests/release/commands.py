"""The files that commands write: hash plans, classifiers and the checkpoints of unfinished runs."""

import contextlib
import io
import json
import os
import re
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import longtail as lt
from release import inputs
from release.cases import WIDE
from release.objects import empty_folder

TABLE = "user,item,day,price\nann,7,1,1.5\nbob,-1,2,2\n長い尾,,3,3\n"
HASHING = "-c user,item --slots 1000003 --seed 7 --per-field --cross item,day --fingerprints"
GRAPH = "edges.csv --features nodes.csv"
TRAIN = f"train {GRAPH} --labels nodes.csv --undirected --hidden {WIDE} --layers 2 -o model"
SAMPLED = "--fanouts 3,2 --batch-size 4"


def longtail(line, status=0):
    """What `python -m longtail` prints to standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["longtail", *line.split()]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            runpy.run_module("longtail", run_name="__main__")
        except SystemExit as done:
            found = done.code or 0
        else:
            found = 0
    assert found == status, err.getvalue()
    return out.getvalue(), err.getvalue()


@contextlib.contextmanager
def among_inputs():
    splits = ["train"] * 8 + ["val"] * 2 + ["test"] * 2
    nodes = [",".join(["id", *(f"f{i}" for i in range(WIDE)), "label", "split"])]
    for node, row in enumerate(inputs.integers("features", 9, 12, WIDE)):
        nodes.append(",".join([str(node), *map(str, row), "xyz"[node % 3], splits[node]]))
    edges = ["src,dst", *(f"{a},{b}" for a, b in inputs.edges(12, 12, 40).T)]
    with empty_folder():
        Path("table.csv").write_text(TABLE, encoding="utf-8")
        Path("nodes.csv").write_text("\n".join(nodes) + "\n")
        Path("edges.csv").write_text("\n".join(edges) + "\n")
        yield


def write_plan(path):
    """On its own, or in the metadata of a hashed Parquet table."""
    with among_inputs():
        saving = "--save-hasher plan.json -o plan.parquet"
        longtail(f"hash table.csv {HASHING} --integers item:int32,day {saving}")
        shutil.copyfile(f"plan{path.suffix}", path)


def use_plan(path):
    with among_inputs():
        shutil.copyfile(path, path.name)
        longtail(f"hash table.csv --hasher {path.name} -o out.csv")
        return Path("out.csv").read_text(encoding="utf-8")


def write_classifier(path, flags):
    with among_inputs():
        longtail(f"{TRAIN} --epochs 3 {flags}")
        shutil.copyfile("model", path)


def use_classifier(path):
    with among_inputs():
        shutil.copyfile(path, "model")
        longtail(f"embed {GRAPH} --model model -o rows.npy")
        longtail(f"embed {GRAPH} --model model --predict -o classes.csv")
        classes = [line.split(",")[:2] for line in Path("classes.csv").read_text().splitlines()]
        return np.load("rows.npy"), classes, lt.load_model("model").metadata["classes"]


def write_checkpoint(path, flags):
    """Ctrl-C after three steps. With `SAMPLED`, that is in the middle of the second epoch."""
    replace, saves = os.replace, []

    def replace_then_interrupt(source, target):
        replace(source, target)
        saves.append(str(target).endswith(".checkpoint"))
        if sum(saves) == 3:
            raise KeyboardInterrupt

    with among_inputs(), mock.patch("os.replace", replace_then_interrupt):
        longtail(f"{TRAIN} --epochs 4 --checkpoint-every 0 {flags}", status=130)
        shutil.copyfile("model.checkpoint", path)


def use_checkpoint(path, flags):
    with among_inputs():
        shutil.copyfile(path, "model.checkpoint")
        out, notices = longtail(f"{TRAIN} --epochs 4 --json {flags}")
        # A run that started again would end with the same weights.
        resumed = re.search(r"Resuming .* after (\d+) epochs(?: and (\d+) steps)?", notices)
        assert resumed, notices
        losses = np.float32([epoch["train_loss"] for epoch in json.loads(out)["epochs"]])
        return resumed.groups(), losses, lt.load_model("model")["head.weight"]
