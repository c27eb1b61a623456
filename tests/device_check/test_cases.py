"""The real cases, in Triton's interpreter. `make rehearse-gpu` runs all of them."""

import subprocess
import sys
from importlib.util import find_spec
from unittest import mock

import pytest

import longtail as lt
from benchmarks import device_layers, synthetic
from benchmarks.device_check import cases
from benchmarks.device_check.workers import Skip
from support import ROOT, unavailable

TARGET, SCALE = ["cuda", "triton", True], 2**-19
pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:CUDA")


@pytest.fixture(autouse=True)
def interpreter(pytestconfig):
    if pytestconfig.getoption("device") != "cpu":
        pytest.skip("this process compiles Triton, so it cannot interpret it")
    if find_spec("triton") is None:
        unavailable("Triton is not installed")


@pytest.mark.parametrize(
    ("name", "bar"),
    [
        ("layer against PyG", "1.5"),
        ("aggregation", "0.85"),
        ("hash", "0.9"),
        ("step", "3"),
        ("j0", "1"),
    ],
)
def test_each_bar_is_checked_and_measured(name, bar):
    if "PyG" in name:
        import torch_geometric  # noqa: F401  For `--without`.
    assert f"× | {bar}× " in "".join(cases.bar(TARGET, SCALE, {}, name))


@pytest.mark.parametrize("kind", ["GAT", "GCN"])
def test_a_layers_step_is_checked_against_pyg_and_measured(kind, monkeypatch):
    import torch_geometric  # noqa: F401  For `--without`.

    monkeypatch.setattr(device_layers, "WIDTH", 8)
    monkeypatch.setattr(synthetic, "products", lambda scale: lt.Graph.from_edges([0, 1], [1, 1]))
    time, memory = cases.bar(TARGET, SCALE, {}, f"{kind} against PyG")
    assert f"a {kind} step |" in time
    assert "peak memory" in memory


def test_top_k_is_checked_against_torchs_and_measured():
    assert "chunked torch.topk" in next(cases.bar(TARGET, SCALE, {}, "top_k"))


def test_the_present_shape_is_always_a_contender():
    (device,) = cases.describe(TARGET)
    assert device["contenders"].keys() == device["shapes"].keys()
    assert all(shape in device["contenders"][name] for name, shape in device["shapes"].items())


@pytest.mark.parametrize("decision", ["hash", "lookup", "short rows", "narrow 16-bit layer"])
def test_a_contender_runs_in_its_shape_and_is_not_timed_unless_right(decision):
    from simulation import Interpreted

    shapes, real = {decision: [16 if "layer" in decision else 256, 2, 2, 16]}, Interpreted._run
    with mock.patch.object(Interpreted, "_run", autospec=True, side_effect=real) as launch:
        (seconds,) = cases.contender(TARGET, SCALE, shapes, decision)
    assert seconds > 0
    assert 2 in [call.args[-1]["num_warps"] for call in launch.call_args_list]

    def lose(on, kernel, blocks, args, named):
        real(on, kernel, blocks * (named["num_warps"] != 2), args, named)

    with (
        mock.patch.object(Interpreted, "_run", lose),
        pytest.raises(AssertionError, match="off by"),
    ):
        list(cases.contender(TARGET, SCALE, shapes, decision))


def test_doctors_checks_run_one_at_a_time():
    assert list(cases.check(TARGET, "Hasher, murmur3")) == []
    with pytest.raises(Skip, match="absent"):
        list(cases.check(TARGET, "unique"))


def test_a_missing_device_is_named_after_the_versions(tmp_path):
    options = ["--device", "npu:99", "--results", tmp_path / "results"]
    command = [sys.executable, "-m", "benchmarks.device_check", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:9]) == (1, "Python 3.")
    assert "there is no device npu:99" in done.stderr
