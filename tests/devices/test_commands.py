"""The graph commands with `--device`, against the same commands on the CPU."""

import contextlib
import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

if missing := [
    n for n in ("charset_normalizer", "pyarrow", "rich", "typer", "xopen") if not find_spec(n)
]:
    pytest.skip(f"the commands need {', '.join(missing)}", allow_module_level=True)

import longtail as lt
import placement
from longtail.cli.main import main
from longtail.workflows import device as devices
from longtail.workflows import device_layers, layerwise
from longtail.workflows.train.learner import Learner

NODES = 12
EDGES = "edges.csv --directed"
TRAIN = f"train {EDGES} --labels y.npy --hidden 4 --json"
DENSE, SPARSE, MAPPED = "--features dense.npz", "--features sparse.npz", "--features mapped.npy"
WEIGHTED, SAMPLED = "--weight-column w", "--fanouts 2,2 --batch-size 4"
GRAPH_CALLS = ("sage", "aggregate", "attention", "top_k")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The last node has no edges into it, and the first no stored features."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    dst = np.repeat(np.arange(NODES - 1), 3)
    edges = [(dst + rng.integers(1, NODES, dst.size)) % NODES, dst, rng.integers(1, 4, dst.size)]
    np.savetxt("edges.csv", np.transpose(edges), "%d", ",", header="src,dst,w", comments="")
    x = rng.standard_normal((NODES, 6), np.float32)
    np.savez("dense.npz", x=x)
    np.save("mapped.npy", x.astype(np.float64))
    x[0] = 0
    sparse.save_npz("sparse.npz", sparse.csr_array(x * (x > 0.5)))
    np.save("y.npy", np.arange(NODES) % 2)


@pytest.fixture
def run(device, capfd):
    """Run a command on the device, or with `cpu` on the CPU. It gives what was printed."""

    def command(*words, cpu=False, status=0):
        tracking = contextlib.nullcontext() if device.is_real else placement.tracked(device.on)
        arguments = [*" ".join(words).split(), "--device", "cpu" if cpu else device.name]
        with placement.really_on_the_cpu() if cpu else tracking, lt.profile() as profile:
            found, printed = main(arguments), capfd.readouterr()
        assert found == status, printed.err
        layers = [call for call in profile.calls if call.name.startswith(GRAPH_CALLS)]
        assert layers or status
        assert all((call.backend == "cpu") == cpu for call in layers)
        return printed

    return command


def check_embeds_alike(run, *flags):
    run("embed", *flags, "-o expected.npy", cpu=True)
    printed = run("embed", *flags, "-o found.npy")
    np.testing.assert_allclose(np.load("found.npy"), np.load("expected.npy"), atol=1e-5)
    return printed


def weights(path):
    model = lt.load_model(path)
    return {**model["encoder"]._saved().tensors, "head": model["head.weight"]}


def check_models_alike(found, expected):
    assert weights(found).keys() == weights(expected).keys()
    for name, values in weights(expected).items():
        assert weights(found)[name].shape == values.shape
        np.testing.assert_allclose(weights(found)[name], values, atol=1e-4)


def shrink(monkeypatch, size):
    """A device of `size` bytes, which takes a few nodes in a block."""
    monkeypatch.setattr(devices, "device_memory", lambda on: size)
    monkeypatch.setattr(layerwise, "_BYTES_IN_A_BLOCK", 1500)


@contextlib.contextmanager
def failing_after(steps, error=KeyboardInterrupt):
    step, left = Learner.step, iter(range(steps))

    def limited(*arguments):
        if next(left, None) is None:
            raise error
        return step(*arguments)

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(Learner, "step", limited)
        yield


@pytest.mark.parametrize("flags", ["", f"{DENSE} {WEIGHTED}", SPARSE])
def test_random_weights_give_the_cpus_vectors(run, device, flags):
    assert f"Running on {device.name}" in check_embeds_alike(run, EDGES, flags, "--dims 4,4").err


@pytest.mark.parametrize("is_small", [False, True])
@pytest.mark.parametrize(
    ("flags", "dtype", "options"),
    [
        (f"{MAPPED} {WEIGHTED}", torch.float64, {"aggr": "gcn", "normalize": True}),
        (SPARSE, torch.float32, {"update": "mlp"}),
        (SPARSE, torch.float32, {"aggr": "max"}),
        (SPARSE, torch.float32, {"aggr": "min", "project": True}),
    ],
)
def test_a_model_from_python_runs_whether_or_not_the_graph_fits(
    run, monkeypatch, is_small, flags, dtype, options
):
    with placement.really_on_the_cpu():
        lt.save_model({"net": lt.nn.GraphSAGE(6, 4, 2, **options).to(dtype)}, "m")
    if is_small:
        shrink(monkeypatch, 1000)
    printed = check_embeds_alike(run, EDGES, flags, "--model m")
    assert ("a block at a time" in printed.err) == is_small


@pytest.mark.parametrize(
    ("flags", "name", "options"),
    [
        (f"{MAPPED} {WEIGHTED}", "GCN", {"norm": "batch", "act": "prelu", "jk": "max"}),
        (DENSE, "GAT", {"norm": "layer", "norm_kwargs": {"mode": "node"}, "heads": 2}),
        (SPARSE, "GIN", {"norm": "batch", "act": "gelu", "jk": "cat"}),
    ],
)
def test_other_models_run_whether_or_not_the_graph_fits(run, monkeypatch, flags, name, options):
    with placement.really_on_the_cpu():
        lt.save_model({"net": getattr(lt.nn, name)(6, 4, 2, **options)}, "m")
    check_embeds_alike(run, EDGES, flags, "--model m")
    shrink(monkeypatch, 1000)
    assert "a block at a time" in check_embeds_alike(run, EDGES, flags, "--model m").err


@pytest.mark.parametrize(
    "flags",
    [
        f"{DENSE} {WEIGHTED} --aggr gcn",
        f"{DENSE} {WEIGHTED} {SAMPLED} --model gcn --norm layer --jk max",
        # A bias before a batch norm has only noise for a gradient, which Adam would magnify.
        f"{SPARSE} --scale rows --model gin --norm batch --lr 1e-6",
        f"{DENSE} --model gat --heads 2",
        f"{SPARSE} --scale rows",
        f"{DENSE} {WEIGHTED} {SAMPLED}",
        f"{SPARSE} --scale rows {SAMPLED}",
        f"{MAPPED} {SAMPLED}",
    ],
)
def test_without_dropout_training_gives_the_cpus_model(run, flags):
    flags += " --dropout 0 --epochs 1"
    expected = json.loads(run(TRAIN, flags, "-o expected", cpu=True).out)
    found = json.loads(run(TRAIN, flags, "-o found").out)
    check_models_alike("found", "expected")
    assert found["settings"] == expected["settings"]
    for name, figures in expected["metrics"].items():
        assert found["metrics"][name] == pytest.approx(figures, abs=1e-4)
    assert found["epochs"][-1] == pytest.approx(expected["epochs"][-1], abs=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        f"--labels gaps.npy --task regress {SAMPLED}",
        "--labels gaps.npy --task multilabel --class-weights",
        "--class-weights --tune-threshold",
    ],
)
def test_the_other_tasks_on_nodes_give_the_cpus_predictions(run, flags):
    np.save("gaps.npy", np.resize([0, 1, 1, np.nan, 0], (NODES, 2)))
    flags += f" {DENSE} --dropout 0 --epochs 1"
    expected = json.loads(run(TRAIN, flags, "-o expected", cpu=True).out)
    found = json.loads(run(TRAIN, flags, "-o found").out)
    check_models_alike("found", "expected")
    assert found["epochs"][-1] == pytest.approx(expected["epochs"][-1], abs=1e-4)
    check_embeds_alike(run, EDGES, DENSE, "--model found --predict")


@pytest.mark.parametrize("flags", [f"{SPARSE} {WEIGHTED}", f"{DENSE} --fanouts 2 --batch-size 16"])
def test_links_give_the_cpus_model(run, flags):
    command = f"train {EDGES} --task links --hidden 4 --epochs 1 --test-share 0 -k 3 {flags} -o"
    run(command, "expected", cpu=True)
    run(command, "found")
    found, expected = (lt.load_model(name)["rows"] for name in ("found", "expected"))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    check_embeds_alike(run, EDGES, "--model found")


def test_sampled_training_leaves_large_features_on_the_host(run, monkeypatch):
    flags = "--fanouts 2 --batch-size 4 --hidden 2 --dropout 0 --epochs 1"
    run(TRAIN, flags, "-o expected", cpu=True)
    shrink(monkeypatch, 10_000)  # The 128 features of each id would take over half.
    step, gathered = Learner.step, []
    monkeypatch.setattr(Learner, "step", lambda *a: gathered.append(a[1].gathered) or step(*a))
    run(TRAIN, flags, "-o found")
    assert gathered == [True, True]
    check_models_alike("found", "expected")


@pytest.mark.parametrize("trained_on_cpu", [False, True])
def test_a_model_predicts_alike_wherever_it_was_trained(run, trained_on_cpu):
    run(TRAIN, DENSE, "--epochs 1 -o m", cpu=trained_on_cpu)
    check_embeds_alike(run, "edges.csv", DENSE, "--model m --predict")


@pytest.mark.parametrize("flags", [f"{DENSE} --epochs 2", f"{SPARSE} {SAMPLED} --epochs 1"])
def test_a_resumed_run_with_dropout_ends_with_the_same_bits(run, flags):
    flags += " --scale rows --dropout 0.3 --checkpoint-every 0"
    whole = run(TRAIN, flags, "-o whole")
    with failing_after(1):
        run(TRAIN, flags, "-o m", status=130)
    torch.manual_seed(1)  # A new process would not find the generators as they were left.
    resumed = run(TRAIN, flags, "-o m")
    assert "Resuming" in resumed.err
    assert resumed.out == whole.out
    np.testing.assert_equal(weights("m"), weights("whole"))


@pytest.mark.parametrize("begins_on_cpu", [False, True])
def test_a_run_resumes_on_another_device(run, begins_on_cpu):
    flags = f"{DENSE} --dropout 0 --epochs 2 --val-share 0 --checkpoint-every 0"
    run(TRAIN, flags, "-o whole", cpu=True)
    with failing_after(1):
        run(TRAIN, flags, "-o m", cpu=begins_on_cpu, status=130)
    assert "Resuming" in run(TRAIN, flags, "-o m", cpu=not begins_on_cpu).err
    check_models_alike("m", "whole")


def test_a_run_too_large_for_the_device_is_refused_before_it_starts(run, device, monkeypatch):
    shrink(monkeypatch, 1000)
    message = run(TRAIN, DENSE, "-o m", status=1).err
    assert f"and {device.name} has 0.0; lower --hidden, or pass --sampled, or pass --dev" in message
    assert not Path("m.checkpoint").exists()


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB.\nSee the documentation"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_device_is_one_line_and_no_fault_of_the_checkpoint(run, device, monkeypatch, error):
    def fail(*arguments):
        raise error

    with failing_after(1):
        run(TRAIN, DENSE, "--checkpoint-every 0 -o m", cpu=True, status=130)
    monkeypatch.setattr(Learner, "set_moments", fail)
    monkeypatch.setattr(device_layers, "sage_conv", fail)
    before = set(os.listdir())
    for command, flag in ((f"{TRAIN} -o m", "--hidden"), (f"embed {EDGES} -o z.npy", "--dims")):
        last = run(command, DENSE, status=1).err.splitlines()[-1]
        assert last.startswith(f"error: out of memory. {device.name} is full; lower {flag}")
        assert last.endswith("--device cpu")
    assert set(os.listdir()) == before


def test_ranks_alike(run):
    run(f"train {EDGES} --task links --epochs 1 -o m", cpu=True)
    run(f"embed {EDGES} {DENSE} --dims 4 -o z.npy", cpu=True)
    for command in ("recommend edges.csv --model m -k 99", "similar z.npy -k 3"):
        found, expected = (
            np.loadtxt(run(command, cpu=cpu).out.splitlines(), delimiter=",", skiprows=1)
            for cpu in (False, True)
        )
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_another_failure_is_not_taken_for_a_full_device(run):
    with failing_after(0, RuntimeError("a bug")), pytest.raises(RuntimeError, match="a bug"):
        run(TRAIN, DENSE, "-o m")


def test_the_tests_would_notice_a_forgotten_move(device):
    tracking = contextlib.nullcontext() if device.is_real else placement.tracked(device.on)
    graph = lt.Graph.from_edges([0, 1], [1, 0]).to(device.name)
    with tracking:
        x, layer = torch.from_numpy(np.ones((2, 2), np.float32)), torch.nn.Linear(2, 2)
        moved = x.to(device.on.device)
        for mistake in (lambda: layer(moved), lambda: lt.aggregate(graph, x), moved.numpy):
            with pytest.raises(Exception, match=r"device|move it"):
                mistake()
        assert layer.to(device.on.device)(lt.aggregate(graph, moved)).shape == (2, 2)
