"""The `device` fixture: the hardware that `--device` names, or else each of the stand-ins."""

import contextlib
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from longtail.runtime import dispatch
from longtail.runtime.chips import CHIPS
from simulation import Interpreted, NoHostCopies, has_huaweis_triton
from support import unavailable


class Device:
    def __init__(self, on):
        self.on, self.name, self.is_real = on, on.name, not isinstance(on, Interpreted)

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


def pytest_generate_tests(metafunc):
    """Each environment interprets the launch shapes that its own Triton would be given."""
    if "device" in metafunc.fixturenames:
        name = metafunc.config.getoption("device")
        if name == "cpu":
            name = "like npu" if has_huaweis_triton() else "like cuda"
        metafunc.parametrize("device", [name], indirect=True)


@pytest.fixture
def device(request):
    if find_spec("triton") is None:
        unavailable("Triton is not installed")
    with contextlib.ExitStack() as stack:
        if request.param.startswith("like"):
            stand_in = Interpreted.like(CHIPS[0] if request.param == "like npu" else None)
            on = stack.enter_context(stand_in.installed())
        else:
            on = dispatch.named(request.param)
        stack.enter_context(NoHostCopies())
        yield Device(on)
