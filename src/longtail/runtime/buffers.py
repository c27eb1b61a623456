"""The checks that turn a caller's arrays into a back end's buffers, on any device."""

from typing import Any

import numpy as np

from longtail.runtime.arrays import FLOAT_TYPES, INT32, INT64, is_tensor, type_name
from longtail.runtime.backend import Buffer, Memory
from longtail.runtime.dispatch import front_end


def as_floats(on: Memory, value: Any, name: str) -> Buffer:
    values = on.read(value, name)
    if (dtype := on.dtype(values)) in on.float_types:
        return values
    if dtype in FLOAT_TYPES:
        raise TypeError(f"{name} is {dtype}, which {on.name} lacks; convert it with .float()")
    sparse = hasattr(value, "toarray")
    raise TypeError(
        f"{name} must be float32, float64, float16 or bfloat16, "
        f"not {type(value).__name__ if sparse else dtype}; "
        f"convert it with {'.toarray()' if sparse else '.astype(np.float32) or .float()'}"
    )


def as_reals(on: Memory, value: Any, name: str, shape: tuple[int, ...], meaning: str) -> Buffer:
    values = on.read(value, name)
    if (dtype := on.dtype(values)) not in FLOAT_TYPES and dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {dtype}")
    if values.shape != shape:
        raise ValueError(f"{name} must have the shape {meaning}, not {tuple(values.shape)}")
    return values


def widened(on: Memory, integers: Buffer) -> Buffer:
    """int32 as it is, and all other integers as int64."""
    return integers if on.dtype(integers) == INT32 else on.convert(integers, INT64)


def filled(on: Memory, shape: tuple[int, ...], dtype: np.dtype, value: Any) -> Buffer:
    """A new buffer that holds a number, or a copy of another buffer."""
    values = on.empty(shape, dtype)
    values[...] = value
    return values


def as_output(
    on: Memory, out: Any, shape: tuple[int, ...], dtypes: tuple[np.dtype, ...],
    inputs: dict[str, Any],
) -> Buffer:  # fmt: skip
    """The memory of a caller's `out`, once it is known to be safe to write.

    `inputs` are as the caller gave them: a strided one is read through a copy, but would be lost.
    """
    tensors = front_end("tensors", out)
    if not (tensors or isinstance(out, np.ndarray)):
        raise TypeError(f"out must be a NumPy array or a tensor, not {type(out).__name__}")
    if tensors:
        tensors.check_output(out)
    target = on.target(out)
    if (dtype := on.dtype(target)) not in dtypes:
        allowed = " or ".join(map(type_name, dtypes))
        raise TypeError(f"out must be {allowed}, not {type_name(dtype)}")
    if target.shape != shape:
        raise ValueError(f"out must have the shape {tuple(shape)}, not {tuple(target.shape)}")
    for name, value in inputs.items():
        if (isinstance(value, np.ndarray) or is_tensor(value)) and on.overlaps(target, value):
            raise ValueError(f"out overlaps {name}; pass a separate array")
    if tensors:
        tensors.mark_changed(out)
    return target
