"""An NVIDIA GPU or an Ascend NPU, as Triton's launchers see it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from longtail.backends.tensors.device import Device
from longtail.runtime import profiling

_MOST_BLOCKS = 2**31 - 1  # CUDA's limit. Beyond it a block takes several tiles, as on Ascend.


class Accelerator(Device):
    def blocks(self, size: int, tile: int, item_ns: float, on_cube: bool = False) -> int:
        """How many blocks share `size` items, each of which takes an Ascend core `item_ns`."""
        if self.chip is None:
            return min(-(-size // tile), _MOST_BLOCKS)
        return self.chip.share(size, tile, item_ns, on_cube).workers if size else 0

    def launch(
        self, kernel: Any, blocks: int, *args: Any, warps: int = 4, registers: int | None = None,
        **constants: Any,
    ) -> None:  # fmt: skip
        """Queue a Triton kernel on torch's current stream of this device.

        `registers` is a thread's budget. Without one, NVIDIA's assembler may spill to fit one more
        block on a multiprocessor.
        """
        if blocks:
            profiling.ran_in("triton")
            options: dict[str, Any] = {"num_warps": warps, "num_stages": 1, "maxnreg": registers}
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

    def allows_tf32(self) -> bool:
        """Whether torch's own float32 products on this device may round their inputs."""
        if self.is_ascend:
            return bool(getattr(torch, self.device.type).matmul.allow_hf32)
        matmul = torch.backends.cuda.matmul
        # Reading the older flag is an error once the newer has been set. The newer follows both.
        precision = getattr(matmul, "fp32_precision", None)
        return bool(matmul.allow_tf32) if precision is None else precision == "tf32"
