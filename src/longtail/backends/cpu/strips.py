"""Reducing one strip of columns at a time, for features that are read often but crowd the cache.

Each strip is copied into a dense table, which the cache and the TLB do hold. The result has the
bits that whole rows give.
"""

import math
from typing import NamedTuple

import numpy as np

from longtail.backends.cpu.reduce import gather_tasks, prepare
from longtail.backends.cpu.rows import Fold, Gather, row_reducer, rows_before
from longtail.backends.cpu.shape import Registers, native_lanes
from longtail.runtime import host, spare
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch_values, stack_array
from longtail.runtime.tiling import rows_of
from longtail.runtime.vector import Vector, load, store, where

_REGISTERS = min(8, 256 // host.VECTOR_BYTES)
_LEAST_STRIPS = 2
_LEAST_READS = 12  # For each source and each row, to pay for the passes over them.
_LEAST_EDGES = 1 << 16  # To pay for a strip's launches.
# Servers have larger last caches, but one process's share is seldom more than this.
_CACHED_BYTES = 8 << 20
_ROWS_AHEAD = 8


class _Target(NamedTuple):
    out: Pointer  # [rows, width]
    width: int
    at: int  # The strip's first column.
    bias: Pointer  # [width], or None
    floor: float  # 0 for relu, or else -inf.


def pays(a: Aggregation) -> bool:
    if a.x.nbytes <= _CACHED_BYTES:
        return False
    nodes, strip = max(len(a.x), a.segments.num_rows), _REGISTERS * native_lanes(a.x.dtype)
    return (
        a.x.shape[1] >= _LEAST_STRIPS * strip
        and nodes * strip * a.x.itemsize <= _CACHED_BYTES
        and a.segments.num_edges >= max(_LEAST_READS * nodes, _LEAST_EDGES)
    )


@kernel_family
def _copy_strip(registers: Registers) -> Body:
    lanes, count = registers
    span = lanes * count

    def body(
        start: int, stop: int, worker: int, x: Pointer, width: int, at: int, table: Pointer
    ) -> None:
        for row in range(start, stop):
            keep_loop_rolled()
            prefetch_values(x + ((row + _ROWS_AHEAD) * width + at), span)
            store(table + row * span, load(x + (row * width + at), lanes, count))

    return body


@kernel_family
def _reduce_strip(fold: Fold, dtype: np.dtype) -> Body:
    (lanes, count), reduce_rows, element = fold.registers, row_reducer(fold), dtype.type
    span = lanes * count

    @helper
    def biased(values: Vector, bias: Pointer, at: int) -> Vector:
        if bias is None:
            return values
        return values + load(bias + at, lanes, count)

    def body(start: int, stop: int, worker: int, g: Gather, row_cost: int, t: _Target) -> None:
        result = stack_array(element, span)
        first = rows_before(g.indptr, g.num_rows, row_cost, start)
        for row in range(first, rows_before(g.indptr, g.num_rows, row_cost, stop)):
            target = t.out + (row * t.width + t.at)
            prefetch_values(target + _ROWS_AHEAD * t.width, span)
            reduce_rows(g, row, row + 1, result, span)
            values = biased(load(result, lanes, count), t.bias, t.at)
            store(target, where(values < t.floor, t.floor, values))

    return body


def reduce(
    a: Aggregation, out: np.ndarray, bias: np.ndarray | None = None, relu: bool = False
) -> None:
    """For an aggregation that `pays`."""
    width, registers = a.x.shape[1], Registers(native_lanes(a.x.dtype), _REGISTERS)
    strip, floor = registers.lanes * registers.count, 0.0 if relu else -math.inf
    matrices = [a.x, a.roots] if a.reduce == "gcn" and a.roots is not a.x else [a.x]
    tables = [spare.empty((len(matrix), strip), matrix.dtype) for matrix in matrices]
    of_strip = a._replace(x=tables[0], roots=tables[-1])
    tasks, row_cost = gather_tasks(of_strip)
    for nominal in range(0, width, strip):
        at = min(nominal, width - strip)
        for matrix, table in zip(matrices, tables, strict=True):
            work = rows_of(table.nbytes, len(table), 1 / 8)
            _copy_strip(registers).run(work, matrix, width, at, table)
        fold, gather = prepare(of_strip, is_strip=True)
        target = _Target(out, width, at, bias, floor)
        _reduce_strip(fold, accumulator(a.x.dtype)).run(tasks, gather, row_cost, target)
