"""The memory of the last large result that was freed, for the next one of its size.

`malloc` maps such a block afresh each time, and the system takes about as long to clear its pages
as a kernel does to fill them. One block is kept, and the system may take its pages at any time.
"""

import ctypes
import math
import mmap
import weakref

import numpy as np

from longtail.runtime import arrays, buffer_pool

_LEAST_BYTES = 1 << 25 if hasattr(mmap, "MADV_FREE") else math.inf  # glibc reuses smaller blocks.
_HUGE_PAGE_BYTES = 1 << 21

_idle: dict[int, np.ndarray] = {}  # By size.


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As `arrays.empty`."""
    if (size := math.prod(shape) * dtype.itemsize) < _LEAST_BYTES:
        return arrays.empty(shape, dtype)
    if (memory := _idle.pop(size, None)) is None or not _take_back(memory):
        _idle.clear()
        del memory
        memory = arrays.empty((size,), arrays.UINT8)
    weakref.finalize(lease := buffer_pool.Lease(memory), _keep, memory).atexit = False
    return np.ndarray(shape, dtype, np.asarray(lease))


def scratch(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """For an array that dies within the call. `buffer_pool` would never give a large one back."""
    is_large = math.prod(shape) * dtype.itemsize >= _LEAST_BYTES
    return (empty if is_large else buffer_pool.empty)(shape, dtype)


def _take_back(memory: np.ndarray) -> bool:
    """False if the system has taken pages, which read as 0: they would come back as small ones."""
    marks = memory[::_HUGE_PAGE_BYTES]
    is_whole = bool(marks.all())
    if is_whole:
        marks.fill(1)  # It takes no page that was written since.
    return is_whole


def _keep(memory: np.ndarray) -> None:
    memory[::_HUGE_PAGE_BYTES] = 1
    start, skipped = memory.ctypes.data, -memory.ctypes.data % mmap.PAGESIZE
    size = (memory.size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    pages = ctypes.c_void_p(start + skipped), ctypes.c_size_t(size)
    if ctypes.CDLL(None).madvise(*pages, mmap.MADV_FREE) == 0:
        _idle.clear()
        _idle[memory.size] = memory
