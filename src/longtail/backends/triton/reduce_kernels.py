"""The kernels that gather and reduce.

Each output has one writer, which takes its edges in order: there are no atomics, and the bits do
not depend on the launch shape. Widths are compile-time constants, so that rows are read as vectors.

With several heads, an item is one head of a run or of an edge. A row's heads are neighbours in a
tile as they are in memory, so the whole row is still read at once.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.lanes import (
    cells,
    combine,
    first_item,
    full_tile,
    item_step,
    items_from,
    load_each,
    longest,
    row_sums,
    start_of,
    store_each,
    widened,
)


@triton.jit
def fold(
    x: tensor, columns: tensor, weights: tensor, best: tensor, winners: tensor, positions: tensor,
    start: tensor, count: tensor, steps: tensor, at: tensor, total: tensor,
    REDUCE: constexpr, WIDTH: constexpr, ROWS: constexpr, UNROLL: constexpr,
    head: tensor = 0, HEADS: constexpr = 1,
) -> tensor:  # fmt: skip
    """Combine `count` edges from `start` on into `total`, in the columns `at`.

    Without `columns`, edge i reads row i. With `best`, an edge gives its own position where its
    value is that. With `winners`, it gives its value only where they hold its position.
    `positions` also says where its weight lies.
    """
    nothing = total
    for step in range(0, steps, UNROLL):
        for ahead in tl.static_range(UNROLL):  # Independent loads, in flight together.
            edge, live = start + step + ahead, step + ahead < count
            source = edge if columns is None else load_each(columns + edge, live, ROWS).to(tl.int64)
            position = edge if positions is None else load_each(positions + edge, live, ROWS)
            source, mask = source * HEADS + head, cells(live, at < WIDTH, ROWS)
            values = widened(tl.load(x + source * WIDTH + at, mask, 0))
            if weights is not None:
                values *= load_each(weights + position.to(tl.int64) * HEADS + head, live, ROWS)
            if best is not None:
                values = tl.where(
                    (values == best) | (values != values), edge.to(total.dtype), nothing
                )
            if winners is not None:
                winner = tl.load(winners + source * WIDTH + at, mask, 0)
                values = tl.where(winner == position, values, nothing)
            if ROWS > 1 and (REDUCE == "first" or (REDUCE == "max" or REDUCE == "min")):
                values = tl.where(live, values, nothing)
            total = combine(total, values, REDUCE)
    return total


@triton.jit
def root_row(root_rows: tensor, row: tensor, live: tensor, ROWS: constexpr) -> tensor:
    return row if root_rows is None else load_each(root_rows + row, live, ROWS).to(tl.int64)


@triton.jit
def finish(
    total: tensor, indptr: tensor, roots: tensor, root_rows: tensor, row: tensor, live: tensor,
    at: tensor, REDUCE: constexpr, WIDTH: constexpr, ROWS: constexpr,
) -> tensor:  # fmt: skip
    """From the total of all of a row's edges to its result."""
    if REDUCE != "sum" and REDUCE != "first":
        edges = load_each(indptr + row + 1, live, ROWS) - load_each(indptr + row, live, ROWS)
        degree = edges.to(total.dtype)
        if REDUCE == "mean":
            total = total / tl.maximum(degree, 1.0)
        elif REDUCE == "gcn":
            place = roots + root_row(root_rows, row, live, ROWS) * WIDTH + at
            total = (total + widened(tl.load(place, cells(live, at < WIDTH, ROWS), 0))) / (
                degree + 1
            )
        else:
            total = tl.where(degree > 0, total, 0.0)
    return total


@triton.jit(do_not_specialize=["size"])
def reduce_runs(
    x: tensor, columns: tensor, weights: tensor, best: tensor, winners: tensor, positions: tensor,
    starts: tensor, counts: tensor, rows: tensor, size: tensor,
    indptr: tensor, roots: tensor, root_rows: tensor, out: tensor,
    REDUCE: constexpr, HEADS: constexpr, WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr,
    UNROLL: constexpr,
) -> None:  # fmt: skip
    """Reduce runs of edges, each of which belongs to one of `rows`. Several heads are only summed.

    With `indptr` each run is all of its row. Without, run i leaves its bare total in `out[i]`.
    """
    for first in range(first_item(ROWS), size, item_step(ROWS)):
        item = items_from(first, ROWS)
        live, run, head = item < size, item // HEADS, item % HEADS
        start, count = load_each(starts + run, live, ROWS), load_each(counts + run, live, ROWS)
        row, steps = (
            load_each(rows + run, live, ROWS).to(tl.int64) * HEADS + head,
            longest(count, ROWS),
        )
        for left in range(0, WIDTH, PANEL):
            at = left + tl.arange(0, PANEL)
            mask = cells(live, at < WIDTH, ROWS)
            total = start_of(REDUCE, out, ROWS, PANEL)
            if best is None:
                total = fold(
                    x, columns, weights, None, winners, positions, start, count, steps, at, total,
                    REDUCE, WIDTH, ROWS, UNROLL, head, HEADS,
                )  # fmt: skip
            else:
                total = fold(
                    x, columns, weights, tl.load(best + row * WIDTH + at, mask, 0), None, None,
                    start, count, steps, at, total, REDUCE, WIDTH, ROWS, UNROLL,
                )  # fmt: skip
            if indptr is None:
                tl.store(out + item * WIDTH + at, total, mask)
            else:
                total = finish(total, indptr, roots, root_rows, row, live, at, REDUCE, WIDTH, ROWS)
                tl.store(out + row * WIDTH + at, total.to(out.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["size"])
def edge_products(
    x: tensor, columns: tensor, gradient: tensor, rows: tensor, winners: tensor, out: tensor,
    size: tensor, HEADS: constexpr, WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr,
) -> None:  # fmt: skip
    """For each edge, its row of `x` times its row of `gradient`, where it is among `winners`."""
    for first in range(first_item(ROWS), size, item_step(ROWS)):
        item = items_from(first, ROWS)
        live, edge, head = item < size, item // HEADS, item % HEADS
        source = load_each(columns + edge, live, ROWS).to(tl.int64) * HEADS + head
        row = load_each(rows + edge, live, ROWS).to(tl.int64) * HEADS + head
        total = full_tile(0, out.dtype.element_ty, ROWS, PANEL)
        for left in range(0, WIDTH, PANEL):
            at = left + tl.arange(0, PANEL)
            mask = cells(live, at < WIDTH, ROWS)
            values = widened(tl.load(x + source * WIDTH + at, mask, 0))
            values *= tl.load(gradient + row * WIDTH + at, mask, 0)
            if winners is not None:
                winner = tl.load(winners + row * WIDTH + at, mask, 0)
                values = tl.where(winner == edge.to(winner.dtype), values, 0.0)
            total += values
        store_each(out + item, row_sums(total, ROWS), live, ROWS)
