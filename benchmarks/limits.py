"""What this machine can do at best, for the other suites to measure themselves against."""

from collections.abc import Callable

import numpy as np

import longtail as lt
from longtail.runtime import host
from longtail.runtime.arrays import FLOAT32, empty
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import keep_loop_rolled, prefetch_far
from longtail.runtime.tiling import Plan
from longtail.runtime.vector import fma, full, load, total

LANES = host.VECTOR_BYTES // 4
_CACHED = 4096
_LINE = host.LINE_BYTES // 4
_ROWS_AHEAD = 32 if host.PREFETCHES_DEEPLY or host.HAS_FAR_PREFETCH else 14


@kernel
def _read(start, stop, worker, values, sink):
    sums = full(values, 0.0, LANES, 4)
    for at in range(start, stop - 4 * LANES + 1, 4 * LANES):
        sums += load(values + at, LANES, 4)
    sink[0] = total(sums)


@kernel
def _reread(start, stop, worker, values, sink):
    sums = full(values, 0.0, LANES, 8)
    for _ in range(start, stop):
        for at in range(0, _CACHED, 8 * LANES):
            keep_loop_rolled()
            sums += load(values + at, LANES, 8)
    sink[0] = total(sums)


@kernel
def _touch_rows(start, stop, worker, columns, x, stride, width, sink):
    sums = 0.0
    for edge in range(start, stop):
        coming = x + columns[min(edge + _ROWS_AHEAD, stop - 1)] * stride
        for at in range(0, width, _LINE):
            keep_loop_rolled()
            prefetch_far(coming + at)
        prefetch_far(coming + (width - 1))
        row = x + columns[edge] * stride
        sums += row[0] + row[width // 2] + row[width - 1]
    sink[0] = sums


@kernel
def _multiply_add(start, stop, worker, sink):
    sums, factor = load(sink, LANES, 12), sink[0]
    for _ in range(start, stop):
        sums = fma(sums, factor, factor)
    sink[-1 + 12 * LANES] = total(sums)


def _spread(size: int, tile: int) -> Plan:
    return Plan(size, tile, lt.get_num_threads(), False)


def streaming_read(values: np.ndarray) -> Callable[[], None]:
    """A call that reads a float32 array once, in order."""
    return lambda: _read.run(_spread(values.size, 1 << 18), values, np.zeros(1))


def cached_reads(count: int) -> Callable[[], None]:
    """A call that adds up `count` float32 values, all from the L1 cache."""
    values = empty((_CACHED,), FLOAT32)
    values.fill(0)
    return lambda: _reread.run(_spread(count // _CACHED, 256), values, np.zeros(1))


def row_gather(columns: np.ndarray, x: np.ndarray, values: int = 0) -> Callable[[], None]:
    """A call that brings these rows of a float32 matrix into the cache, and does nothing more.

    With `values`, it takes only that many from the start of each.
    """
    tiles, width = _spread(columns.size, 1 << 13), x.shape[1]
    return lambda: _touch_rows.run(tiles, columns, x, width, values or width, np.zeros(1))


def multiply_adds(count: int) -> Callable[[], None]:
    """A call that does `count` float32 multiply-adds, all in registers."""
    sink = np.zeros(12 * LANES, np.float32)
    return lambda: _multiply_add.run(_spread(count // (12 * LANES), 1 << 13), sink)
