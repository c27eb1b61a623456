"""How a matrix's rows lie in vector registers and in cache lines."""

import functools
from typing import NamedTuple

import numpy as np

from longtail.runtime import host
from longtail.runtime.arguments import address
from longtail.runtime.arrays import accumulator
from longtail.runtime.kernel import helper


class Registers(NamedTuple):
    """A compile-time constant: one kernel serves all the widths that need these registers."""

    lanes: int
    count: int  # type: ignore[assignment]


@functools.lru_cache(maxsize=1024)
def split_row(width: int, dtype: np.dtype, most: int) -> tuple[Registers, int]:
    """Cut a row into equal panels of at most `most` registers. Gives those and a panel's width."""
    lanes = min(native_lanes(dtype), 1 << width.bit_length() - 1)
    panels = -(-width // (lanes * most))
    count = -(-width // (lanes * panels))
    return Registers(lanes, count), min(width, lanes * count)


def native_lanes(dtype: np.dtype) -> int:
    return host.VECTOR_BYTES // accumulator(dtype).itemsize


def dividing_lanes(width: int, dtype: np.dtype) -> int:
    """The most lanes of which a row is a whole number of vectors."""
    return min(native_lanes(dtype), width & -width)


def fills_lines(matrix: np.ndarray, panel: int) -> bool:
    """Whether each row's panels of `panel` columns start and end on cache lines."""
    return (address(matrix) | matrix.strides[0] | panel * matrix.itemsize) % host.LINE_BYTES == 0


def first_row_and_stride(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """How a kernel takes a matrix whose rows are contiguous, but may lie apart."""
    return matrix[:1].reshape(-1), matrix.strides[0] // matrix.itemsize


def is_streamed(out: np.ndarray, column: int, width: int, panel: int) -> bool:
    """Whether those columns go past the cache: `out` would crowd it, and they fill whole lines."""
    is_large = out.nbytes > host.L3_BYTES // 2
    return is_large and width % panel == 0 and fills_lines(out[:, column:], panel)


@helper
def panel_start(nominal: int, panel: int, width: int) -> int:
    """The last panel overlaps the one before it instead of being narrower."""
    return min(nominal, width - panel)
