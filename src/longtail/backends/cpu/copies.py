"""Copies of features whose rows start on cache lines, for rows that are read many times."""

import math

import numpy as np

from longtail.backends.cpu.rows import MOST_REGISTERS
from longtail.backends.cpu.shape import Registers, split_row
from longtail.runtime import buffer_pool, host
from longtail.runtime.arguments import address
from longtail.runtime.kernel import Body, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch_values
from longtail.runtime.tiling import plan_rows
from longtail.runtime.vector import load_row, store_row

# Servers have larger last caches, but one process's share is seldom more than this.
CACHED_BYTES = 8 << 20
LEAST_EDGES = 1 << 16  # Fewer do not pay for a copy's launch.
ROWS_AHEAD = 8
_COPY_COST = 8  # Of a line, in the lines that a gather reads.


@kernel_family
def _copy(registers: Registers) -> Body:
    lanes, count = registers
    span = lanes * count

    def body(
        start: int, stop: int, worker: int,
        x: Pointer, width: int, at: int, panel: int, table: Pointer, stride: int,
    ) -> None:  # fmt: skip
        for row in range(start, stop):
            keep_loop_rolled()
            prefetch_values(x + ((row + ROWS_AHEAD) * width + at), span)
            values = load_row(x + (row * width + at), panel, lanes, count)
            store_row(table + row * stride, panel, values)

    return body


def copy_columns(x: np.ndarray, at: int, count: int) -> np.ndarray:
    """`count` columns, which must fit the registers. Each row is padded to whole lines."""
    stride = _lines(count * x.itemsize) * host.LINE_BYTES // x.itemsize
    table = buffer_pool.empty((len(x), stride), x.dtype)
    code = _copy(split_row(count, x.dtype, MOST_REGISTERS)[0])
    code.run(plan_rows(table.nbytes, len(x), 1 / 8), x, x.shape[1], at, count, table, stride)
    return table


def padding_pays(x: np.ndarray, num_edges: int) -> bool:
    """Whether rows that straddle cache lines cost a gather more than their copy would."""
    if num_edges < LEAST_EDGES or not host.L2_BYTES // 8 < x.nbytes <= CACHED_BYTES:
        return False
    size = x.shape[1] * x.itemsize
    step, lines = math.gcd(size, host.LINE_BYTES), _lines(size)
    starts = range(address(x) % step, host.LINE_BYTES, step)
    saved = sum(_lines(start + size) for start in starts) / len(starts) - lines
    is_compact = 2 * lines * host.LINE_BYTES <= 3 * size
    return is_compact and num_edges * saved >= _COPY_COST * len(x) * lines


def _lines(size: int) -> int:
    return -(-size // host.LINE_BYTES)
