"""The study's launches on an NVIDIA GPU, in the shape that the Ascend sample has."""

from collections.abc import Sequence

import numpy as np
import torch

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.cuda import Program
from longtail.simt.cuda import source_of
from longtail.simt.tree import Routine
from longtail.workflows.branches.batches import BLOCKS, THREADS


class TimedKernel:
    """What the study asks of `simt.cpu.Kernel`, for one input."""

    def __init__(self, on: Accelerator, routine: Routine, x: np.ndarray, out: np.ndarray) -> None:
        self._on, self._program = on, Program(on, source_of(routine, None, True), "run")
        self._x, self._out = on.upload(x), on.upload(out)
        self._cycles = on.allocate((BLOCKS,), torch.int64)

    def _launch(self) -> None:
        self._program.launch(BLOCKS, THREADS, [self._out, len(self._x), self._x, 1, self._cycles])

    def time(
        self, inputs: Sequence[np.ndarray], out: np.ndarray, launches: int
    ) -> tuple[float, float]:
        """The device's cycles in the last launch, and the mean seconds of one by its events."""
        seconds = self._on.seconds(self._launch, launches) / launches
        out[:] = self._on.download(self._out)
        return float(self._cycles.max()), seconds
