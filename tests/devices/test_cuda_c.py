"""simt functions, lt.special and the branch study, through cuda.core."""

import json
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.backends.triton import cuda
from longtail.runtime import arrays
from longtail.runtime.chips import CHIPS
from longtail.simt.emitting.cuda import source_of, timed_source_of
from longtail.special import functions
from longtail.workflows.branches.batches import standard_batches
from longtail.workflows.branches.study import run_study
from simulation import Interpreted

X = np.float32([0, -0.0, 1e-40, 1, -3, 7.9, 8.1, 1e5, 3e38, np.inf, np.nan, *np.arange(300) / 7])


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


@pytest.mark.parametrize(("name", "dtype"), [("j0", torch.float32), ("log10", torch.float16)])
def test_any_size_and_alignment_writes_its_own_values_only(gpu, name, dtype):
    function, x = getattr(lt.special, name), gpu.put(np.linspace(0.5, 30, 2100), dtype)
    expected = gpu.get(function(x))
    for size in (1, 3, 4, 8, 9, 1024, 1025, 2049):
        for start, to in [(0, 0), (1, 0), (0, 3), (2, 2), (4, 8)]:
            out = torch.full_like(x, -7)
            function(x[start : start + size], out=out[to : to + size])
            wanted = np.full_like(expected, -7)
            wanted[to : to + size] = expected[start : start + size]
            np.testing.assert_array_equal(gpu.get(out), wanted)


def test_integers_cross_in_64_bits(gpu):
    source = """extern "C" __global__ void run(long long* out, long long a, long long b) {
        out[0] = a, out[1] = b;
    }"""
    out = gpu.put(np.zeros(2, np.int64))
    cuda.Program(gpu.on, source, "run").launch(1, 1, [out, -(2**40) - 3, True])
    assert gpu.get(out).tolist() == [-(2**40) - 3, 1]


def test_a_new_thread_launches_on_the_default_stream(gpu, monkeypatch):
    if not gpu.is_real:
        monkeypatch.setattr(type(gpu.on), "stream", lambda on: 0)
    x = gpu.put(X)
    expected, out = gpu.get(lt.special.j0(x)), torch.zeros_like(x)
    with ThreadPoolExecutor(1) as thread:  # With `out`, torch has no cause to give it a context.
        thread.submit(lt.special.j0, x, out=out).result()
    np.testing.assert_array_equal(gpu.get(out), expected)


def test_launches_are_captured_and_replayed(gpu):
    x = gpu.put(X)
    expected, out = gpu.get(lt.special.j0(x)), torch.zeros_like(x)
    assert gpu.on.seconds(lambda: lt.special.j0(x, out=out), 3) > 0
    np.testing.assert_array_equal(gpu.get(out), expected)


def test_a_missing_cuda_core_is_named_on_first_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.core", None)
    module = runpy.run_path(cuda.__file__)
    with pytest.raises(ImportError, match=r"cuda\.core.*'\.\[cuda\]'"):
        module["compile_cubin"]("", 90)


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


@pytest.mark.usefixtures("gpu")  # cuda-core 0.5 needs a driver even to compile.
def test_nvrtc_compiles_for_sm_80_and_reports_errors():
    routine = functions.function_for("j0", np.dtype(np.float32))._signature
    assert cuda.compile_cubin(timed_source_of(routine), 80).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match="nonsense"):
        cuda.compile_cubin("int x = nonsense;", 80)


@pytest.mark.usefixtures("gpu")  # cuda-core 0.5 needs a driver even to compile.
def test_j0_moves_vectors_and_keeps_to_registers(tmp_path):
    tools = pytest.importorskip("triton").knobs.nvidia
    routine = functions.function_for("j0", np.dtype(np.float32))._signature
    (cubin := tmp_path / "j0.cubin").write_bytes(cuda.compile_cubin(source_of(routine), 90))
    code = subprocess.check_output([tools.nvdisasm.path, "-c", cubin], text=True)
    assert all(access in code for access in ("LDG.E.128 ", "LDG.E.128.CONSTANT", "STG.E.128"))
    assert not re.search(r"\b(LDL|STL)\b", code)


def test_the_branch_study_reports_the_devices_cycles(gpu):
    batches = [batch for batch in standard_batches() if batch.name == "mixed"]
    study = json.loads(run_study(batches, 5, device=gpu.name).to_json())
    assert gpu.on.model in study["device"]
    assert "clock64" in study["cycle_counter"]
    assert {row["case"] for row in study["measurements"]} == set(range(5))
    for row in study["measurements"]:
        assert (row["wrong"], row["cycles"] > 0, row["microseconds"] > 0) == (0, True, True)
