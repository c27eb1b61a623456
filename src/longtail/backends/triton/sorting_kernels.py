"""From a batch's sorted slots to its rows' gradients. Slot -1 comes first, and is left out."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.lanes import first_item, items_from, start_of
from longtail.backends.triton.reduce_kernels import fold


@triton.jit
def _beginnings(ordered: tensor, place: tensor, size: tensor) -> tuple[tensor, tensor]:
    """The slots, and which of them are their row's first."""
    slot = tl.load(ordered + place, place < size, -1)
    return slot, slot > tl.load(ordered + place - 1, (place > 0) & (place < size), -1)


@triton.jit(do_not_specialize=["size", "span"])
def count_rows(
    ordered: tensor, counts: tensor, size: tensor, span: tensor, TILE: constexpr
) -> None:
    found, start = tl.zeros((TILE,), tl.int32), tl.program_id(0).to(tl.int64) * span
    for first in range(start, start + span, TILE):
        found += _beginnings(ordered, first + tl.arange(0, TILE), size)[1].to(tl.int32)
    tl.store(counts + tl.program_id(0), tl.sum(found))


@triton.jit
def _bag_of(position: tensor, bounds: tensor, num_bags: tensor, bits: tensor) -> tensor:
    """The last bag that starts at or before each position, found bit by bit."""
    bag = position * 0
    for done in range(bits):
        later = tl.minimum(bag + (tl.full((), 1, tl.int64) << (bits - 1 - done)), num_bags - 1)
        bag = tl.where(tl.load(bounds + later) <= position, later, bag)
    return bag


@triton.jit(do_not_specialize=["size", "span", "num_bags", "bag_bits"])
def place_rows(
    ordered: tensor, positions: tensor, counts: tensor,
    bounds: tensor, factors: tensor, divisors: tensor,
    rows: tensor, starts: tensor, bags: tensor, weights: tensor,
    size: tensor, span: tensor, num_bags: tensor, bag_bits: tensor,
    SPANS: constexpr, TILE: constexpr,
) -> None:  # fmt: skip
    """List the distinct `rows` with their `starts`, and each occurrence's bag and weight."""
    earlier, start = tl.arange(0, SPANS), tl.program_id(0).to(tl.int64) * span
    listed = tl.sum(tl.load(counts + earlier, earlier < tl.program_id(0), 0))
    for first in range(start, start + span, TILE):
        place = first + tl.arange(0, TILE)
        slot, begins = _beginnings(ordered, place, size)
        number = listed + tl.cumsum(begins.to(tl.int32), 0) - 1
        tl.store(rows + number, slot.to(tl.int64), begins)
        tl.store(starts + number, place, begins)
        listed += tl.sum(begins.to(tl.int32))
        position = tl.load(positions + place, place < size, 0)
        bag = _bag_of(position, bounds, num_bags, bag_bits)
        tl.store(bags + place, bag.to(bags.dtype.element_ty), place < size)
        if weights is not None:
            weight = tl.full((TILE,), 1, weights.dtype.element_ty)
            if factors is not None:
                weight = tl.load(factors + position)
            if divisors is not None:
                weight /= tl.maximum(tl.load(divisors + bag), 1).to(weight.dtype)
            tl.store(weights + place, weight, place < size)


@triton.jit
def _add(
    total: tensor, x: tensor, columns: tensor, weights: tensor, start: tensor, count: tensor,
    at: tensor, WIDTH: constexpr, ROWS: constexpr, UNROLL: constexpr,
) -> tensor:  # fmt: skip
    count = count.to(tl.int32)
    return fold(
        x, columns, weights, None, None, None, start, count, tl.max(count), at, total,
        "sum", WIDTH, ROWS, UNROLL,
    )  # fmt: skip


@triton.jit(do_not_specialize=["chunks"])
def add_chunks(
    gradient: tensor, bags: tensor, weights: tensor, ordered: tensor, totals: tensor,
    chunks: tensor,
    WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr, CHUNK: constexpr, UNROLL: constexpr,
) -> None:  # fmt: skip
    """The total of each chunk that holds one row alone. No other total is ever read."""
    chunk = items_from(first_item(ROWS), ROWS)
    start, live = chunk * CHUNK, chunk < chunks
    slot = tl.load(ordered + start, live, -1)
    live = (slot >= 0) & (slot == tl.load(ordered + start + (CHUNK - 1), live, -1))
    for left in range(0, WIDTH, PANEL):
        at = left + tl.arange(0, PANEL)
        total, count = start_of("sum", totals, ROWS, PANEL), tl.where(live, CHUNK, 0)
        total = _add(total, gradient, bags, weights, start, count, at, WIDTH, ROWS, UNROLL)
        tl.store(totals + chunk * WIDTH + at, total, live & (at < WIDTH))


@triton.jit(do_not_specialize=["touched", "size"])
def add_rows(
    gradient: tensor, bags: tensor, weights: tensor, totals: tensor, starts: tensor, out: tensor,
    touched: tensor, size: tensor,
    WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr, CHUNK: constexpr, UNROLL: constexpr,
) -> None:  # fmt: skip
    """A row is what lies before its whole chunks, their totals, and what lies after them."""
    row = items_from(first_item(ROWS), ROWS)
    start = tl.load(starts + row, row < touched, size)
    stop = tl.load(starts + row + 1, row + 1 < touched, size)
    first = (start + (CHUNK - 1)) // CHUNK
    chunks = tl.maximum(stop // CHUNK - first, 0)
    before = tl.where(chunks > 0, first * CHUNK, stop) - start
    rest = start + before + chunks * CHUNK
    for left in range(0, WIDTH, PANEL):
        at = left + tl.arange(0, PANEL)
        total = start_of("sum", totals, ROWS, PANEL)
        total = _add(total, gradient, bags, weights, start, before, at, WIDTH, ROWS, UNROLL)
        if tl.max(chunks) > 0:
            total = _add(total, totals, None, None, first, chunks, at, WIDTH, ROWS, UNROLL)
            total = _add(total, gradient, bags, weights, rest, stop - rest, at, WIDTH, ROWS, UNROLL)
        mask = (row < touched) & (at < WIDTH)
        tl.store(out + row * WIDTH + at, total.to(out.dtype.element_ty), mask)
