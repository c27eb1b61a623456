"""Memory that a training step takes again, once nothing holds what the last step put there.

The system clears each fresh page, which takes longer than a kernel does to fill it.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from longtail.runtime import arrays

_LEAST_BYTES = 1 << 18
_BYTE = np.dtype(np.uint8)


class _Lease:
    """Every view of the memory, as an array or a tensor, keeps this alive."""

    def __init__(self, block: np.ndarray, size: int) -> None:
        self.block = block
        self.__array_interface__: dict[str, Any] = block[:size].__array_interface__


class Spare:
    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=1)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """As `arrays.empty`."""
        if (size := math.prod(shape) * dtype.itemsize) < _LEAST_BYTES:
            return arrays.empty(shape, dtype)
        try:
            block = self._free.pop()
        except IndexError:
            block = None
        if block is None or not size <= block.size < 2 * size:
            block = arrays.empty((size + size // 8,), _BYTE)  # The next batch may touch more rows.
        lease = _Lease(block, size)
        weakref.finalize(lease, self._free.append, block).atexit = False
        return np.asarray(lease).view(dtype).reshape(shape)
