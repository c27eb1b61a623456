"""Tensors as buffers, and back."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from longtail.frontends.torch import tools
from longtail.frontends.torch.tools import check_readable
from longtail.runtime import dispatch
from longtail.runtime.arrays import BFLOAT16, empty
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.capacity import check_fits_memory, swap_space, usable_memory
from longtail.runtime.dispatch import HOST

FLOAT_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)  # Any other subclass may have behaviour of its own.
_HUGE_FROM_BYTES = 1 << 22
_FSDP_STATES = tools.FSDP_STATES.data  # type: ignore[attr-defined]  # Empty without FSDP, and quick to ask.


def device_of(value: Tensor) -> str:
    return HOST if value.is_cpu else str(value.device)


def to_array(value: Tensor, name: str) -> np.ndarray:
    """On the same memory, unless that is FSDP's: a view from NumPy would keep it from freeing."""
    if _FSDP_STATES and tools.is_fsdp_gathered(value):
        value = value.clone()
    if _is_tracing() or _len_torch_dispatch_stack() or forward_ad._current_level >= 0:
        check_readable(value, name)
    return view(value, name)


def view(value: Tensor, name: str) -> np.ndarray:
    """`to_array`, for callers that know that no tool intercepts and no FSDP is in use."""
    if value.dtype is not torch.bfloat16 and not (value.requires_grad and is_grad_enabled()):
        try:
            return value.numpy()
        except (RuntimeError, TypeError):
            pass  # Asking first would take as long as the call. The cause is found below.
    if not value.is_cpu:
        raise ValueError(
            f"{name} is on {value.device}, and this operator runs on the CPU only; "
            "move it with .cpu()"
        )
    if value.is_nested:
        raise TypeError(f"{name} must not be a nested tensor; pass its parts, or pad it")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be dense, not {value.layout}; convert it with .to_dense()")
    if tools.is_transformed() or not torch._C._has_storage(value):
        raise tools.cannot_follow("torch.func, torch.vmap or is_grads_batched", name)
    value = value.detach().resolve_neg()
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(BFLOAT16)
    return value.numpy()


def to_host(value: Tensor, name: str) -> np.ndarray:
    """From any device."""
    return to_array(value.cpu(), name)


def to_arrays(names: Sequence[str], values: Sequence[Any]) -> list[Any] | None:
    """The values with each tensor as an array, or None if one lies on another device."""
    found = list(values)
    is_plain = not (_FSDP_STATES or _is_tracing() or _len_torch_dispatch_stack())
    read = view if is_plain and forward_ad._current_level < 0 else to_array  # One look for all.
    for index, value in enumerate(values):
        if value is not None and isinstance(value, Tensor):
            if device_of(value) != HOST:
                return None
            found[index] = read(value, names[index])
    return found


def to_buffers(names: Sequence[str], values: Sequence[Any]) -> tuple[Backend, Sequence[Any]]:
    """The back end of a call's arguments, and those as it reads them quickest."""
    if found := to_arrays(names, values):
        return dispatch.host(), found
    return dispatch.backend_of(dict(zip(names, values, strict=True))), values


def to_tensor(values: Buffer) -> Tensor:
    """On the same memory."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind == "V":
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def as_tensor(value: Any) -> Any:
    """None stays None."""
    if value is None or isinstance(value, Tensor):
        return value
    values = np.asarray(value)
    return torch.from_numpy(values.astype(values.dtype.newbyteorder("=")))


def widened(values: Tensor) -> Tensor:
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def type_name(values: Tensor) -> str:
    return str(values.dtype).removeprefix("torch.")


def draw_seed() -> Tensor:
    """From torch's generator, which `manual_seed` fixes and a checkpoint rewinds."""
    return torch.randint(2**63 - 1, (), device="cpu")


def check_output(out: Tensor) -> None:
    if out.requires_grad:
        raise ValueError("out requires a gradient, which writing into it would lose; omit out")
    if out.is_neg():
        raise ValueError("out is a negated view; pass a fresh tensor")


def mark_changed(values: Tensor) -> None:
    """Autograd must notice, if it saved the tensor's old values."""
    torch.autograd.graph.increment_version(values)


def new_table(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised tensor. On the CPU it asks for huge pages, which random rows need."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != HOST or size < _HUGE_FROM_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    # A container's limit would not refuse it here, but end the process as the rows are filled.
    # Swap counts, since a long tail's rows are seldom read.
    if size > usable_memory() and size > usable_memory() + swap_space():
        check_fits_memory(size, f"a tensor of the shape {tuple(shape)}")
    return torch.from_numpy(empty((size,), np.dtype(np.uint8))).view(dtype).view(shape)


def token_for(holder: object) -> Tensor:
    """A tensor that stands for an object among a compiled program's inputs, while it lives."""
    with torch.inference_mode(False), _disable_current_modes():
        token = torch.zeros(1, dtype=torch.int64, device=HOST)
    storage_notes(token)["holder"] = weakref.ref(holder)
    return token


def holder_of(token: Tensor) -> Any:
    if (holder := storage_notes(token).get("holder", lambda: None)()) is None:
        raise ValueError(
            "this traced program has lost its SlotTable, which was freed or is in another process; "
            "use torch.export, which saves the table's ids"
        )
    return holder


def mark_validated(
    arrays: list[Buffer | None], sizes: Sequence[int], derived: dict[Any, Any]
) -> Any:
    """A Graph's arrays as tensors, with a note on their memory that they are checked and fixed.

    It changes no result: a registered operator checks arrays that have no such note.
    """
    with torch.inference_mode(False):  # Compiled training must be able to save them.
        tensors: list[Any] = [None if values is None else to_tensor(values) for values in arrays]
        tensors = [t.clone() if t is not None and t.is_inference() else t for t in tensors]
    # The note keeps the others alive, so that no other tensor can take their addresses.
    storage_notes(tensors[0])["checked"] = _identity(tensors, sizes), derived, tensors[1:]
    return tensors


def derived_if_validated(tensors: list[Any], sizes: Sequence[int]) -> dict[Any, Any] | None:
    """What was derived from these arrays, if they are a Graph's."""
    identity, derived, _ = storage_notes(tensors[0]).get("checked", (None, None, None))
    return derived if identity == _identity(tensors, sizes) else None


def storage_notes(tensor: Tensor) -> dict[Any, Any]:
    """A dict that lasts as long as the tensor's memory."""
    return vars(tensor.untyped_storage()).setdefault("_longtail", {})


def _identity(tensors: list[Tensor | None], sizes: Sequence[int]) -> list[Any]:
    places = [t if t is None else (t.data_ptr(), t.shape, t.stride(), t.dtype) for t in tensors]
    return [*sizes, *places]
