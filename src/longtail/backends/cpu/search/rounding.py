"""Queries and items as bytes, with a bound on what the rounding can do to a score.

Scaled, a query is Q = q + e and an item I = i + f, where q and i are whole and no |f| is above 1/2.
So Q·I = q·i + q·f + e·I, which is at most q·i + sum(|q|) / 2 + |e| |I|. The float score's own
rounding, a small share of |Q| |I|, is added to |e|.

q·i is summed in int16, for a chunk of columns at a time and in two halves: the first two of every
four columns, and the other two. The scales keep each half short enough for that to hold its sum.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.search.scores import fetch_ahead, value_at
from longtail.backends.cpu.shape import native_lanes
from longtail.runtime import host
from longtail.runtime.arrays import FLOAT32, accumulator, empty
from longtail.runtime.integers import store_bytes
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled
from longtail.runtime.tiling import plan
from longtail.runtime.vector import full, highest, load, total, where

BLOCK = 6  # Items that are screened together, and share a scale.
PANEL = 2 * host.VECTOR_BYTES // 4  # Queries that are screened together, in two registers.
CHUNK = 128
# Rounding adds at most 4 to a half's length, and (139 + 4) * (224 + 4) is below 2^15.
_QUERY_LENGTH, _ITEM_LENGTH = 139.0, 224.0
# An item's bytes are stored with 128 added, and 2 * 255 * 64 is below 2^15.
_QUERY_VALUE, _ITEM_VALUE, _OFFSET = 64.0, 127.0, 128
# Within these, nothing in the bound overflows float32, and no score underflows by a whole unit.
_LARGEST_SCALE, _MOST_SQUARES = 2.0**40, 2.0**80


class RoundedQueries(NamedTuple):
    """In panels. A scale is NaN for a query that is too large, and rules no item out."""

    values: Pointer  # int8 [panels, steps, PANEL, 4]
    starts: Pointer  # int16 [panels, chunks, PANEL, 2]: what undoes the items' offset
    scales: Pointer  # float32 [panels * PANEL]
    margins: Pointer  # sum(|q|) / 2
    errors: Pointer  # |e|
    steps: int
    chunks: int


class RoundedItems(NamedTuple):
    """In blocks. A scale is NaN for a block with an item that is too large, or not finite."""

    values: Pointer  # uint8 [blocks * BLOCK * width + 3]: a query is 0 past a row's end
    scales: Pointer  # float32 [blocks]
    lengths: Pointer  # The greatest |I|.


@functools.cache
def _measurer(lanes: int) -> Callable[..., Any]:
    @helper
    def measure(
        rows: Pointer, count: int, width: int, first_half: Pointer, value: float, length: float
    ) -> tuple[Any, Any]:
        """The scale that keeps values and halves within those, and the longest row once scaled."""
        peaks, longest_half, longest, overall = full(rows, 0.0, lanes, 1), 0.0, 0.0, 0.0
        for number in range(count):
            row, squares = rows + number * width, 0.0
            fetch_ahead(row, width)
            for start in range(0, width, CHUNK):
                stop, at = min(start + CHUNK, width), start
                sums, rest = full(rows, 0.0, lanes, 1), 0.0
                while at + lanes <= stop:
                    keep_loop_rolled()
                    square = load(row + at, lanes, 1) * load(row + at, lanes, 1)
                    sums, peaks = sums + square, where(square > peaks, square, peaks)
                    at += lanes
                while at < stop:  # These count in both halves.
                    keep_loop_rolled()
                    one = value_at(row, at) * value_at(row, at)
                    rest, peaks = rest + one, where(peaks < one, one, peaks)
                    at += 1
                both, first = total(sums), total(sums * load(first_half, lanes, 1))
                longest_half = max(longest_half, max(first, both - first) + rest)
                squares += both + rest
            longest, overall = max(longest, squares), overall + squares
        if not overall < _MOST_SQUARES:
            return np.float32(np.nan), np.nan
        scale = math.sqrt(min(value**2 / highest(peaks), length**2 / longest_half))
        rounded = np.float32(min(scale, _LARGEST_SCALE))
        return rounded, math.sqrt(longest) * rounded

    return measure


@functools.cache
def _layout(dtype: np.dtype) -> tuple[int, np.ndarray]:
    """The lanes for rows of this type, and a 1 for each that is in the first half."""
    lanes = max(native_lanes(dtype), 4)
    return lanes, np.tile(np.array([1, 1, 0, 0], accumulator(dtype)), lanes // 4)


@kernel_family
def _round_queries(lanes: int) -> Body:
    measure = _measurer(lanes)

    def body(
        start: int, stop: int, worker: int,
        queries: Pointer, width: int, first_half: Pointer, out: RoundedQueries,
    ) -> None:  # fmt: skip
        for query in range(start, stop):
            row, panel, lane = queries + query * width, query // PANEL, query % PANEL
            scale, length = measure(row, 1, width, first_half, _QUERY_VALUE, _QUERY_LENGTH)
            out.scales[query] = scale
            if math.isnan(scale):
                continue
            values = out.values + 4 * (panel * out.steps * PANEL + lane)
            starts = out.starts + 2 * (panel * out.chunks * PANEL + lane)
            sizes, errors, is_zero = 0.0, 0.0, True
            for at in range(width):
                exact = np.float64(row[at]) * scale
                whole = np.rint(exact)
                values[(at >> 2) * 4 * PANEL + (at & 3)] = np.int64(whole)
                starts[at // CHUNK * 2 * PANEL + (at >> 1 & 1)] -= _OFFSET * np.int64(whole)
                sizes, errors = sizes + abs(whole), errors + (exact - whole) ** 2
                is_zero &= row[at] == 0
            slack = (width + 16) * 2.0**-22
            # With no margin, a query of zeros rules out all its ties.
            out.margins[query] = 0 if is_zero else 0.501 * sizes + 2
            out.errors[query] = math.sqrt(errors) * (1 + slack) + slack * length

    return body


def round_queries(queries: np.ndarray) -> RoundedQueries:
    (count, width), (lanes, first_half) = queries.shape, _layout(queries.dtype)
    panels, steps, chunks = -(-count // PANEL), -(-width // 4), -(-width // CHUNK)
    values = empty((panels, steps, PANEL, 4), np.dtype(np.int8))
    values.fill(0)
    starts = np.zeros((panels, chunks, PANEL, 2), np.int16)
    scales, margins, errors = np.zeros((3, panels * PANEL), FLOAT32)
    out = RoundedQueries(values, starts, scales, margins, errors, steps, chunks)
    tiles = plan(count, item_ns=30 + 2 * width, align=PANEL)
    _round_queries(lanes).run(tiles, queries, width, first_half, out)
    return out


@kernel_family
def _round_items(lanes: int) -> Body:
    measure = _measurer(lanes)

    def body(
        start: int, stop: int, worker: int,
        items: Pointer, count: int, width: int, first_half: Pointer, out: RoundedItems,
    ) -> None:  # fmt: skip
        for block in range(start, stop):
            first, size = block * BLOCK * width, min(BLOCK, count - block * BLOCK)
            rows, values = items + first, out.values + first
            scale, length = measure(rows, size, width, first_half, _ITEM_VALUE, _ITEM_LENGTH)
            out.scales[block], out.lengths[block] = scale, length
            if math.isnan(scale):
                continue
            size *= width
            for at in range(0, size - lanes + 1, lanes):
                store_bytes(values + at, load(rows + at, lanes, 1) * scale + (_OFFSET + 0.5))
            for at in range(size - size % lanes, size):
                keep_loop_rolled()
                store_bytes(values + at, load(rows + at, 1, 1) * scale + (_OFFSET + 0.5))

    return body


def room_for_items(count: int, width: int) -> RoundedItems:
    blocks = -(-count // BLOCK)
    values = empty((blocks * BLOCK * width + 3,), np.dtype(np.uint8))
    return RoundedItems(values, *np.empty((2, blocks), FLOAT32))


def round_items(items: np.ndarray, out: RoundedItems) -> None:
    (count, width), (lanes, first_half) = items.shape, _layout(items.dtype)
    block_bytes = BLOCK * width * items.itemsize
    tiles = plan(-(-count // BLOCK), item_ns=30 + block_bytes / 12, item_bytes=block_bytes)
    _round_items(lanes).run(tiles, items, count, width, first_half, out)
