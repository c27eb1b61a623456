"""Tensors as buffers, and back."""

from typing import Any, NoReturn

import mindspore
import numpy as np
from mindspore import Tensor

from longtail.frontends.mindspore import program, tools
from longtail.runtime.arrays import BFLOAT16, FLOAT_TYPES
from longtail.runtime.dispatch import HOST

_CPU = "CPU"
_WITH_GRADIENTS = (
    "aggregate, sage, attention, top_k, embedding_bag, special and simt functions, and "
    "longtail.mindspore"
)


def device_of(value: Any) -> str:
    """No back end holds MindSpore's device memory, so all go to the host, where `view` refuses."""
    return HOST


def check_target() -> None:
    """Under another target, even a tensor that is still on the CPU is meant for that device."""
    if (target := mindspore.get_current_device()[0]) != _CPU:
        _refuse_device(f"MindSpore's device target is {target}")


def _refuse_device(cause: str) -> NoReturn:
    raise ValueError(
        f"{cause}, and longtail runs MindSpore's tensors on the CPU only: MindSpore documents no "
        "way to launch our kernels on its streams. Call mindspore.set_device('CPU') first, or "
        "pass NumPy arrays; on an NPU, use torch_npu's tensors"
    )


def _dense(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be dense, not a {type(value).__name__}; call .to_dense()")
    return value


def view(value: Any, name: str) -> np.ndarray:
    """For the operators that record their gradient. A contiguous tensor is not copied."""
    if (device := _dense(value, name).device) != _CPU:
        _refuse_device(f"{name} is on {device}")
    check_target()
    if tools.is_tracing():
        raise ValueError(
            f"mindspore.jit with capture_mode='trace' would keep what longtail makes of {name} as "
            "a constant; use the default capture_mode"
        )
    return _as_buffer(value.asnumpy())


def to_host(value: Any, name: str) -> np.ndarray:
    """From any device: for saving, where the copy is what was asked for."""
    return _as_buffer(_dense(value, name).asnumpy())


def to_array(value: Any, name: str) -> np.ndarray:
    """For all other functions, which must not cut a gradient or a compiled graph in silence."""
    if program.is_placeholder(value):
        raise ValueError(
            f"mindspore.jit and graph mode cannot follow {name} in this form; pass one tensor"
        )
    values = view(value, name)
    if values.dtype not in FLOAT_TYPES:
        return values
    if tools.is_differentiated(value):
        raise ValueError(
            f"MindSpore is differentiating {name}, and only {_WITH_GRADIENTS} have gradients, of "
            f"MindSpore's tensors alone; pass mindspore.ops.stop_gradient({name})"
        )
    check_not_interpreted()
    return values


def check_not_interpreted() -> None:
    if tools.is_interpreted():
        raise ValueError(
            "mindspore.jit or graph mode has handed this call to Python's interpreter, which would "
            "lose its gradient; call longtail directly from the compiled function, or outside it"
        )


def _as_buffer(values: np.ndarray) -> np.ndarray:
    """MindSpore has a NumPy type of its own for bfloat16."""
    return values.view(BFLOAT16) if values.dtype.name == "bfloat16" else values


def as_result(values: np.ndarray) -> np.ndarray:
    """The inverse of `_as_buffer`, and contiguous."""
    values = np.asarray(values, order="C")
    is_bfloat16 = values.dtype == BFLOAT16
    return values.view("bfloat16") if is_bfloat16 else values


def to_tensor(values: np.ndarray) -> Tensor:
    """On the same memory."""
    return mindspore.from_numpy(as_result(values))


def check_output(out: Any) -> NoReturn:
    raise TypeError(
        "out cannot be used with MindSpore's tensors, whose autograd would not see the write; "
        "omit it"
    )
