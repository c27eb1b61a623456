"""An NVIDIA GPU or an Ascend NPU, and the kernels that shared primitives are built around."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.backends.tensors.memory import TensorMemory, accumulator
from longtail.runtime.arrays import FLOAT32, FLOAT_TYPES, HALF_TYPES
from longtail.runtime.backend import Aggregation, Dense, Hashing, SortedSlots
from longtail.runtime.chips import Chip

EDGE_NS = 300  # What an Ascend core takes to fetch one row: a guess, which only picks core counts.
# Either may make cuBLAS use TF32 whatever the program has set.
_TF32_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")


@dataclass(frozen=True, eq=False)
class Device(TensorMemory):
    model: str
    chip: Chip | None = None  # None for NVIDIA.

    @property
    def index(self) -> int:
        return int(self.name.partition(":")[2])

    @property
    def is_ascend(self) -> bool:
        return self.chip is not None

    @property
    def float_types(self) -> tuple[np.dtype, ...]:
        return (FLOAT32, *HALF_TYPES) if self.is_ascend else FLOAT_TYPES

    def current(self) -> AbstractContextManager[Any]:
        return getattr(torch, self.device.type).device(self.device)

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

    def may_round_products(self) -> bool:
        """`allows_tf32`, or the environment forces it."""
        is_forced = any(os.environ.get(name, "0") not in ("", "0") for name in _TF32_OVERRIDES)
        return (is_forced and not self.is_ascend) or self.allows_tf32()

    def unrounded(self, a: Aggregation) -> Tensor:
        out = self.allocate((a.segments.num_rows, a.x.shape[1]), accumulator(a.x.dtype))
        self.reduce(a, out)
        return out

    def sort_slots(self, ids: Tensor, hashing: Hashing | None, num_rows: int) -> SortedSlots | None:
        return None

    def range_and_order(self, values: Tensor, /) -> tuple[int, int, int]:
        raise NotImplementedError

    def reduce(self, a: Aggregation, out: Tensor, /) -> None:
        raise NotImplementedError

    def fuses(self, a: Aggregation, dense: Dense, /) -> bool:
        """Whether `fuse` takes this layer. Otherwise the product is torch's."""
        raise NotImplementedError

    def fuse(self, a: Aggregation, dense: Dense, out: Tensor, /) -> None:
        """A layer without `normalize`, into an `out` that is not empty."""
        raise NotImplementedError

    def hash_column(
        self, recipe: str, key: int, num_slots: int, ids: Tensor, state: Tensor | None,
        slots: Tensor, fingerprints: Tensor | None = None, signs: Tensor | None = None, /,
    ) -> None:  # fmt: skip
        """For ids of 4 or 8 bytes. With `state`, they are one more column of a cross."""
        raise NotImplementedError
