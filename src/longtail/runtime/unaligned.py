"""Reading and writing integers anywhere in a run of bytes, inside kernels."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from longtail.runtime.memory import PointerType


def _reader(bits: int) -> Any:
    @intrinsic
    def read(typing: Any, pointer: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            word = ir.IntType(bits)
            value = builder.load(builder.bitcast(values[0], word.as_pointer()), typ=word, align=1)
            return builder.zext(value, ir.IntType(64))

        return types.uint64(pointer), build

    return read


# The bytes at a pointer, in the host's (little-endian) order, as a uint64.
read64, read32 = _reader(64), _reader(32)


@intrinsic
def bytes_at(typing: Any, address: Any) -> Any:
    """A pointer to the bytes at an int64 address, for data that lies in many buffers."""
    result = PointerType(np.dtype(np.uint8))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64), build


@intrinsic
def write64(typing: Any, pointer: Any, value: Any) -> Any:
    """Store a uint64's eight bytes at a pointer, in the host's (little-endian) order."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], builder.bitcast(values[0], values[1].type.as_pointer()), align=1)

    return types.none(pointer, types.uint64), build
