import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import longtail as lt
from distributed.ranks import LOOPBACK, TIMEOUT, attempt, launch
from longtail.cli.main import main
from longtail.distributed import neighbors
from longtail.workflows import large_arrays, layerwise

NODES = 300
GRAPH = "edges.csv --features x.npy --directed"
# 180 training nodes make 20 steps in 4 epochs.
TRAIN = f"train {GRAPH} --labels y.npy --hidden 8 --fanouts 4,3 --batch-size 36 --epochs 4"


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A directed graph with a hub, repeated edges and nodes that no edge enters."""
    rng = np.random.default_rng(0)
    targets = np.concatenate([rng.zipf(1.4, 3000) % (NODES - 20), rng.integers(250, size=NODES)])
    sources = np.concatenate([rng.integers(NODES, size=3000), np.arange(NODES)])
    rows = (f"{u},{v},{1 + u % 3}" for u, v in zip(sources, targets, strict=True))
    (tmp_path / "edges.csv").write_text("\n".join(["source,target,w", *rows]))
    x = rng.normal(size=(NODES, 12)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", x[:, :3].argmax(axis=1))
    bags = {node: rng.choice(12, 2, replace=False).tolist() for node in range(NODES)}
    (tmp_path / "bags.json").write_text(json.dumps(bags))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def as_a_rank(rank, size, folder, *commands):
    os.chdir(folder)
    os.environ.update(TORCHELASTIC_RUN_ID="test", RANK=str(rank), WORLD_SIZE=str(size))
    neighbors._VALUES_IN_A_CHUNK = large_arrays._VALUES_IN_A_CHUNK = 400  # So that there are many.
    layerwise._BYTES_IN_A_BLOCK = 50_000
    with open(f"said-{rank}", "w") as said:
        sys.stdout = sys.stderr = said
        return [main(command.format(rank=rank).split()) for command in commands]


def assert_same_model(found, expected):
    found, expected = lt.load_model(found), lt.load_model(expected)
    for name, values in expected["encoder"]._saved().tensors.items():
        np.testing.assert_allclose(found["encoder"]._saved().tensors[name], values, atol=1e-4)
    np.testing.assert_allclose(found["head.weight"], expected["head.weight"], atol=1e-4)
    no_parts = {"each": None}  # approx takes nothing nested.
    for split, metrics in expected.metadata["training"]["metrics"].items():
        assert found.metadata["training"]["metrics"][split] | no_parts == pytest.approx(
            metrics | no_parts, abs=1e-4
        )


@pytest.mark.parametrize("size", [2, 3])
def test_training_equals_one_process(files, size):
    runs = [
        f"{TRAIN} --dropout 0",
        f"{TRAIN} --dropout 0 --batch-size 2 --epochs 1 --test-share 0.75",  # A rank goes empty.
        f"train {GRAPH} --labels y.npy --hidden 8 --dropout 0 --epochs 20",
    ]
    assert [main(f"{run} -o one-{i}".split()) for i, run in enumerate(runs)] == [0, 0, 0]
    commands = [f"{run} -o many-{i} --restart" for i, run in enumerate(runs)]
    assert launch(size, as_a_rank, files, *commands) == [[0, 0, 0]] * size
    for i in range(len(runs)):
        assert_same_model(f"many-{i}", f"one-{i}")
    assert "pass --sampled" in (files / "said-0").read_text()
    assert "Epoch" not in (files / "said-1").read_text()
    assert "accuracy" not in (files / "said-1").read_text()


def test_other_models_train_on_ranks(files):
    few = f"{TRAIN} --dropout 0 --batch-size 1 --epochs 1 --test-share 0.78"  # A rank goes empty.
    runs = {name: f"{few} --model {name}" for name in ("gcn", "gat --heads 2")}
    assert not any(main(f"{run} -o one-{name[:3]}".split()) for name, run in runs.items())
    commands = [f"{run} -o many-{name[:3]}" for name, run in runs.items()]
    commands.append(f"{few} --model gin --norm batch --jk cat --batch-size 3 -o normed")
    assert launch(2, as_a_rank, files, *commands) == [[0, 0, 0]] * 2
    for name in ("gcn", "gat"):
        assert_same_model(f"many-{name}", f"one-{name}")
    # Each rank embeds its own nodes, so these agree only if all hold the same running statistics.
    assert main(f"embed {GRAPH} --model normed --predict -o p.npy".split()) == 0
    metrics = lt.load_model("normed").metadata["training"]["metrics"].values()
    losses = -np.log(np.load("p.npy")[np.arange(NODES), np.load("y.npy")])
    assert sum(m["loss"] * m["nodes"] for m in metrics) == pytest.approx(losses.sum(), rel=1e-4)


def test_the_other_tasks_train_on_ranks(files):
    x = np.load("x.npy")
    np.save("gaps.npy", np.where(x[:, 2:4] > 1, np.nan, x[:, :2] > 0))
    few = f"{TRAIN} --dropout 0 --batch-size 2 --epochs 1 --test-share 0.75"  # A rank goes empty.
    tasks = ["regress", "multilabel --class-weights --tune-threshold"]
    runs = [f"{few} --labels gaps.npy --task {task} --json" for task in tasks]
    runs.append(f"{few} --output-layer graph --class-weights")
    links = f"train {GRAPH} --task links --hidden 8 --epochs 1 --lr 0.01"
    (files / "few.csv").write_text("source,target\n0,1\n1,2\n2,3\n3,0\n0,2\n")
    runs += [links, f"{links} --fanouts 4,3", f"{links.replace('edges', 'few')} --batch-size 1"]
    assert not any(main(f"{run} -o one-{i}".split()) for i, run in enumerate(runs))
    commands = [f"{run} -o many-{i}" for i, run in enumerate(runs)]
    assert launch(3, as_a_rank, files, *commands) == [[0] * len(runs)] * 3
    for i, run in enumerate(runs):
        if "--task links" in run:
            found, expected = (lt.load_model(f"{name}-{i}")["rows"] for name in ("many", "one"))
            np.testing.assert_allclose(found, expected, atol=1e-3)
        else:
            assert_same_model(f"many-{i}", f"one-{i}")


def die_in_step_8(rank, size, folder, command):
    from longtail.workflows.torchrun.training import RankLearner

    step = RankLearner.step

    def mortal_step(learner, batch, *place):
        if rank == 1 and place == (1, 2):
            os.kill(os.getpid(), signal.SIGKILL)
        return step(learner, batch, *place)

    RankLearner.step = mortal_step
    return as_a_rank(rank, size, folder, command)


def test_a_killed_run_resumes_on_another_number_of_ranks(files):
    assert main(f"{TRAIN} --dropout 0 -o one".split()) == 0
    command = f"{TRAIN} --dropout 0 -o many --checkpoint-every 0"
    assert attempt(2, die_in_step_8, files, command)[1][0] == -signal.SIGKILL
    assert "error: rank 0 lost touch with the others" in (files / "said-0").read_text()
    assert launch(3, as_a_rank, files, command) == [[0]] * 3
    assert "after 1 epochs and 2 steps" in (files / "said-0").read_text()
    assert_same_model("many", "one")
    assert not (files / "many.checkpoint").exists()


def test_ranks_that_differ_are_refused(files):
    commands = f"{TRAIN} -o m --seed {{rank}}", f"embed {GRAPH} -o z.npy --dims 1{{rank}}"
    assert launch(2, as_a_rank, files, *commands) == [[1, 1]] * 2
    said = (files / "said-1").read_text()
    assert "ranks 0 and 1 differ in --seed" in said
    assert "ranks 0 and 1 differ in the layers" in said


def run_out_of_memory(rank, size, folder):
    from longtail.workflows.torchrun import inference, training
    from longtail.workflows.train import node_learner, run

    embed, train, said = f"embed {GRAPH} -o z.npy", f"{TRAIN} -o m --restart", []
    for victim, owner, name, command in [
        (1, run, "read_graph", train),
        (0, training.RankBatches, "load", train),
        (1, node_learner.NodeLearner, "_loss", train),
        (0, training.Checkpoint, "save", train),
        (1, neighbors, "aggregate", embed),
        (0, inference, "allocate", embed),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            if rank == victim:
                patch.setattr(owner, name, lambda *unused, **options: torch.empty(2**60))
            assert as_a_rank(rank, size, folder, command) == [1]
        said.append((victim, (folder / f"said-{rank}").read_text()))
    with pytest.MonkeyPatch.context() as patch:  # After the last exchange, nobody is listening.
        patch.setattr(run, "save_node_model", lambda *unused: torch.empty(2**60))
        assert as_a_rank(rank, size, folder, train, embed) == [int(rank == 0), 0]
    return said


def test_a_rank_that_runs_out_of_memory_ends_the_command_on_all(files):
    for rank, runs in enumerate(launch(2, run_out_of_memory, files)):
        for victim, said in runs:
            assert "error: out of memory" in said
            assert (f"This happened on rank {victim}." in said) == (rank != victim)


@pytest.mark.parametrize("size", [2, 3])
def test_embeddings_equal_one_process(files, size):
    (files / "pair.csv").write_text("source,target\n0,1\n")  # Fewer nodes than ranks.
    np.save("pair.npy", np.load("x.npy")[:2])
    runs = [
        f"{GRAPH} --dims 12,8",
        f"{GRAPH} --dims 8 --weight-column w",
        "edges.csv --undirected --features bags.json --dims 12,8",
        "pair.csv --features pair.npy --directed --dims 8",
        f"{GRAPH} --model trained --predict",
    ]
    assert main(f"{TRAIN} -o trained".split()) == 0
    for name, options in {"gcn": {"update": "mlp"}, "max": {"normalize": True}}.items():
        torch.manual_seed(0)
        lt.save_model({"encoder": lt.nn.GraphSAGE(12, 8, 2, aggr=name, **options)}, name)
        runs.append(f"{GRAPH} --model {name}")
    for name in ("GCN", "GAT", "GIN"):
        lt.save_model({"encoder": getattr(lt.nn, name)(12, 8, 2, act="tanh", jk="cat")}, name)
        runs.append(f"{GRAPH} --model {name} --weight-column w")
    runs.append("pair.csv --features pair.npy --directed --model GCN")
    assert not any(main(f"embed {run} -o one-{i}.npy".split()) for i, run in enumerate(runs))
    commands = [f"embed {run} -o many-{i}.npy" for i, run in enumerate(runs)]
    assert launch(size, as_a_rank, files, *commands) == [[0] * len(runs)] * size
    for i, run in enumerate(runs):
        found, expected = np.load(f"many-{i}.npy"), np.load(f"one-{i}.npy")
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=run)
        assert (files / f"many-{i}.ids.csv").read_text() == (files / f"one-{i}.ids.csv").read_text()


def test_nodes_are_split_by_their_edges():
    degrees = np.sort(np.random.default_rng(0).lognormal(2, 1.2, 10_000).astype(int))
    indptr = np.concatenate([[0], degrees.cumsum()])
    bounds = neighbors.split_by_edges(indptr, 4)
    work = np.diff(indptr[bounds]) + np.diff(bounds)
    assert (bounds[0], bounds[-1]) == (0, 10_000)
    assert work.max() - work.min() <= 2 * (degrees.max() + 1)


def test_torchrun_itself(files):
    assert main(f"{TRAIN} --dropout 0 -o one".split()) == 0
    launcher = (
        "torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
        "--rdzv-conf is_host=1 --local-addr 127.0.0.1"
    )
    words = f"{launcher} -m longtail {TRAIN} --dropout 0 -o many --json".split()
    with subprocess.Popen(
        [sys.executable, "-m", *words], env=os.environ | LOOPBACK, stdout=subprocess.PIPE
    ) as torchrun:
        try:
            printed = torchrun.communicate(timeout=TIMEOUT)[0]
        finally:
            torchrun.terminate()  # It then ends its ranks.
    assert torchrun.returncode == 0
    assert len(json.loads(printed)["epochs"]) == 4  # One rank printed.
    assert_same_model("many", "one")
