"""The register-blocked matrix product."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.backends.cpu.shape import Registers, split_row
from longtail.runtime import host
from longtail.runtime.arrays import convert
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, keep_loop_rolled
from longtail.runtime.vector import fma, load

# A block is 6 rows of one panel: its sums, one row of weights and a broadcast fill the registers.
BLOCK_ROWS = 6
MULTIPLY_ADD_NS = 0.02  # Roughly, for planning.
_UNROLL = 4
_MOST_REGISTERS = (host.VECTOR_REGISTERS - 1) // (BLOCK_ROWS + 1)


def output_panels(width: int, dtype: np.dtype) -> tuple[Registers, int]:
    return split_row(width, dtype, _MOST_REGISTERS)


@functools.lru_cache(maxsize=256)
def packed_columns(width: int, dtype: np.dtype) -> np.ndarray:
    """[panels, lanes * count]: the column that `load_row` puts in each lane of each panel."""
    (lanes, count), panel = output_panels(width, dtype)
    within = np.minimum(np.arange(count) * lanes, panel - lanes)[:, None] + np.arange(lanes)
    return np.minimum(np.arange(0, width, panel), width - panel)[:, None] + within.ravel()


@kernel
def _pack(
    start: int, panels: int, worker: int,
    bias: Pointer, matrices: tuple[Any, Any], columns: Pointer, span: int, packed: Pointer,
) -> None:  # fmt: skip
    for panel in range(panels):
        chosen = columns + panel * span
        for lane in range(span):
            packed[lane] = 0 if bias is None else bias[chosen[lane]]
        packed = packed + span
        for values, rows, row_step, column_step in matrices:
            for lane in range(span):
                column = values + chosen[lane] * column_step
                for row in range(rows):
                    packed[row * span + lane] = column[row * row_step]
            packed = packed + rows * span


def _strided(matrix: np.ndarray | None, like: np.ndarray) -> tuple[np.ndarray, int, int, int]:
    """Contiguous memory, the number of rows, and the steps to the next row and column."""
    if matrix is None:
        return like, 0, 0, 0
    matrix, (rows, width) = convert(matrix, like.dtype), matrix.shape
    return (matrix, rows, width, 1) if matrix.flags.c_contiguous else (matrix.T, rows, 1, rows)


def pack(
    bias: np.ndarray | None, upper: np.ndarray | None, lower: np.ndarray | None,
    columns: np.ndarray, packed: np.ndarray,
) -> None:  # fmt: skip
    """Fill [panels, rows, lanes * count] from the three, stacked: a panel's columns together."""
    matrices, (panels, span) = (_strided(upper, packed), _strided(lower, packed)), columns.shape
    bias = None if bias is None else convert(bias, packed.dtype)
    _pack.run(panels, bias, matrices, columns, span, packed)


@functools.cache
def block_multiplier(registers: Registers) -> Callable[..., Any]:
    """`multiply(sums, a, row_step, depth_step, b, depth)`: sums + a[:6, :depth] @ b[:depth].

    `sums` is a tuple of six vectors and `b` a packed panel.
    """
    lanes, count = registers

    @helper
    def step(sums: Any, column: Pointer, row_step: int, b: Pointer) -> Any:
        weights = load(b, lanes, count)
        return (
            fma(column[0], weights, sums[0]),
            fma(column[row_step], weights, sums[1]),
            fma(column[2 * row_step], weights, sums[2]),
            fma(column[3 * row_step], weights, sums[3]),
            fma(column[4 * row_step], weights, sums[4]),
            fma(column[5 * row_step], weights, sums[5]),
        )

    @helper
    def multiply(
        sums: Any, a: Pointer, row_step: int, depth_step: int, b: Pointer, depth: int
    ) -> Any:
        # Step by step, a quarter of the instructions would be address arithmetic.
        for _ in range(depth // _UNROLL):
            keep_loop_rolled()
            for k in range(_UNROLL):
                sums = step(sums, a + k * depth_step, row_step, b + k * lanes * count)
            a, b = a + _UNROLL * depth_step, b + _UNROLL * lanes * count
        for k in range(depth % _UNROLL):
            keep_loop_rolled()
            sums = step(sums, a + k * depth_step, row_step, b + k * lanes * count)
        return sums

    return multiply
