"""An NVIDIA GPU or an Ascend NPU, as launchers see it."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from longtail.runtime import profiling
from longtail.runtime.chips import Chip, chip_of

_MOST_BLOCKS = 2**31 - 1  # CUDA's limit. Beyond it a block takes several tiles, as on Ascend.


@dataclass(frozen=True, eq=False)
class Accelerator:
    device: torch.device
    name: str
    model: str
    chip: Chip | None = None  # None for NVIDIA.

    @classmethod
    def open(cls, device: torch.device) -> "Accelerator":
        if importlib.util.find_spec("triton") is None:
            extra = "cuda" if device.type == "cuda" else "ascend"
            raise ImportError(f"{device} needs Triton; install longtail with its `{extra}` extra")
        model = getattr(torch, device.type).get_device_name(device)
        if device.type == "npu":
            from triton.runtime import driver

            cores = driver.active.utils.get_device_properties(device.index)["num_vectorcore"]
            return cls(device, str(device), model, chip_of(model, cores))
        if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
            raise ValueError(
                f"{device} is a {model}, but longtail needs an NVIDIA GPU of compute capability "
                "8.0 or more; move the tensors with .cpu()"
            )
        return cls(device, str(device), model)

    @property
    def is_ascend(self) -> bool:
        return self.chip is not None

    def lacks(self, what: str, advice: str = "move the tensors with .cpu()") -> ValueError:
        return ValueError(f"{what} does not run on {self.name}; {advice}")

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def arange(self, size: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.arange(size, dtype=dtype, device=self.device)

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
            options: dict[str, Any] = {"num_warps": warps, "num_stages": 1, "maxnreg": registers}
            options = self.chip.compiler_options() if self.chip else options
            # Hashes wrap round on purpose, and addresses have 64 bits.
            self._run(kernel, blocks, args, {**constants, **options, "sanitize_overflow": False})

    def _run(self, kernel: Any, blocks: int, args: Sequence[Any], named: dict[str, Any]) -> None:
        with self.current():  # Triton launches on the current device, wherever the tensors are.
            kernel[(blocks,)](*args, **named)

    def current(self) -> AbstractContextManager[Any]:
        return getattr(torch, self.device.type).device(self.device)

    def synchronize(self) -> None:
        """Wait for the current stream, which is where all our work is."""
        getattr(torch, self.device.type).current_stream(self.device).synchronize()

    def record(self, name: str, nbytes: int) -> AbstractContextManager[None]:
        """`profiling.record`. Under a profile it waits for the device to finish."""
        return self._record(name, nbytes) if profiling.active() else nullcontext()

    @contextmanager
    def _record(self, name: str, nbytes: int) -> Iterator[None]:
        self.synchronize()
        with profiling.record(name, nbytes):
            yield
            self.synchronize()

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

    def peak_bytes(self, call: Callable[[], object]) -> int:
        """The most memory that a call adds to what torch has allocated."""
        module = getattr(torch, self.device.type)
        module.reset_peak_memory_stats(self.device)
        before = module.memory_allocated(self.device)
        call()
        return int(module.max_memory_allocated(self.device) - before)

    def allows_tf32(self) -> bool:
        """Whether torch's own float32 products on this device may round their inputs."""
        if self.is_ascend:
            return bool(getattr(torch, self.device.type).matmul.allow_hf32)
        matmul = torch.backends.cuda.matmul
        # Reading the older flag is an error once the newer has been set. The newer follows both.
        precision = getattr(matmul, "fp32_precision", None)
        return bool(matmul.allow_tf32) if precision is None else precision == "tf32"
