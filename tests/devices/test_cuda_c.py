"""simt functions, lt.special and the branch study, through NVRTC and the driver."""

import json

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.backends.triton import cuda
from longtail.runtime import arrays
from longtail.runtime.chips import CHIPS
from longtail.simt.cuda import source_of
from longtail.special import functions
from longtail.workflows.branches.batches import standard_batches
from longtail.workflows.branches.study import run_study
from mock_driver import mock_driver
from simulation import Interpreted

X = np.float32([0, -0.0, 1e-40, 1, -3, 7.9, 8.1, 1e5, 3e38, np.inf, np.nan, *np.arange(300) / 7])


@pytest.fixture
def gpu(device, tmp_path_factory):
    if device.on.is_ascend:
        pytest.skip("this is CUDA C")
    if device.is_real:
        yield device
    else:
        with mock_driver(device.on, tmp_path_factory.getbasetemp()):
            yield device


@lt.simt.function
def scaled(x: np.float32, steps: np.int32, flip: np.bool_) -> np.float32:
    for _ in range(8):
        if steps <= 0:
            break
        x = x * 1.1 + 0.3
        steps -= 1
    return -x if flip else x


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("j0", torch.float32),
        ("j1", torch.float16),
        ("log10", torch.float16),
        ("log10", torch.bfloat16),
    ],
)
def test_special_functions_give_the_cpus_bits(gpu, name, dtype):
    x = gpu.put(X, dtype)
    with torch._C.DisableTorchFunction():
        expected = getattr(lt.special, name)(arrays.view(x.cpu(), "x"))
    expected = arrays.convert(expected, arrays.FLOAT32)
    found, out = getattr(lt.special, name)(x), torch.empty_like(x)
    assert getattr(lt.special, name)(x, out=out) is out
    assert found.dtype == dtype
    for result in (found, out):
        np.testing.assert_array_equal(gpu.get(result), expected)


def test_a_special_function_has_its_gradient(gpu):
    x = gpu.put(X[11:], grad=True)
    lt.special.j0(x).sum().backward()
    np.testing.assert_array_equal(gpu.get(x.grad), -lt.special.j1(X[11:]))


def test_arguments_broadcast_and_widen(gpu):
    x, steps = X[11:23].reshape(3, 4), np.int16([[0], [2], [5]])
    found = scaled(gpu.put(x.T).t(), gpu.put(steps), np.True_)
    np.testing.assert_array_equal(gpu.get(found), scaled(x, steps, np.True_))
    assert scaled(gpu.put(x[:0]), 3, np.False_).shape == (0, 4)


def test_refusals(gpu):
    x, no = gpu.put(X), np.False_
    for call, error, words in [
        (lambda: scaled(x, np.int32([1]), no), ValueError, "steps is a ndarray on the host"),
        (lambda: scaled(x.double(), 1, no), TypeError, "x must be float32"),
        (lambda: scaled(x, x[:2].int(), no), ValueError, "do not broadcast"),
        (lambda: scaled(x, 1, no, out=x), ValueError, "overlaps the argument x"),
        (lambda: scaled(x), TypeError, "was given 1"),
        (lambda: lt.special.j0(x.double(), out=x), TypeError, "not float64"),
        (lambda: lt.special.j0(x, out=x), ValueError, "overlaps x"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_an_npu_says_that_it_lacks_them():
    with Interpreted.like(CHIPS[0]).installed():
        with pytest.raises(ValueError, match="j0 does not run on npu:0"):
            lt.special.j0(torch.ones(2))
        with pytest.raises(ValueError, match="scaled does not run on npu:0"):
            scaled(torch.ones(2), 1, np.True_)


def test_nvrtc_compiles_for_sm_80_and_reports_errors():
    routine = functions.function_for("j0", np.dtype(np.float32))._signature
    assert cuda.compile_cubin(source_of(routine, is_timed=True), 80).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match="nonsense"):
        cuda.compile_cubin("int x = nonsense;", 80)


def test_the_branch_study_reports_the_devices_cycles(gpu):
    batches = [batch for batch in standard_batches() if batch.name == "mixed"]
    study = json.loads(run_study(batches, 5, device=gpu.name).to_json())
    assert gpu.on.model in study["device"]
    assert "clock64" in study["cycle_counter"]
    assert {row["case"] for row in study["measurements"]} == set(range(5))
    for row in study["measurements"]:
        assert (row["wrong"], row["cycles"] > 0, row["microseconds"] > 0) == (0, True, True)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_benchmark_checks_the_device_then_compares_equal_outputs(gpu, monkeypatch, capsys):
    from benchmarks import devices, harness

    monkeypatch.setenv(harness.DEVICE_VARIABLE, gpu.name)
    monkeypatch.setattr(devices, "race", lambda calls, wait: harness.race(calls, rounds=1))
    monkeypatch.setattr(devices.workloads, "products", lambda scale: lt.Graph.from_edges([0], [1]))
    results = list(devices.run(scale=2**-20))
    assert [result.bar for result in results if not result.is_peer] == [0.85, 0.85]
    assert [result.bar for result in results if result.is_peer][:2] == [1.5, 1]
    printed = capsys.readouterr().out
    assert (printed.count(": ok"), printed.count(": absent")) == (9, 4)
