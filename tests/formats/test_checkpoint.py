"""A run that the first release left unfinished resumes. Never write its file again."""

from pathlib import Path

import numpy as np
import pytest

import longtail as lt
from longtail.models.storage import Model
from longtail.workflows.train import checkpoint
from longtail.workflows.train.learner import Learner
from longtail.workflows.train.problem import pose_problem
from longtail.workflows.train.settings import Settings
from mutation import mutated_documents, share_refused

OUTPUT = str(Path(__file__).with_name("run-v1"))
NODES = "id,a,b,label,split\n0,1,0,x,train\n1,0,1,y,train\n2,1,0,x,val\n3,0,1,y,test\n"
SETTINGS = Settings(
    hidden=2, layers=1, aggr="mean", dropout=0.5, input_dropout=0.0, scale="none", lr=0.01,
    weight_decay=0.0, epochs=2, patience=0, sampled=False, fanouts=None, batch_size=None,
    val_share=0.2, test_share=0.2, seed=0,
)  # fmt: skip


def pose(folder):
    edges, nodes = folder / "edges.csv", folder / "nodes.csv"
    edges.write_text("src,dst\n0,2\n1,3\n")
    nodes.write_text(NODES)
    data = lt.io.read_graph(edges, features=nodes, labels=nodes, directed=False)
    return pose_problem(data, SETTINGS, checkpoint.rules_of_run(OUTPUT))


@pytest.fixture
def resume(tmp_path):
    problem = pose(tmp_path)
    learner = Learner(problem)
    return lambda: (checkpoint.Checkpoint(OUTPUT, problem.identity, 10).resume(learner), learner)


def test_a_checkpoint_of_version_1_resumes(resume):
    (history, learner), saved = resume(), lt.load_model(OUTPUT + checkpoint.SUFFIX)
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
