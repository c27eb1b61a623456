"""Runs that earlier code left unfinished resume. Never write their files again."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import longtail as lt
from longtail.models.storage import Model
from longtail.workflows.train import checkpoint
from longtail.workflows.train.node_learner import NodeLearner
from longtail.workflows.train.problem import build_problem
from longtail.workflows.train.settings import Settings
from mutation import mutated_documents, share_refused

OUTPUT = str(Path(__file__).with_name("run-v1"))
NODES = "id,a,b,label,split\n0,1,0,x,train\n1,0,1,y,train\n2,1,0,x,val\n3,0,1,y,test\n"
SETTINGS = Settings(
    hidden=2, layers=1, aggr="mean", dropout=0.5, input_dropout=0.0, scale="none", lr=0.01,
    weight_decay=0.0, epochs=2, patience=0, sampled=False, fanouts=None, batch_size=None,
    val_share=0.2, test_share=0.2, seed=0,
)  # fmt: skip


def pose(folder, output=OUTPUT, task="classify"):
    edges, nodes = folder / "edges.csv", folder / "nodes.csv"
    edges.write_text("src,dst\n0,2\n1,3\n")
    nodes.write_text(NODES)
    chosen = None if task == "classify" else "b"
    data = lt.io.read_graph(
        edges, features=nodes, labels=nodes, label_column=chosen, directed=False, task=task
    )
    return build_problem(
        data, replace(SETTINGS, task=task), checkpoint.defaults_version_of_run(output)
    )


@pytest.fixture
def resume(tmp_path):
    problem = pose(tmp_path)
    learner = NodeLearner(problem)
    return lambda: (checkpoint.Checkpoint(OUTPUT, problem.identity, 10).resume(learner), learner)


@pytest.mark.parametrize(("version", "task"), [(1, "classify"), (3, "multilabel")])
def test_a_stored_checkpoint_resumes(tmp_path, version, task):
    output = str(Path(__file__).with_name(f"run-v{version}"))
    problem, saved = pose(tmp_path, output, task), lt.load_model(output + checkpoint.SUFFIX)
    history = checkpoint.Checkpoint(output, problem.identity, 10).resume(
        learner := NodeLearner(problem)
    )
    assert saved.metadata["version"] == version
    assert [epoch.record(history.curves) for epoch in history.epochs] == saved.metadata["epochs"]
    assert (len(history.epochs), history.steps) == (2, 0)
    assert history.best_weights.keys() == learner.weights().keys()
    for group, arrays in (("weights", learner.weights()), ("moments", learner.moments())):
        for name, values in arrays.items():
            np.testing.assert_array_equal(values, saved[f"{group}.{name}"])
    assert learner.moments()["head.bias.step"] == 2


def test_a_damaged_record_is_refused_or_can_go_on(resume, monkeypatch):
    saved = lt.load_model(OUTPUT + checkpoint.SUFFIX)

    def load(metadata):
        monkeypatch.setattr(checkpoint, "load_model", lambda _: Model(dict(saved), metadata))
        history = resume()[0]
        try:
            history.totals += np.full(3, 0.25)
            history.steps += 1
            history.end_epoch(np.ones(3))
            history.is_over(5, 1)
        except (TypeError, ValueError) as error:
            raise AssertionError("the damage showed only after resuming") from error

    assert share_refused(load, mutated_documents(saved.metadata), "--restart") > 0.5
