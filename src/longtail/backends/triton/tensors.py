"""Tensors on their way into and out of a device's kernels, as `arrays` is for the CPU's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.backends.triton.accelerator import Accelerator

FLOAT_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_integer(dtype: torch.dtype) -> bool:
    return type_name(dtype).startswith(("int", "uint"))


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def index_type(count: int) -> torch.dtype:
    return torch.int32 if count < 2**31 else torch.int64


def as_input(value: Tensor, name: str) -> Tensor:
    """A new, contiguous tensor outside autograd, on the same memory if that is contiguous."""
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be dense, not {value.layout}; convert it with .to_dense()")
    return value.detach().resolve_neg().contiguous()


def as_floats(on: Accelerator, value: Tensor, name: str) -> Tensor:
    values = as_input(value, name)
    if values.dtype not in FLOAT_TYPES:
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16, "
            f"not {type_name(values.dtype)}; convert it with .float()"
        )
    if on.is_ascend and values.dtype == torch.float64:
        raise TypeError(f"{name} is float64, which {on.name} lacks; convert it with .float()")
    return values


def as_reals(value: Tensor, name: str, shape: tuple[int, ...], of: str) -> Tensor:
    values = as_input(value, name)
    if values.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {type_name(values.dtype)}")
    if values.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, {of}, not {tuple(values.shape)}")
    return values


def as_int64(values: Tensor) -> Tensor:
    """Integers widened by value. uint64 keeps its bits: torch has few operators for it."""
    return values.view(torch.int64) if values.dtype == torch.uint64 else values.to(torch.int64)


def as_output(
    out: Tensor, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...], **inputs: Tensor | None
) -> Tensor:
    """The memory of a caller's `out`, once it is known to be safe to write."""
    if out.requires_grad:
        raise ValueError("out requires a gradient, which writing into it would lose; omit out")
    if out.dtype not in dtypes:
        allowed = " or ".join(map(type_name, dtypes))
        raise TypeError(f"out must be {allowed}, not {type_name(out.dtype)}")
    if out.shape != shape:
        raise ValueError(f"out must have the shape {tuple(shape)}, not {tuple(out.shape)}")
    if out.layout != torch.strided or not out.is_contiguous() or out.is_neg():
        raise ValueError("out must be contiguous, in C order; pass a fresh tensor")
    for name, values in inputs.items():
        if values is not None and _overlap(out, values):
            raise ValueError(f"out overlaps {name}; pass a separate tensor")
    torch.autograd.graph.increment_version(out)
    return out


def _overlap(first: Tensor, second: Tensor) -> bool:
    if not (first.numel() and second.numel()):
        return False
    return first.data_ptr() < _end(second) and second.data_ptr() < _end(first)


def _end(values: Tensor) -> int:
    last = sum((size - 1) * step for size, step in zip(values.shape, values.stride(), strict=True))
    return values.data_ptr() + (last + 1) * values.element_size()


def upload(on: Accelerator, values: np.ndarray) -> Tensor:
    """A copy of a host array, which may be read-only."""
    return torch.tensor(values, device=on.device)


def download(values: Tensor) -> Any:
    """A copy on the host: for a caller who asks for one, or to word an error."""
    return values.detach().to("cpu", copy=True).numpy()
