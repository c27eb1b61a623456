"""Writing an integer anywhere in a run of bytes, inside kernels."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def write64(typing: Any, pointer: Any, value: Any) -> Any:
    """Store a uint64's eight bytes at a pointer, in the host's (little-endian) order."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], builder.bitcast(values[0], values[1].type.as_pointer()), align=1)

    return types.none(pointer, types.uint64), build
