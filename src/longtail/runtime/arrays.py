"""NumPy arrays on their way into and out of kernels."""

import math
import operator
from typing import Any

import numpy as np

from longtail.runtime import arguments
from longtail.runtime.dispatch import front_end

# NumPy has no bfloat16, so a tensor's bits travel under this type. `.view(np.uint16)` opens it.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)], align=True)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64, UINT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)
UINT8 = np.dtype(np.uint8)
HALF_TYPES = (FLOAT16, BFLOAT16)
FLOAT_TYPES = (FLOAT32, FLOAT64, *HALF_TYPES)

_ALIGNMENT = 64
_ALIGN_FROM_BYTES = 1 << 14


def type_name(dtype: np.dtype) -> str:
    return "bfloat16" if dtype == BFLOAT16 else str(dtype)


def accumulator(dtype: np.dtype) -> np.dtype:
    """The type that arithmetic on floats of `dtype` is done in."""
    return FLOAT32 if dtype.itemsize == 2 and dtype in HALF_TYPES else dtype


def index_type(count: int) -> np.dtype:
    """The narrowest type that numbers `count` things."""
    return INT32 if count <= 1 << 31 else INT64


def is_tensor(value: Any) -> bool:
    return front_end("tensors", value) is not None


def kind_of(value: Any) -> str:
    """Its type, for an error. A tensor's has its library, since each library has a `Tensor`."""
    name, tensors = type(value).__name__, front_end("tensors", value)
    return f"a {name} of {tensors.__name__.split('.')[-2]}" if tensors else name


def view(value: Any, name: str) -> np.ndarray:
    """`value` as a NumPy array, on the same memory if it has any."""
    if tensors := front_end("tensors", value):
        return tensors.to_array(value, name)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; fill them with .filled(value)")
    return np.asarray(value)


def as_input(value: Any, name: str) -> np.ndarray:
    """`value` as a contiguous, aligned array in native byte order; copied only if it is not."""
    values = value if type(value) is np.ndarray else view(value, name)
    flags = values.flags
    if flags.c_contiguous and flags.aligned and values.dtype.isnative:
        return values
    return values.astype(values.dtype.newbyteorder("="), order="C")


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array; a large one starts on a cache line.

    It comes from NumPy even for tensors: NumPy asks for huge pages, which makes the first write
    three times as fast.
    """
    if (size := math.prod(shape) * dtype.itemsize) < _ALIGN_FROM_BYTES:
        return np.empty(shape, dtype)
    space = np.empty(size + _ALIGNMENT, UINT8)
    # The first byte of a packed array is the lowest of its address.
    return np.ndarray(shape, dtype, space, -arguments.pack((space,))[1][0] % _ALIGNMENT)


def like(values: Any, *passed: Any) -> Any:
    """A result as a tensor, if any of the caller's arguments was one."""
    tensors = front_end("tensors", *passed)
    return tensors.to_tensor(values) if tensors else values


def convert(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`astype` that knows bfloat16, and does not copy when the bits are already right."""
    if values.dtype == dtype:
        return values
    if values.dtype == BFLOAT16:
        values = np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    if dtype != BFLOAT16:
        is_same_bits = values.dtype == UINT64 and dtype == INT64
        return values.view(dtype) if is_same_bits else values.astype(dtype, copy=False)
    bits = values.astype(np.float32).view(np.uint32)
    bits += 0x7FFF + (bits >> 16 & 1)  # To the nearest, and at a tie to the even.
    return np.where(np.isnan(values), 0x7FC0, bits >> 16).astype(np.uint16).view(BFLOAT16)


def writable_alias(values: np.ndarray) -> np.ndarray:
    """The same memory without the read-only mark, for libraries that have no such mark."""
    return values.view() if values.flags.writeable else np.asarray(_Unmarked(values))


class _Unmarked:
    def __init__(self, values: np.ndarray) -> None:
        self._values, data = values, (values.ctypes.data, False)
        self.__array_interface__ = dict(values.__array_interface__, data=data)


def whole_number(value: Any, name: str, least: int = 0, most: int = 2**64) -> int:
    # An int comes first: torch's compiler cannot follow `hasattr` on one that varies.
    is_whole = isinstance(value, int) or hasattr(value, "__index__")
    if not is_whole or isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be an integer, not {value!r:.60}")
    number = operator.index(value)
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise ValueError(f"{name} must be {bound}, not {number}")
    return number
