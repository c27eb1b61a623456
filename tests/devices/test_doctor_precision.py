"""`longtail doctor` allows for TF32 when it may be in use, and only then."""

import contextlib
from unittest import mock

import pytest
import torch

from longtail.workflows.doctor.checks import CHECKS
from longtail.workflows.doctor.inputs import Device
from simulation import dots_keeping

MATMUL = torch.backends.cuda.matmul


@pytest.fixture
def at(device, monkeypatch):
    if device.on.is_ascend:
        pytest.skip("TF32 is NVIDIA's")
    for name in ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"):
        monkeypatch.delenv(name, raising=False)
    with torch._C.DisableTorchFunction():  # The checks fetch their results.
        yield Device(device.name)


@contextlib.contextmanager
def products_keeping(device, bits):
    """Cut every factor's fraction, as the interpreter and the CPU would not."""
    if device.is_real:
        pytest.skip("a GPU does its own rounding")
    mask, mm = -1 << (23 - bits), torch.mm

    def cut_mm(*factors, **options):
        return mm(*((f.view(torch.int32) & mask).view(torch.float32) for f in factors), **options)

    with dots_keeping(bits), mock.patch.object(torch, "mm", cut_mm):
        yield


@pytest.mark.parametrize("check", ["sage in TF32", "sage in 16 bits"])
def test_the_narrow_layers_pass_and_leave_torchs_setting(at, check):
    before = MATMUL.fp32_precision, MATMUL.allow_tf32, torch.get_float32_matmul_precision()
    CHECKS[check].run(at)
    assert before == (
        MATMUL.fp32_precision,
        MATMUL.allow_tf32,
        torch.get_float32_matmul_precision(),
    )


@pytest.mark.parametrize("check", ["sage", "sage gradients"])
def test_tf32_passes_only_where_it_is_allowed(device, at, check, monkeypatch):
    with products_keeping(device, 10):
        with pytest.raises(AssertionError, match="Not equal"):
            CHECKS[check].run(at)
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
        CHECKS[check].run(at)


def test_the_tf32_check_tells_it_from_a_coarser_format(device, at):
    before = MATMUL.fp32_precision
    with products_keeping(device, 10):
        CHECKS["sage in TF32"].run(at)
    with products_keeping(device, 7), pytest.raises(AssertionError, match="Not equal"):
        CHECKS["sage in TF32"].run(at)
    assert MATMUL.fp32_precision == before
