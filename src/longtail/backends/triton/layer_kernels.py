"""The fused layer: a tile of rows is aggregated on chip, then multiplied by the weights."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.lanes import (
    cells,
    first_item,
    item_step,
    items_from,
    load_each,
    longest,
    start_of,
    widened,
)
from longtail.backends.triton.reduce_kernels import finish, fold, root_row


@triton.jit
def _aggregated(
    x: tensor, columns: tensor, weights: tensor, starts: tensor, counts: tensor, rows: tensor,
    indptr: tensor, roots: tensor, root_rows: tensor, item: tensor, live: tensor,
    REDUCE: constexpr, WIDTH: constexpr, PANEL: constexpr, ROWS: constexpr, UNROLL: constexpr,
) -> tensor:  # fmt: skip
    start, count = load_each(starts + item, live, ROWS), load_each(counts + item, live, ROWS)
    row, at = load_each(rows + item, live, ROWS).to(tl.int64), tl.arange(0, PANEL)
    total = fold(
        x, columns, weights, None, None, None, start, count, longest(count, ROWS), at,
        start_of(REDUCE, x, ROWS, PANEL), REDUCE, WIDTH, ROWS, UNROLL,
    )  # fmt: skip
    total = finish(total, indptr, roots, root_rows, row, live, at, REDUCE, WIDTH, ROWS)
    if weights is not None:  # An infinite weight has made NaN of the zeros beyond the row.
        total = tl.where(at < WIDTH, total, 0.0)
    return total


@triton.jit
def _roots(
    roots: tensor, root_rows: tensor, rows: tensor, item: tensor, live: tensor, at: tensor,
    WIDTH: constexpr, ROWS: constexpr,
) -> tensor:  # fmt: skip
    row = load_each(rows + item, live, ROWS).to(tl.int64)
    place = roots + root_row(root_rows, row, live, ROWS) * WIDTH + at
    return widened(tl.load(place, cells(live, at < WIDTH, ROWS), 0))


@triton.jit
def _block(
    weight: tensor, inputs: tensor, at: tensor, WIDTH: constexpr, OUTPUTS: constexpr
) -> tensor:
    """The rows `inputs` and columns `at` of a weight matrix, with zeros beyond its edges."""
    mask = (inputs[:, None] < WIDTH) & (at[None, :] < OUTPUTS)
    return widened(tl.load(weight + inputs[:, None] * OUTPUTS + at[None, :], mask, 0))


@triton.jit
def _product(tile: tensor, block: tensor, PRECISION: constexpr, SPLITS: constexpr) -> tensor:
    """With `SPLITS`, TF32 holds a 16-bit `block` exactly, and 22 bits of `tile` in two parts."""
    if SPLITS:
        high = (tile.to(tl.int32, bitcast=True) & -(1 << 13)).to(tl.float32, bitcast=True)
        rest = tl.dot(tile - high, block, input_precision=PRECISION)
        # An infinity on either side makes NaN of the rest. `high` alone then has the answer.
        rest = tl.where(tl.abs(rest) < float("inf"), rest, 0.0)
        result = tl.dot(high, block, rest, input_precision=PRECISION)
    else:
        result = tl.dot(tile, block, input_precision=PRECISION)
    return result


@triton.jit(do_not_specialize=["size"])
def fused_layer(
    x: tensor, columns: tensor, weights: tensor,
    starts: tensor, counts: tensor, rows: tensor, size: tensor,
    indptr: tensor, roots: tensor, root_rows: tensor,
    weight: tensor, self_weight: tensor, bias: tensor, out: tensor,
    REDUCE: constexpr, RELU: constexpr, PRECISION: constexpr, SPLITS: constexpr,
    WIDTH: constexpr, PANEL: constexpr, ROOT_WIDTH: constexpr, ROOT_PANEL: constexpr,
    OUTPUTS: constexpr, OUT_PANEL: constexpr, TILE: constexpr, ROWS: constexpr, UNROLL: constexpr,
) -> None:  # fmt: skip
    """The layer for `size` runs that are whole rows. ROWS is TILE, or 1 to gather row by row."""
    root_at = tl.arange(0, ROOT_PANEL)
    for first in range(first_item(TILE), size, item_step(TILE)):
        # The last tile repeats the last run, whose result is then written more than once.
        if ROWS > 1:
            item = tl.minimum(items_from(first, TILE), size - 1)
            live = item < size
            tile = _aggregated(
                x, columns, weights, starts, counts, rows, indptr, roots, root_rows, item, live,
                REDUCE, WIDTH, PANEL, ROWS, UNROLL,
            )  # fmt: skip
            target = tl.load(rows + item).to(tl.int64)
        else:
            tile = tl.zeros((TILE, PANEL), tl.float32)
            root_tile = tl.zeros((TILE, ROOT_PANEL), tl.float32)
            for place in range(TILE):
                one = tl.minimum(first + place, size - 1)
                here = tl.arange(0, TILE).to(tl.float32)[:, None] == tl.cast(place, tl.float32)
                values = _aggregated(
                    x, columns, weights, starts, counts, rows, indptr, roots, root_rows, one, True,
                    REDUCE, WIDTH, PANEL, ROWS, UNROLL,
                )  # fmt: skip
                tile = tl.where(here, values[None, :], tile)
                if self_weight is not None:
                    root_values = _roots(
                        roots, root_rows, rows, one, True, root_at, ROOT_WIDTH, ROWS
                    )
                    root_tile = tl.where(here, root_values[None, :], root_tile)
        for left in range(0, OUTPUTS, OUT_PANEL):
            at = left + tl.arange(0, OUT_PANEL)
            block = _block(weight, tl.arange(0, PANEL), at, WIDTH, OUTPUTS)
            result = _product(tile, block, PRECISION, SPLITS)
            if self_weight is not None:
                if ROWS > 1:  # In narrow panels: a second whole tile would spill registers.
                    for top in range(0, ROOT_WIDTH, ROOT_PANEL):
                        part = _roots(
                            roots, root_rows, rows, item, live, top + root_at, ROOT_WIDTH, ROWS
                        )
                        root_block = _block(self_weight, top + root_at, at, ROOT_WIDTH, OUTPUTS)
                        result += tl.dot(part, root_block, input_precision=PRECISION)
                else:
                    root_block = _block(self_weight, root_at, at, ROOT_WIDTH, OUTPUTS)
                    result += tl.dot(root_tile, root_block, input_precision=PRECISION)
            if bias is not None:
                result += widened(tl.load(bias + at, at < OUTPUTS, 0))[None, :]
            if RELU:
                result = tl.maximum(result, 0.0, propagate_nan=tl.PropagateNan.ALL)
            if ROWS > 1:
                to = out + target * OUTPUTS + at
                tl.store(to, result.to(out.dtype.element_ty), (at < OUTPUTS)[None, :])
            else:
                for place in range(TILE):
                    row = tl.load(rows + tl.minimum(first + place, size - 1)).to(tl.int64)
                    chosen = tl.arange(0, TILE).to(tl.float32)[:, None] == tl.cast(
                        place, tl.float32
                    )
                    line = tl.sum(tl.where(chosen, result, 0.0), 0)
                    tl.store(out + row * OUTPUTS + at, line.to(out.dtype.element_ty), at < OUTPUTS)
