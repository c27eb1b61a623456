"""Scalar routines on an NVIDIA GPU, from their emitted C."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.cuda import Program
from longtail.runtime import arrays, buffers, profiling
from longtail.runtime.backend import unsupported
from longtail.simt import caps, walks
from longtail.simt.emitting.cuda import THREADS, source_of, values_per_block
from longtail.simt.tree import Routine


class _Kernel(Program):
    def __init__(self, on: Accelerator, routine: Routine, stored: np.dtype | None) -> None:
        super().__init__(on, source_of(routine, stored), "run")
        self._block_values = values_per_block(routine, stored)
        self._name, self._has_caps = routine.source.name, bool(walks.caps(routine))

    def run(self, inputs: Sequence[Tensor], out: Tensor) -> int | None:
        if not (self._has_caps and out.numel()):
            self._queue(inputs, out)
            return None
        if self.is_capturing():
            raise RuntimeError(
                f"{self._name} cannot be captured in a CUDA graph: a call waits to learn whether "
                "a loop reached its cap; call it outside the graph, or write each loop as "
                "`for _ in range(N)` with a constant N and `break`"
            )
        note = buffers.filled(self._on, (1,), arrays.INT64, caps.NONE)
        self._queue(inputs, out, note)
        noted = int(self._on.download(note)[0])
        return None if noted == caps.NONE else noted

    def _queue(self, inputs: Sequence[Tensor], out: Tensor, *note: Tensor) -> None:
        if size := out.numel():
            profiling.ran_in("cuda")
            operands = [word for values in inputs for word in (values, values.numel() == size)]
            self.launch(-(-size // self._block_values), THREADS, [out, size, *operands, *note])


def compile_routine(on: Accelerator, routine: Routine, stored: np.dtype | None) -> _Kernel:
    if on.is_ascend:
        raise unsupported(on, routine.source.name)
    return _Kernel(on, routine, stored)
