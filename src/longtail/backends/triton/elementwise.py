"""Scalar routines on an NVIDIA GPU, from their emitted C."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.cuda import Program
from longtail.runtime import profiling
from longtail.runtime.backend import lacks
from longtail.simt.cuda import source_of
from longtail.simt.tree import Routine

_THREADS, _MOST_BLOCKS = 256, 1 << 16


class _Kernel(Program):
    def run(self, inputs: Sequence[Tensor], out: Tensor) -> None:
        if size := out.numel():
            profiling.ran_in("cuda")
            operands = [word for values in inputs for word in (values, int(values.numel() == size))]
            self.launch(min(-(-size // _THREADS), _MOST_BLOCKS), _THREADS, [out, size, *operands])


def compile_routine(on: Accelerator, routine: Routine, stored: np.dtype | None) -> _Kernel:
    if on.is_ascend:
        raise lacks(on, routine.source.name)
    return _Kernel(on, source_of(routine, stored), "run")
