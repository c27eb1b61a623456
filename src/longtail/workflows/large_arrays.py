"""Arrays that may not fit in memory."""

import os
import tempfile
from collections.abc import Iterator

import numpy as np

from longtail.runtime.arrays import FLOAT32, empty
from longtail.runtime.capacity import usable_memory

_VALUES_IN_A_CHUNK = 1 << 22
# A layer holds three such arrays at once, and the mapped inputs need room too.
_LARGEST_IN_MEMORY = usable_memory() // 8


def chunks(rows: int, width: int) -> Iterator[slice]:
    step = max(1, _VALUES_IN_A_CHUNK // max(width, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def is_too_large(rows: int, width: int) -> bool:
    return rows * width * FLOAT32.itemsize > _LARGEST_IN_MEMORY


def allocate(rows: int, width: int, folder: str) -> np.ndarray:
    """Uninitialised float32: in memory, or if too large in a nameless file in `folder`."""
    if not is_too_large(rows, width):
        return empty((rows, width), FLOAT32)
    return _in_a_file(rows, width, folder)


def spilled(values: np.ndarray, folder: str) -> np.ndarray:
    """A matrix in a nameless file in `folder`, unless it is in a file already."""
    if isinstance(values, np.memmap):
        return values
    out = _in_a_file(len(values), values.shape[1], folder)
    out[:] = values
    return out


def _in_a_file(rows: int, width: int, folder: str) -> np.ndarray:
    size = rows * width * FLOAT32.itemsize
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # A full disk is then an error now, not a crash.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, FLOAT32, "w+", shape=(rows, width))
    except OSError as error:
        cause = f"{error.strerror}, for a working file of {size / 2**30:,.1f} GiB beside the output"
        raise OSError(error.errno, cause, os.path.abspath(folder)) from error


def spill_folder(output: str) -> str:
    """Beside the output, since the system's temporary folder is often memory itself."""
    return os.path.dirname(output) or "."
