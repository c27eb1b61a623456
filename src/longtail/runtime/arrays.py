"""Arrays and tensors on their way into and out of kernels."""

import math
import sys
from typing import Any

import numpy as np

# NumPy has no bfloat16, so a tensor's bits travel under this type. `.view(np.uint16)` opens it.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)], align=True)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
HALF_TYPES = (FLOAT16, BFLOAT16)
FLOAT_TYPES = (FLOAT32, FLOAT64, *HALF_TYPES)

_ALIGNMENT = 64
_ALIGN_FROM_BYTES = 1 << 14


def type_name(dtype: np.dtype) -> str:
    return "bfloat16" if dtype == BFLOAT16 else str(dtype)


def accumulator(dtype: np.dtype) -> np.dtype:
    """The type that arithmetic on `dtype` is done in."""
    return FLOAT32 if dtype in HALF_TYPES else dtype


def is_tensor(value: Any) -> bool:
    # Nobody can hold a tensor unless torch is loaded, so we never load it to ask.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def view(value: Any, name: str) -> np.ndarray:
    """`value` as a NumPy array, on the same memory if it has any."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; fill them with .filled(value)")
    if not is_tensor(value):
        return np.asarray(value)
    torch = sys.modules["torch"]
    if value.device.type != "cpu":
        raise ValueError(
            f"{name} is on {value.device}, and this operator runs on the CPU only; "
            "move it with .cpu()"
        )
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be dense, not {value.layout}; convert it with .to_dense()")
    value = value.detach().resolve_neg()
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(BFLOAT16)
    return value.numpy()


def as_input(value: Any, name: str) -> np.ndarray:
    """`value` as a contiguous, aligned array in native byte order; copied only if it is not."""
    values = value if type(value) is np.ndarray else view(value, name)
    flags = values.flags
    if flags.c_contiguous and flags.aligned and values.dtype.isnative:
        return values
    return values.astype(values.dtype.newbyteorder("="), order="C")


def as_floats(value: Any, name: str) -> np.ndarray:
    values = as_input(value, name)
    if values.dtype not in FLOAT_TYPES:
        sparse = hasattr(value, "toarray")
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16, "
            f"not {type(value).__name__ if sparse else values.dtype}; "
            f"convert it with {'.toarray()' if sparse else '.astype(np.float32) or .float()'}"
        )
    return values


def as_output(
    out: Any, shape: tuple[int, ...], dtypes: tuple[np.dtype, ...], **inputs: Any
) -> np.ndarray:
    """The memory of a caller's `out`, once it is known to be safe to write.

    `inputs` are as the caller gave them: a strided one is read through a copy, but would be lost.
    """
    if not (isinstance(out, np.ndarray) or is_tensor(out)):
        raise TypeError(f"out must be a NumPy array or a tensor, not {type(out).__name__}")
    if is_tensor(out) and out.requires_grad:
        raise ValueError("out requires a gradient, which writing into it would lose; omit out")
    target = view(out, "out")
    if target.dtype not in dtypes:
        allowed = " or ".join(map(type_name, dtypes))
        raise TypeError(f"out must be {allowed}, not {type_name(target.dtype)}")
    if target.shape != shape:
        raise ValueError(f"out must have the shape {shape}, not {target.shape}")
    if not target.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    if not (target.flags.c_contiguous and target.flags.aligned):
        raise ValueError("out must be contiguous, in C order and aligned; pass a fresh array")
    for name, values in inputs.items():
        has_memory = isinstance(values, np.ndarray) or is_tensor(values)
        if has_memory and np.may_share_memory(target, view(values, name)):
            raise ValueError(f"out overlaps {name}; pass a separate array")
    if is_tensor(out):
        # Autograd must notice, if it saved this tensor's old values.
        sys.modules["torch"].autograd.graph.increment_version(out)
    return target


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array; a large one starts on a cache line.

    It comes from NumPy even for tensors: NumPy asks for huge pages, which makes the first write
    three times as fast.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGN_FROM_BYTES:
        return np.empty(shape, dtype)
    space = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % _ALIGNMENT)


def to_tensor(values: np.ndarray) -> Any:
    """A tensor on the array's memory."""
    torch = sys.modules["torch"]
    if values.dtype == BFLOAT16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


def like(values: np.ndarray, given: Any) -> Any:
    """`values` as a tensor if the caller gave one."""
    return to_tensor(values) if is_tensor(given) else values


def convert(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`astype` that knows bfloat16, and does not copy when the type is already right."""
    if values.dtype == dtype:
        return values
    if values.dtype == BFLOAT16:
        values = np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    if dtype != BFLOAT16:
        return values.astype(dtype, copy=False)
    return view(to_tensor(values.astype(np.float32)).bfloat16(), "values")
