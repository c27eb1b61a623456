"""Kernel helpers that move rows of any width into and out of a worker's tile."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.rows import Fold, Gather, root_row, row_reducer, rows_before
from longtail.runtime import host
from longtail.runtime.arrays import empty
from longtail.runtime.backend import NORMALIZE_EPS
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, keep_loop_rolled
from longtail.runtime.vector import fma, full, load, sqrt, store, total, where

_KEPT_BYTES = 1 << 18


class Rows(NamedTuple):
    """A matrix whose rows are read in order, or through `index`."""

    values: Pointer
    index: Pointer
    width: int


class Workspace:
    """Scratch arrays of fixed sizes. One small set is kept: allocating costs as much as using it.

    The first, a tile, starts as zeros: its spare rows are multiplied too, and subnormals are slow.
    """

    def __init__(self, dtype: np.dtype, *sizes: int) -> None:
        self._dtype, self._sizes, self._spare = dtype, sizes, dict[Any, list[np.ndarray]]()

    def take(self, *copies: int) -> list[np.ndarray]:
        """Each array has that many times its size. Only one thread can get the kept set."""
        if (arrays := self._spare.pop(copies, None)) is None:
            arrays = [empty(shape, self._dtype) for shape in zip(copies, self._sizes, strict=True)]
            arrays[0].fill(0)
        return arrays

    def give_back(self, arrays: list[np.ndarray]) -> None:
        if arrays[0].nbytes + arrays[-1].nbytes <= _KEPT_BYTES:
            self._spare = {tuple(map(len, arrays)): arrays}


def tile_stride(width: int, dtype: np.dtype) -> int:
    """An odd number of cache lines, so that a tile's rows spread over all the cache's sets."""
    per_line = host.LINE_BYTES // dtype.itemsize
    return (-(-width // per_line) | 1) * per_line


@functools.cache
def row_copier(lanes: int) -> Callable[..., None]:
    """`copy_rows(rows, first, last, tile, stride)`, which widens 16-bit floats."""

    @helper
    def copy_rows(
        rows: Rows, first: int, last: int, tile: Pointer, stride: int, fetched: int = 0
    ) -> None:
        for row in range(first, last):
            source = rows.values + root_row(rows.index, row) * rows.width
            target = tile + (row - first) * stride
            if rows.width < lanes:
                for at in range(rows.width):
                    keep_loop_rolled()
                    store(target + at, load(source + at, 1, 1))
            else:
                for nominal in range(0, rows.width, lanes):
                    keep_loop_rolled()
                    at = min(nominal, rows.width - lanes)
                    store(target + at, load(source + at, lanes, 1))

    return copy_rows


@helper
def _balanced_rows(g: Gather, row_cost: int, start: int, stop: int) -> tuple[int, int]:
    first = rows_before(g.indptr, g.num_rows, row_cost, start)
    return first, rows_before(g.indptr, g.num_rows, row_cost, stop)


@helper
def _same_rows(rows: Rows, row_cost: int, start: int, stop: int) -> tuple[int, int]:
    return start, stop


def tile_reader(fold: Fold | None, lanes: int) -> tuple[Any, Any]:
    """Two helpers: one finds a task's rows, and one reads some of them into a tile.

    With a `fold` their source is a `Gather`; without, it is plain `Rows`.
    """
    return (_balanced_rows, row_reducer(fold)) if fold else (_same_rows, row_copier(lanes))


@functools.cache
def row_normalizer(lanes: int) -> Callable[..., None]:
    """`normalize(row, width, floor, out)`: the row at length 1, and nowhere below `floor`."""

    @helper
    def normalize(row: Pointer, width: int, floor: float, out: Pointer) -> None:
        whole = width - width % lanes
        squares, rest = full(row, 0.0, lanes, 1), full(row, 0.0, 1, 1)
        for at in range(0, whole, lanes):
            values = load(row + at, lanes, 1)
            squares = fma(values, values, squares)
        for at in range(whole, width):
            rest = fma(row[at], load(row + at, 1, 1), rest)
        length = max(total(sqrt(rest + total(squares))), NORMALIZE_EPS)
        for nominal in range(0, width, lanes):
            at = min(nominal, width - lanes)
            values = load(row + at, lanes, 1) / length
            store(out + at, where(values < floor, floor, values))

    return normalize
