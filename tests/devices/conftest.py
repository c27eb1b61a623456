"""The `device` fixture: the hardware that `--device` names, or else each of the stand-ins."""

import contextlib
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import longtail as lt
from ascendc.modelled import modelled_npu
from longtail.backends.triton import schedule
from longtail.runtime import dispatch
from longtail.runtime.chips import CHIPS
from mock_driver import mock_driver
from simulation import Interpreted, NoHostCopies, OnHost, has_huaweis_triton
from support import unavailable


class Device:
    def __init__(self, on):
        self.on, self.name, self.is_real = on, on.name, not isinstance(on, OnHost)

    def put(self, values, dtype=None, *, grad=False):
        if values is None:
            return None
        tensor = torch.from_numpy(np.array(values)).to(dtype=dtype).to(self.on.device)
        return tensor.requires_grad_(grad)

    def get(self, tensor):
        assert tensor.device == self.on.device
        tensor = tensor.detach().cpu()
        tensor = tensor.to_dense() if tensor.is_sparse else tensor
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def pytest_ignore_collect(collection_path, config):
    """These need NVIDIA's kernels or compilers, which an NPU's machine lacks."""
    is_for_npu = config.getoption("device").startswith("npu")
    is_nvidias = collection_path.name == "test_cuda_c.py" or "nvidia" in collection_path.name
    return (is_nvidias and (is_for_npu or config.getoption("backend") == "ascendc")) or None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """An NPU may have Ascend C alone."""
    try:
        return (yield)
    except ImportError as error:
        if "has no Ascend C kernel" not in str(error):
            raise
        pytest.skip(str(error))


def pytest_generate_tests(metafunc):
    """Each environment interprets the launch shapes that its own Triton would be given."""
    if "device" in metafunc.fixturenames:
        name = metafunc.config.getoption("device")
        if name == "cpu" and metafunc.config.getoption("backend") == "ascendc":
            names = [f"like {chip.name}" for chip in CHIPS]
        elif name == "cpu":
            names = ["like npu" if has_huaweis_triton() else "like cuda"]
        else:
            names = [name]
        metafunc.parametrize("device", names, indirect=True)


@pytest.fixture
def small_hubs(monkeypatch):
    """A few edges then fill every bucket: the interpreter takes milliseconds for each."""
    if find_spec("triton"):  # Its modules copy SHORT when imported, and must not keep this one.
        import longtail.backends.triton.backend  # noqa: F401
    monkeypatch.setattr(schedule, "SHORT", 3)
    monkeypatch.setattr(schedule, "PIECE", 7)


@pytest.fixture
def device(request, pytestconfig):
    if not request.param.startswith("npu") and find_spec("triton") is None:
        unavailable("Triton is not installed")
    with contextlib.ExitStack() as stack:
        stack.enter_context(lt.use_backend(pytestconfig.getoption("backend")))
        if (kind := request.param.removeprefix("like ")) == request.param:
            on = dispatch.backend_named(request.param)
        elif kind in ("cuda", "npu"):
            on = stack.enter_context(
                Interpreted.like(CHIPS[0] if kind == "npu" else None).installed()
            )
        else:
            on = stack.enter_context(modelled_npu(kind, has_triton=True))
        stack.enter_context(NoHostCopies())
        yield Device(on)


@pytest.fixture
def gpu(device, tmp_path_factory):
    if device.on.is_ascend:
        pytest.skip("this is CUDA C")
    if device.is_real:
        yield device
    else:
        with mock_driver(device.on, tmp_path_factory.getbasetemp()):
            yield device
