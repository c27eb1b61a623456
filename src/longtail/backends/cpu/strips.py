"""Reducing one strip of columns at a time, for features that are read often but crowd the cache.

Each strip is copied into a dense table, which the cache and the TLB do hold. The result has the
bits that whole rows give.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from longtail.backends.cpu.copies import CACHED_BYTES, LEAST_EDGES, ROWS_AHEAD, copy_columns
from longtail.backends.cpu.locality import is_scattered
from longtail.backends.cpu.reduce import gather_tasks, prepare
from longtail.backends.cpu.rows import Fold, Gather, activator, row_reducer, rows_before
from longtail.backends.cpu.shape import native_lanes
from longtail.runtime import host
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation
from longtail.runtime.kernel import Body, kernel_family
from longtail.runtime.memory import Pointer, prefetch_values, stack_array
from longtail.runtime.vector import load, store

_MOST_REGISTERS = 8
_LEAST_ROW_BYTES = 512
_LEAST_READS = 12  # For each source and each row, to pay for the passes over them.


class _Target(NamedTuple):
    out: Pointer  # [rows, width]
    width: int
    at: int  # The strip's first column.
    bias: Pointer  # [width], or None
    floor: float  # 0 for relu, or else -inf.


def _strip_width(x: np.ndarray) -> int:
    """Four lines, or two where the table would then crowd the cache itself."""
    lines = 4 if 4 * host.LINE_BYTES * len(x) <= CACHED_BYTES // 2 else 2
    return min(lines * host.LINE_BYTES // x.itemsize, _MOST_REGISTERS * native_lanes(x.dtype))


def pays(a: Aggregation) -> bool:
    if a.x.nbytes <= CACHED_BYTES:
        return False
    nodes = max(len(a.x), a.segments.num_rows)
    return (
        a.x.shape[1] * a.x.itemsize >= _LEAST_ROW_BYTES
        and nodes * 2 * host.LINE_BYTES <= CACHED_BYTES
        and a.segments.num_edges >= max(_LEAST_READS * nodes, LEAST_EDGES)
        and is_scattered(a.segments)
    )


@kernel_family
def _reduce_strip(fold: Fold, dtype: np.dtype) -> Body:
    (lanes, count), reduce_rows, element = fold.registers, row_reducer(fold), dtype.type
    span, activate = lanes * count, activator(fold.registers)

    def body(start: int, stop: int, worker: int, g: Gather, row_cost: int, t: _Target) -> None:
        result = stack_array(element, span)
        first = rows_before(g.indptr, g.num_rows, row_cost, start)
        for row in range(first, rows_before(g.indptr, g.num_rows, row_cost, stop)):
            target = t.out + (row * t.width + t.at)
            prefetch_values(target + ROWS_AHEAD * t.width, span)
            reduce_rows(g, row, row + 1, result, span)
            store(target, activate(load(result, lanes, count), t.bias, t.at, span, t.floor))

    return body


def reduce(
    a: Aggregation, out: np.ndarray, bias: np.ndarray | None = None, relu: bool = False
) -> None:
    """For an aggregation that `pays`."""
    width, strip = a.x.shape[1], _strip_width(a.x)
    for nominal in range(0, width, strip):
        at = min(nominal, width - strip)
        _reduce_columns(a, _Target(out, width, at, bias, 0.0 if relu else -math.inf), strip)


def _reduce_columns(a: Aggregation, target: _Target, count: int) -> None:
    """Its tables are freed as it returns, so the next strip's lie in the same cached memory."""
    table = roots = copy_columns(a.x, target.at, count)
    if a.reduce == "gcn" and a.roots is not a.x:
        roots = copy_columns(cast(np.ndarray, a.roots), target.at, count)
    a = a._replace(x=table, roots=roots)
    (fold, gather), (tasks, row_cost) = prepare(a, is_strip=True), gather_tasks(a)
    _reduce_strip(fold, accumulator(table.dtype)).run(tasks, gather, row_cost, target)
