"""How kernels hold rows: several side by side on NVIDIA, one at a time on Ascend.

What belongs to a row is a column [ROWS, 1], or a scalar if ROWS is 1, and broadcasts over the row's
values either way. With scalars every access is one contiguous run. Ascend needs that: its compiler
serves any other mask by touching the masked addresses too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from longtail.backends.triton.accelerator import Accelerator

_GPU_PANEL, _GPU_MOST_ROWS = 256, 64
_GPU_MOST_SCALARS = 128  # With more than one a thread, Triton trades them through shared memory.
_VALUE_BYTES = 48  # In an Ascend core's buffer: a value, its total and the temporaries between.


class Shape(NamedTuple):
    rows: int
    panel: int  # The columns that are held at once.


def shape_for(on: Accelerator, width: int, values: int) -> Shape:
    """The tile for rows of `width`. On NVIDIA it has about `values` values."""
    panel = triton.next_power_of_2(width)
    if on.chip:
        return Shape(1, on.chip.tile(_VALUE_BYTES, panel))
    panel = min(max(panel, 2), _GPU_PANEL)
    return Shape(min(max(values // panel, 2), _GPU_MOST_ROWS), panel)


def shape_for_heads(on: Accelerator, x: Tensor, values: int) -> Shape:
    """A thread holds a weight for each head that it has values of. So narrow loads get fewer."""
    width, most = x.shape[2], 2 if x.element_size() == 8 else 4
    if width == 1 and not on.chip:
        return Shape(min(values // 4, _GPU_MOST_SCALARS), 1)
    return shape_for(on, width, values // 4 * math.gcd(width, most))


def bits_of(numbers: Sequence[float], dtype: np.dtype) -> list[int]:
    """Numbers reach a kernel as their bits, since Triton would round any float to float32."""
    return np.array(numbers, dtype).view(f"i{dtype.itemsize}").tolist()


@triton.jit
def number_of(bits: tensor, like: tensor) -> tensor:
    """One of `bits_of`, in the accumulator's type for the values that `like` points to."""
    if like.dtype.element_ty == tl.float64:
        number = bits.to(tl.int64).to(tl.float64, bitcast=True)
    else:
        number = bits.to(tl.float32, bitcast=True)
    return number


@triton.jit
def first_item(ROWS: constexpr) -> tensor:
    return tl.program_id(0).to(tl.int64) * ROWS


@triton.jit
def item_step(ROWS: constexpr) -> tensor:
    return tl.num_programs(0).to(tl.int64) * ROWS


@triton.jit
def items_from(first: tensor, ROWS: constexpr) -> tensor:
    item = first
    if ROWS > 1:
        item = first + tl.arange(0, ROWS)[:, None]
    return item


@triton.jit
def load_each(values: tensor, live: tensor, ROWS: constexpr) -> tensor:
    """Load a value for each live row, and 0 for the others. A row on its own is always live."""
    return tl.load(values, live, 0) if ROWS > 1 else tl.load(values)


@triton.jit
def store_each(to: tensor, values: tensor, live: tensor, ROWS: constexpr) -> None:
    if ROWS > 1:
        tl.store(to, values, live)
    else:
        tl.store(to, values)


@triton.jit
def cells(live: tensor, in_row: tensor, ROWS: constexpr) -> tensor:
    """The mask of the live rows' values."""
    return live & in_row if ROWS > 1 else in_row


@triton.jit
def full_tile(VALUE: constexpr, dtype: constexpr, ROWS: constexpr, PANEL: constexpr) -> tensor:
    return tl.full((ROWS, PANEL), VALUE, dtype) if ROWS > 1 else tl.full((PANEL,), VALUE, dtype)


@triton.jit
def full_column(VALUE: constexpr, dtype: constexpr, ROWS: constexpr) -> tensor:
    return tl.full((ROWS, 1), VALUE, dtype) if ROWS > 1 else tl.full((), VALUE, dtype)


@triton.jit
def spread(column: tensor, like: tensor, ROWS: constexpr) -> tensor:
    """A column beside each value of `like`, in the same threads.

    Left alone, Triton gives a column that a loop carries other threads, and works it out twice.
    It cannot see that this condition always holds; LLVM can, and removes it.
    """
    return tl.where((like == like) | (like != like), column, 0.0) if ROWS > 1 else column


@triton.jit
def row_sums(values: tensor, ROWS: constexpr) -> tensor:
    return tl.sum(values, 1)[:, None] if ROWS > 1 else tl.sum(values, 0)


@triton.jit
def longest(counts: tensor, ROWS: constexpr) -> tensor:
    return tl.max(counts) if ROWS > 1 else counts


@triton.jit
def widened(values: tensor) -> tensor:
    """The 16-bit types as float32."""
    if (values.dtype == tl.float16) | (values.dtype == tl.bfloat16):  # Huawei's Triton lacks `or`.
        values = values.to(tl.float32)
    return values


@triton.jit
def start_of(REDUCE: constexpr, like: tensor, ROWS: constexpr, PANEL: constexpr) -> tensor:
    """What `combine` starts from, for the values that `like` points to."""
    start = widened(full_tile(0, like.dtype.element_ty, ROWS, PANEL))
    if REDUCE == "first":
        start += (1 << 31) - 1 if start.dtype == tl.int32 else (1 << 63) - 1
    elif REDUCE == "max":
        start -= float("inf")
    elif REDUCE == "min":
        start += float("inf")
    return start


@triton.jit
def combine(total: tensor, values: tensor, REDUCE: constexpr) -> tensor:
    if REDUCE == "first":
        total = tl.minimum(total, values)
    elif REDUCE == "max":
        total = tl.maximum(total, values, propagate_nan=tl.PropagateNan.ALL)
    elif REDUCE == "min":
        total = tl.minimum(total, values, propagate_nan=tl.PropagateNan.ALL)
    else:
        total = total + values
    return total
