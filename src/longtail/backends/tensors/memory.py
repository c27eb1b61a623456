"""A device's memory, as torch holds it: its buffers are tensors."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.runtime import arrays, profiling

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64"
_TORCH_TYPES = {np.dtype(name): getattr(torch, name) for name in [*_NAMES.split(), "complex128"]}
_TORCH_TYPES[arrays.BFLOAT16] = torch.bfloat16
_NUMPY_TYPES = {in_torch: in_numpy for in_numpy, in_torch in _TORCH_TYPES.items()}


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def index_type(count: int) -> torch.dtype:
    return torch.int32 if count < 2**31 else torch.int64


@dataclass(frozen=True, eq=False)
class TensorMemory:
    device: torch.device
    name: str

    def read(self, value: Tensor, name: str) -> Tensor:
        if value.layout != torch.strided:
            raise TypeError(
                f"{name} must be dense, not {value.layout}; convert it with .to_dense()"
            )
        if value.dtype not in _NUMPY_TYPES:
            raise TypeError(
                f"{name} is {value.dtype}, which longtail cannot read; convert it first"
            )
        return value.detach().resolve_neg().contiguous()

    def target(self, out: Tensor) -> Tensor:
        if out.layout != torch.strided or not out.is_contiguous():
            raise ValueError("out must be contiguous, in C order; pass a fresh tensor")
        return self.read(out, "out")

    def overlaps(self, target: Tensor, value: Tensor) -> bool:
        if not (target.numel() and value.numel()):
            return False
        return target.data_ptr() < _end(value) and value.data_ptr() < _end(target)

    def dtype(self, values: Tensor) -> np.dtype:
        return _NUMPY_TYPES[values.dtype]

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
        return self.allocate(shape, _TORCH_TYPES[dtype])

    def arange(self, size: int, dtype: np.dtype = arrays.INT64) -> Tensor:
        return torch.arange(size, dtype=_TORCH_TYPES[dtype], device=self.device)

    def upload(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)

    def download(self, values: Tensor) -> np.ndarray:
        if values.dtype == torch.bfloat16:
            return self.download(values.view(torch.int16)).view(arrays.BFLOAT16)
        return values.detach().to("cpu", copy=True).numpy()

    def convert(self, values: Tensor, dtype: np.dtype) -> Tensor:
        if values.dtype == torch.uint64 and dtype == arrays.INT64:
            return values.view(torch.int64)
        return values.to(_TORCH_TYPES[dtype])

    def synchronize(self) -> None:
        """Wait for the current stream, which is where all our work is."""
        getattr(torch, self.device.type).current_stream(self.device).synchronize()

    def record(self, name: str, nbytes: int) -> AbstractContextManager[None]:
        """Under a profile it waits for the device to finish."""
        return self._record(name, nbytes) if profiling.active() else nullcontext()

    @contextmanager
    def _record(self, name: str, nbytes: int) -> Iterator[None]:
        self.synchronize()
        with profiling.record(name, nbytes):
            profiling.ran_in(profiling.TORCH)
            yield
            self.synchronize()


def _end(values: Any) -> int:
    last = sum((size - 1) * step for size, step in zip(values.shape, values.stride(), strict=True))
    return int(values.data_ptr() + (last + 1) * values.element_size())
