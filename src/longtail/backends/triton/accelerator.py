"""An NVIDIA GPU or an Ascend NPU, as Triton's launchers see it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from longtail.backends.tensors.device import Device
from longtail.backends.triton.shapes import PREDICTED, Launch, Shapes, shapes_for
from longtail.runtime import profiling

_MOST_BLOCKS = 2**31 - 1  # CUDA's limit. Beyond it a block takes several tiles, as on Ascend.
# A thread's budget, with which two blocks of 8 warps share a multiprocessor. Without one, NVIDIA's
# assembler saves registers at any price: it spills, and takes an unrolled loop's loads in turn.
_REGISTERS = 128


class Accelerator(Device):
    @functools.cached_property
    def shapes(self) -> Shapes:
        """Ascend's tiles come from its chip's plan instead."""
        return PREDICTED if self.is_ascend else shapes_for(self.capability())

    def shape(self, decision: str) -> Launch:
        """For work that always has a kernel."""
        return cast(Launch, self.shapes[decision])

    def blocks(self, size: int, tile: int, item_ns: float = 0, on_cube: bool = False) -> int:
        """How many blocks share `size` items, each of which takes an Ascend core `item_ns`."""
        if self.chip is None:
            return min(-(-size // tile), _MOST_BLOCKS)
        return self.chip.share(size, tile, item_ns, on_cube).workers if size else 0

    def launch(
        self, kernel: Any, blocks: int, *args: Any, warps: int = 4, **constants: Any
    ) -> None:
        """Queue a Triton kernel on torch's current stream of this device."""
        if blocks:
            profiling.ran_in("triton")
            options: dict[str, Any] = {"num_warps": warps, "num_stages": 1, "maxnreg": _REGISTERS}
            options = self.chip.compiler_options() if self.chip else options
            # Hashes wrap round on purpose, and addresses have 64 bits.
            self._run(kernel, blocks, args, {**constants, **options, "sanitize_overflow": False})

    def _run(self, kernel: Any, blocks: int, args: Sequence[Any], named: dict[str, Any]) -> None:
        with self.current():  # Triton launches on the current device, wherever the tensors are.
            kernel[(blocks,)](*args, **named)

    def capability(self) -> int:
        major, minor = torch.cuda.get_device_capability(self.device)
        return 10 * major + minor

    def stream(self) -> int:
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def read_later(self, values: torch.Tensor) -> Callable[[], list[int]]:
        """Queue a copy to the host. Reading it waits for that alone, and not for later work."""
        copy, copied = values.to("cpu", non_blocking=True), torch.cuda.Event()
        copied.record(torch.cuda.current_stream(self.device))

        def read() -> list[int]:
            copied.synchronize()
            return copy.tolist()

        return read

    def seconds(self, launch: Callable[[], None], repeats: int) -> float:
        """A GPU's time for `repeats` launches, replayed as a graph so that no Python is between."""
        with self.current():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):  # The default stream cannot be captured.
                graph.capture_begin()
                for _ in range(repeats):
                    launch()
                graph.capture_end()
            began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # The first replay also uploads it.
            began.record()
            graph.replay()
            ended.record()
            ended.synchronize()
            return began.elapsed_time(ended) / 1e3
