"""`longtail doctor` and `make check-gpu` on an NPU."""

import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from ascendc.modelled import modelled_npu
from longtail.cli.main import main
from longtail.workflows.doctor import checks, unconfirmed
from longtail.workflows.doctor.examination import sections
from longtail.workflows.doctor.inputs import Device
from support import ROOT


def statuses(printed):
    return dict(re.findall(r"^  (.{27}) (.+)$", printed, re.M))


def test_it_checks_the_operators_and_each_unconfirmed_point(npu, capsys):
    # The model knows no more about overflow than the documents do, and rejects it.
    assert main(["doctor", "--device", "npu:0"]) == 1
    printed = capsys.readouterr().out
    found = {name.strip(): status for name, status in statuses(printed).items()}
    assert found.keys() == {"all operators", *checks.CHECKS, *unconfirmed.POINTS}
    assert {name: status for name, status in found.items() if status not in ("ok", "absent")} == {
        "all operators": "unavailable",
        "Hasher, murmur3": "Triton's alone",
        "row gradients and updates": "Triton's alone",
        "stochastic rounding": "Triton's alone",
        "attention": "Triton's alone",
        "attention gradients": "Triton's alone",
        "int32 overflow": "no, but not needed",
        "float16 overflow": "FAILED",
    }
    assert "2 cube and 4 vector cores" in printed
    assert "Please send us" in printed


def test_an_npu_with_neither_set_of_kernels_fails(capsys, monkeypatch):
    with modelled_npu("910B"):
        monkeypatch.delenv("ASCEND_HOME_PATH")
        assert main(["doctor", "--device", "npu:0"]) == 1
        monkeypatch.undo()
    printed = capsys.readouterr().out
    assert (printed.count("FAILED"), "set_env.sh" in printed) == (2, True)


def test_a_triton_that_cannot_start_does_not_hide_ascendc():
    with modelled_npu("950") as on, mock.patch("longtail.backends.npu.has_triton") as has_triton:
        del vars(on)["triton"]
        has_triton.side_effect = RuntimeError("0 active drivers")
        (_, triton), (title, _), _ = sections("npu:0")
    assert list(triton) == [("all operators", "unavailable", "RuntimeError: 0 active drivers")]
    assert title == "npu:0, Ascend C"


@pytest.mark.parametrize(
    ("narrow", "words"),
    [
        (lambda exact: exact.astype(np.int32), "sums wrap round, products wrap round"),
        (lambda exact: exact.clip(max=2**31 - 1), "sums saturate, products saturate"),
    ],
)
def test_overflow_is_described(narrow, words):
    def device(at, a, b):
        return narrow(np.array([a + b, a * b]))

    with mock.patch.object(unconfirmed, "_sums_and_products", device):
        assert unconfirmed.POINTS["int32 overflow"].run(Device("npu:0")) == words


def test_the_manual_lists_the_same_points():
    section = (ROOT / "docs" / "ascend.md").read_text().partition("## What is unconfirmed")[2]
    rows = re.findall(r"^\| `(.+?)` \|", section.partition("\n## ")[0], re.M)
    assert rows == list(unconfirmed.POINTS)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_npus_benchmark_runs_without_triton(npu):
    from benchmarks.device_check import cases
    from benchmarks.device_check.workers import Skip

    target = [npu.name, "ascendc", False]
    (device,) = cases.describe(target)
    assert (device["contenders"], "j0" in device["bars"]) == ({}, False)
    for name in ("hash", "aggregation", "layer against the libraries"):
        assert next(cases.bar(target, 2**-18, {}, name)).startswith("| ")
    with pytest.raises(Skip, match="no Ascend C kernel"):
        next(cases.bar(target, 2**-18, {}, "step"))


def test_the_npus_device_tests_ask_nothing_of_nvidia():
    command = [sys.executable, "-m", "pytest", "tests/devices", "--device", "npu", "--co", "-q"]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "test_graph.py" in listed
    assert not re.search("nvrtc|nvidia|cuda_c", listed)


def test_a_torch_npu_that_cannot_load_is_explained(tmp_path):
    failure = "RuntimeError('Failed to load the backend extension: torch_npu.')"
    (tmp_path / "torch.py").write_text(f"raise {failure} from ImportError('no libhccl.so')")
    command = [sys.executable, "-m", "longtail", "doctor"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert re.search(r"no libhccl\.so.*set_env\.sh", " ".join(done.stderr.split()))
