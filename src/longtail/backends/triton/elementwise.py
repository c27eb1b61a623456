"""Scalar routines on an NVIDIA GPU, from their emitted C."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.cuda import Program
from longtail.runtime import profiling
from longtail.runtime.backend import lacks
from longtail.simt.cuda import THREADS, source_of, values_per_thread
from longtail.simt.tree import Routine


class _Kernel(Program):
    def __init__(self, on: Accelerator, routine: Routine, stored: np.dtype | None) -> None:
        super().__init__(on, source_of(routine, stored), "run")
        self._block_values = THREADS * values_per_thread(routine, stored)

    def run(self, inputs: Sequence[Tensor], out: Tensor) -> None:
        if size := out.numel():
            profiling.ran_in("cuda")
            operands = [word for values in inputs for word in (values, values.numel() == size)]
            self.launch(-(-size // self._block_values), THREADS, [out, size, *operands])


def compile_routine(on: Accelerator, routine: Routine, stored: np.dtype | None) -> _Kernel:
    if on.is_ascend:
        raise lacks(on, routine.source.name)
    return _Kernel(on, routine, stored)
