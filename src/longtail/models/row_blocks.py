"""An array read a block of rows at a time, so that a table is never in memory twice."""

import hashlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from longtail.runtime.threads import get_num_threads

_Result = TypeVar("_Result")

BYTE = np.dtype(np.uint8)
_BLOCK_BYTES = 1 << 22  # Stored digests depend on it.


class RowBlocks(NamedTuple):
    """`read(start, stop)` gives those rows as a matrix of bytes. A scalar is one row."""

    dtype: np.dtype
    shape: tuple[int, ...]
    read: Callable[[int, int], np.ndarray]

    @classmethod
    def of(cls, values: np.ndarray) -> "RowBlocks":
        matrix = as_bytes(values)
        return cls(values.dtype, values.shape, lambda start, stop: matrix[start:stop])

    @property
    def length(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.length * self.row_bytes

    def spans(self) -> list[tuple[int, int]]:
        if not self.nbytes:
            return []
        step = max(1, _BLOCK_BYTES // self.row_bytes)
        return [(start, min(start + step, self.length)) for start in range(0, self.length, step)]

    def map_blocks(self, function: Callable[[int, int], _Result]) -> list[_Result]:
        """`function(start, stop)` for each block. Hashing and reading let other threads run."""
        spans = self.spans()
        if len(spans) < 2 or not threading.main_thread().is_alive():  # No pool starts at exit.
            return [function(*span) for span in spans]
        with ThreadPoolExecutor(get_num_threads()) as pool:
            return list(pool.map(function, *zip(*spans, strict=True)))

    def digest(self) -> str:
        return digest(
            b"".join(self.map_blocks(lambda *span: hashlib.sha256(self.read(*span).data).digest()))
        )


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def as_bytes(values: np.ndarray) -> np.ndarray:
    """A contiguous array's own memory, as [rows, bytes]."""
    shape = len(values) if values.ndim else 1, math.prod(values.shape[1:]) * values.itemsize
    return values.reshape(-1).view(BYTE).reshape(shape)
