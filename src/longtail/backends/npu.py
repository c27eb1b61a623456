"""An NPU has two sets of kernels. This is its one back end, which hands each call to either.

Graphs and plans keep their back end, so they go on working when `use_backend` changes the choice.
"""

import functools
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail._extras import how_to_install
from longtail.backends.ascendc import cann
from longtail.backends.ascendc.backend import AscendC
from longtail.backends.ascendc.hashing import RECIPES
from longtail.backends.tensors.backend import TensorBackend
from longtail.backends.tensors.hashing import require_recipe
from longtail.runtime.backend import (
    Aggregation,
    Dense,
    Elementwise,
    Hashing,
    Pool,
    Rates,
    Segments,
    unsupported,
)
from longtail.runtime.chips import chip_of
from longtail.runtime.choice import ASCENDC, chosen

_GET_TRITON = how_to_install("ascend-triton")
_PLAIN_FORMATS = (0, 1, 2, 30)  # torch_npu's NCHW, NHWC, ND and NCDHW, which lie as strides say.


def has_triton() -> bool:
    """Huawei's. NVIDIA's has the same name, and comes with torch's CUDA builds."""
    return all(map(importlib.util.find_spec, ["triton", "triton.backends.ascend"]))


class Npu(TensorBackend):
    @functools.cached_property
    def ascendc(self) -> AscendC:
        with self.current():
            cores = cann.installed().device_info(self.index, cann.VECTOR_CORES)
        return AscendC(self.device, self.name, self.model, chip_of(self.model, cores))

    @functools.cached_property
    def triton(self) -> Any:
        if not has_triton():
            return None
        from triton.runtime import driver

        from longtail.backends.triton.backend import Triton

        cores = driver.active.utils.get_device_properties(self.index)["num_vectorcore"]
        return Triton(self.device, self.name, self.model, chip_of(self.model, cores))

    def read(self, value: Tensor, name: str) -> Tensor:
        values = super().read(value, name)
        if self.format_of(values) not in _PLAIN_FORMATS:
            raise ValueError(
                f"{name} is in one of torch_npu's private formats, such as FRACTAL_NZ; "
                f"convert it with torch_npu.npu_format_cast({name}, 2)"
            )
        return values

    def format_of(self, values: Tensor) -> int:
        return int(torch.ops.npu.get_npu_format(values))

    def why_not(self, backend: str) -> str:
        """What keeps a set of kernels from running here; empty if nothing does."""
        try:
            if backend == ASCENDC:
                cann.installed()
            elif self.triton is None:
                return f"Huawei's Triton is not installed; {_GET_TRITON}"
        except Exception as error:  # Triton's driver may fail in any way, as it does on a 950.
            return f"{type(error).__name__}: {error}"
        return ""

    def _kernels(self, absent: str | None = None) -> Any:
        """`absent` names the call's work, if Ascend C has no kernel for it."""
        if absent is None and chosen().name == ASCENDC:
            return self.ascendc
        if self.triton is not None:
            return self.triton
        if absent is None:
            raise ImportError(
                f"{self.name} runs Triton kernels by default, but Huawei's Triton is not "
                f'installed; call lt.use_backend("ascendc"), or {_GET_TRITON}'
            )
        raise ImportError(
            f"{absent} has no Ascend C kernel, and Huawei's Triton is not installed; {_GET_TRITON}"
        )

    def _hashing_with(self, recipe: str) -> Any:
        require_recipe(self, recipe)
        return self._kernels(None if recipe in RECIPES else f"the recipe {recipe!r}")

    def _numbering(self, segments: Segments) -> Any:
        is_long = segments.num_edges >= 2**31
        return self._kernels("the gradient of a max or min over 2^31 edges" if is_long else None)

    def hash_column(self, recipe: str, *arguments: Any) -> None:
        self._hashing_with(recipe).hash_column(recipe, *arguments)

    def plan_pool(
        self, table: Tensor, hashing: Hashing | None, id_type: np.dtype, mode: str
    ) -> Pool:
        plans: dict[object, Pool] = {}

        def pool(table: Tensor, *arguments: Any) -> bool:
            kernels = self._kernels() if hashing is None else self._hashing_with(hashing.recipe)
            if kernels not in plans:
                plan = kernels.plan_pool(table, hashing, id_type, mode)
                self.synchronize()  # It is kept, and the next call may be on another stream.
                plans[kernels] = plan
            return plans[kernels](table, *arguments)

        return pool

    def reduce(self, a: Aggregation, out: Tensor) -> None:
        self._kernels().reduce(a, out)

    def layer(self, a: Aggregation, dense: Dense, out: Tensor) -> None:
        self._kernels().layer(a, dense, out)

    def winners(self, a: Aggregation) -> Tensor:
        return self._numbering(a.segments).winners(a)

    def scatter_winners(self, transposed: Segments, *arguments: Any) -> Tensor:
        return self._numbering(transposed).scatter_winners(transposed, *arguments)

    def edge_dot(self, *arguments: Any) -> Tensor:
        return self._kernels("the gradient of edges' or samples' weights").edge_dot(*arguments)

    def attend(self, *arguments: Any) -> None:
        self._kernels("attention").attend(*arguments)

    def edge_dot_heads(self, *arguments: Any) -> Tensor:
        return self._kernels("attention").edge_dot_heads(*arguments)

    def softmax_backward(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        return self._kernels("attention").softmax_backward(*arguments)

    def reduce_heads(self, *arguments: Any) -> Tensor:
        return self._kernels("attention").reduce_heads(*arguments)

    def update_rows(
        self, rule: str, rates: Rates, weight: Tensor, rows: Tensor | None, gradient: Any,
        state: Sequence[Tensor],
    ) -> None:  # fmt: skip
        self._kernels("lt.optim").update_rows(rule, rates, weight, rows, gradient, state)

    def compile(self, routine: Any, stored: np.dtype | None) -> Elementwise:
        raise unsupported(self, routine.source.name)
