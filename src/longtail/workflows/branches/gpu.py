"""The study's launches on an NVIDIA GPU, in the shape that the Ascend sample has."""

from collections.abc import Sequence

import numpy as np
import torch

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.cuda import Program
from longtail.simt.emitting.cuda import timed_source_of
from longtail.simt.tree import Routine
from longtail.workflows.branches.batches import BLOCKS, THREADS


class TimedKernel:
    """What the study asks of `simt.simd.cpu.Kernel`, for one input."""

    def __init__(self, on: Accelerator, routine: Routine, x: np.ndarray, out: np.ndarray) -> None:
        self._on, self._program = on, Program(on, timed_source_of(routine), "run")
        self._x, self._out = on.upload(x), on.upload(out)
        self._clocks = on.allocate((2, BLOCKS, THREADS), torch.int64)
        self._launch()  # The driver loads its code now, and not while a graph is captured.

    def _launch(self) -> None:
        self._program.launch(BLOCKS, THREADS, [self._out, len(self._x), self._x, self._clocks])

    def time(
        self, inputs: Sequence[np.ndarray], out: np.ndarray, launches: int
    ) -> tuple[float, float]:
        """The slowest block's cycles in the last launch, and a launch's mean seconds by events."""
        seconds = self._on.seconds(self._launch, launches) / launches
        out[:] = self._on.download(self._out)
        began, ended = self._on.download(self._clocks)
        # Each multiprocessor has its own counter, so only a block's readings can be compared.
        return float((ended.max(1) - began.min(1)).max()), seconds
