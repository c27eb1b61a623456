"""An NPU whose tensors lie on the CPU, and whose CANN is the stand-in.

Everything from the public call down to the C interface is the product's own code.
"""

import contextlib
import functools
import os
from dataclasses import dataclass
from unittest import mock

import torch

from ascendc.stand_in import POISON, Model
from longtail.backends.ascendc.backend import AscendC
from longtail.backends.npu import Npu
from longtail.frontends.torch import tensors
from longtail.runtime.chips import CHIPS
from simulation import Interpreted, OnHost

CORES = 4
_REAL_DEVICE_OF = tensors.device_of


class Poisoning(OnHost):
    def allocate(self, shape, dtype):
        """With the word that the model takes for memory that was never written."""
        size = torch.Size(shape).numel()
        words = torch.full((-(-size * dtype.itemsize // 8) * 2,), POISON - 2**32, dtype=torch.int32)
        return (
            words.view(dtype)[:size].view(shape).detach()
            if size
            else torch.empty(shape, dtype=dtype)
        )


@dataclass(frozen=True, eq=False)
class ModelledAscendC(Poisoning, AscendC):
    hardware: Model = None

    def stream(self):
        return self.hardware.stream

    def launch(self, program, kernel, blocks, *arguments):
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        assert all(value.is_contiguous() for value in tensors)
        self.hardware.own([(value.data_ptr(), value.nbytes) for value in tensors])
        super().launch(program, kernel, blocks, *arguments)


class ModelledNpu(Poisoning, Npu):
    def format_of(self, values):
        return 2

    def allows_tf32(self):
        return False

    def uninstalled(self):
        """CPU tensors are the CPU's again, for its results to compare with."""
        return mock.patch.object(tensors, "device_of", _REAL_DEVICE_OF)


def toolkit_of(model):
    """A folder like ASCEND_HOME_PATH."""
    libraries = model.library.parent / "lib64"
    libraries.mkdir(exist_ok=True)
    for name in ("libascendcl.so", "libacl_rtc.so"):
        with contextlib.suppress(FileExistsError):
            (libraries / name).symlink_to(model.library)
    return mock.patch.dict(os.environ, ASCEND_HOME_PATH=str(libraries.parent))


def new_ascendc(chip_name, cores=CORES, hardware=None):
    (chip,) = (chip._replace(vector_cores=cores) for chip in CHIPS if chip.name == chip_name)
    hardware = hardware or Model(chip_name, cores)
    return ModelledAscendC(torch.device("cpu"), "npu:0", chip.target, chip, hardware=hardware)


_kept_ascendc = functools.cache(new_ascendc)


@contextlib.contextmanager
def modelled_npu(chip_name, *, has_triton=False, ascendc=None):
    ascendc = ascendc or _kept_ascendc(chip_name)
    ascendc.hardware.clear()
    on = ModelledNpu(ascendc.device, ascendc.name, ascendc.model, ascendc.chip)
    vars(on).update(ascendc=ascendc, triton=Interpreted.like(on.chip) if has_triton else None)
    with toolkit_of(ascendc.hardware), on.installed():
        yield on
