"""The score of one pair. Every path ends in it, so no result depends on the path or the batch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.backends.cpu.search.heaps import Heaps, offer
from longtail.backends.cpu.shape import native_lanes
from longtail.runtime import host
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch_far
from longtail.runtime.tiling import Plan, plan, plan_rows
from longtail.runtime.vector import fma, full, load, store, total

_VALUES_AHEAD = 1024
# Between these, no square that matters has overflowed or lost bits, even in float32.
_LEAST_SQUARES, _MOST_SQUARES = 2.0**-80, 2.0**80


@helper
def value_at(row: Pointer, at: int) -> float:
    """`row[at]`, but a 16-bit float's value and not its bits."""
    return total(load(row + at, 1, 1))


@helper
def fetch_ahead(row: Pointer, width: int) -> None:
    """For rows that are read in order. The processor's own prefetching stops at each page."""
    for at in range(0, width, host.LINE_BYTES // 4):
        keep_loop_rolled()
        prefetch_far(row + (at + _VALUES_AHEAD))


@functools.cache
def dot_product(lanes: int) -> Callable[..., Any]:
    @helper
    def dot(left: Pointer, right: Pointer, width: int) -> float:
        sums, at = full(left, 0.0, lanes, 4), 0
        while at + 4 * lanes <= width:
            keep_loop_rolled()
            sums = fma(load(left + at, lanes, 4), load(right + at, lanes, 4), sums)
            at += 4 * lanes
        score = total(sums)
        if at + lanes <= width:
            rest = full(left, 0.0, lanes, 1)
            while at + lanes <= width:
                keep_loop_rolled()
                rest = fma(load(left + at, lanes, 1), load(right + at, lanes, 1), rest)
                at += lanes
            score += total(rest)
        while at < width:
            keep_loop_rolled()
            score += value_at(left, at) * value_at(right, at)
            at += 1
        return score

    return dot


@kernel_family
def _score_all(lanes: int) -> Body:
    dot = dot_product(lanes)

    def body(
        start: int, stop: int, worker: int,
        queries: Pointer, rows: Pointer, width: int, first: int, heaps: Heaps,
    ) -> None:  # fmt: skip
        for row in range(start, stop):
            fetch_ahead(rows + row * width, width)
            for query in range(heaps.queries):
                score = dot(queries + query * width, rows + row * width, width)
                offer(heaps, worker, query, first + row, score)

    return body


def plan_scoring(queries: np.ndarray, count: int, cores: int) -> Plan:
    row_bytes = queries.shape[1] * queries.itemsize + 1
    item_ns = row_bytes / 16 + len(queries) * (2 + row_bytes / 100)
    return plan(count, item_ns=item_ns, item_bytes=row_bytes, cores=cores)


def score_all(queries: np.ndarray, rows: np.ndarray, first: int, heaps: Heaps) -> None:
    """Offer every query the items `first` and on, which are `rows`."""
    tiles = plan_scoring(queries, len(rows), len(heaps.indices))
    _score_all(native_lanes(rows.dtype)).run(tiles, queries, rows, rows.shape[1], first, heaps)


@kernel_family
def _to_unit_length(lanes: int) -> Body:
    dot = dot_product(lanes)

    def body(start: int, stop: int, worker: int, x: Pointer, width: int, out: Pointer) -> None:
        for row in range(start, stop):
            source, unit = x + row * width, out + row * width
            fetch_ahead(source, width)
            squares = dot(source, source, width)
            if _LEAST_SQUARES < squares < _MOST_SQUARES:
                factor = total(full(unit, 1 / math.sqrt(squares), 1, 1))
                for at in range(0, width - lanes + 1, lanes):
                    keep_loop_rolled()
                    store(unit + at, load(source + at, lanes, 1) * factor)
                for at in range(width - width % lanes, width):
                    keep_loop_rolled()
                    unit[at] = value_at(source, at) * factor
                continue
            largest = 5e-324  # A row of zeros stays one, and a NaN stays a NaN.
            for at in range(width):
                largest = max(largest, abs(value_at(source, at)))
            for at in range(width):
                unit[at] = value_at(source, at) / largest
            length = max(math.sqrt(dot(unit, unit, width)), 1.0)
            for at in range(width):
                unit[at] /= length

    return body


def unit_rows(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out`, with the rows of `x` at length 1."""
    tiles = plan_rows(x.nbytes, len(x), 0.1)
    _to_unit_length(native_lanes(x.dtype)).run(tiles, x, x.shape[1], out)
    return out
