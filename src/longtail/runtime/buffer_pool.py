"""Memory that a training step takes again, once nothing holds what the last step put there.

`malloc` gives such blocks back to the system, which then takes longer to clear their pages than a
kernel does to fill them.
"""

import math
import weakref
from typing import Any

import numpy as np

from longtail.runtime import arrays
from longtail.runtime.concurrency import new_lock

_LEAST_BYTES = 1 << 17
_MOST_BYTES = 1 << 29  # Of all blocks together, in use or not.


class Lease:
    """Every view of the memory, as an array or a tensor, keeps this alive."""

    def __init__(self, memory: np.ndarray) -> None:
        self._memory = memory
        self.__array_interface__: dict[str, Any] = memory.__array_interface__


class _Block:
    def __init__(self, size: int) -> None:
        self.size, self._memory = size, arrays.empty((size,), arrays.UINT8)

    def lend(self) -> np.ndarray:
        self.lease = weakref.ref(lease := Lease(self._memory))
        return np.asarray(lease)


_lock = new_lock()
_blocks: list[_Block] = []


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As `arrays.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_BYTES or (memory := _borrow(size)) is None:
        return arrays.empty(shape, dtype)
    return np.ndarray(shape, dtype, memory)


def _borrow(size: int) -> np.ndarray | None:
    with _lock:
        for block in _blocks:
            if size <= block.size < 2 * size and block.lease() is None:
                return block.lend()
        size += size // 8  # The next batch may touch more rows.
        if size + sum(block.size for block in _blocks) > _MOST_BYTES >= size:
            _blocks[:] = [block for block in _blocks if block.lease() is not None]
        if size + sum(block.size for block in _blocks) > _MOST_BYTES:
            return None
        memory = (block := _Block(size)).lend()
        _blocks.append(block)
        return memory
