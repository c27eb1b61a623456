"""A product of bytes that scores only the pairs which might beat a query's worst item so far."""

from typing import Any

import numpy as np

from longtail.backends.cpu.search.heaps import Heaps, offer
from longtail.backends.cpu.search.rounding import BLOCK, CHUNK, PANEL, RoundedItems, RoundedQueries
from longtail.backends.cpu.search.scores import dot_product
from longtail.backends.cpu.shape import native_lanes
from longtail.runtime.integers import (
    add_byte_products,
    add_integers,
    add_pairs,
    as_float32,
    failed_lanes,
    trailing_zeros,
)
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, stack_array
from longtail.runtime.tiling import plan
from longtail.runtime.vector import load, where

_LANES = PANEL // 2
_WORDS, _BYTES = 2 * _LANES, 4 * _LANES
_STEPS = CHUNK // 4


@helper
def _chunk_products(
    items: Pointer, width: int, values: Pointer, steps: int, starts: Pointer
) -> Any:
    """A block of items by a panel of queries, four columns in a step."""
    a = b = c = d = e = f = load(starts, _WORDS, 2)
    for _ in range(steps):
        keep_loop_rolled()
        panel = load(values, _BYTES, 2)
        a = add_byte_products(a, items, panel)
        b = add_byte_products(b, items + width, panel)
        c = add_byte_products(c, items + 2 * width, panel)
        d = add_byte_products(d, items + 3 * width, panel)
        e = add_byte_products(e, items + 4 * width, panel)
        f = add_byte_products(f, items + 5 * width, panel)
        items, values = items + 4, values + 4 * PANEL
    return add_pairs(a), add_pairs(b), add_pairs(c), add_pairs(d), add_pairs(e), add_pairs(f)


@helper
def _added(x: Any, y: Any) -> Any:
    return (
        add_integers(x[0], y[0]), add_integers(x[1], y[1]), add_integers(x[2], y[2]),
        add_integers(x[3], y[3]), add_integers(x[4], y[4]), add_integers(x[5], y[5]),
    )  # fmt: skip


@helper
def _highest(a: Any, b: Any, c: Any) -> Any:
    higher = where(a > b, a, b)
    return where(higher > c, higher, c)


@helper
def _above(sums: Any, limit: Any, lanes: int) -> int:
    """Which of the first `lanes` exceed their limit, as bits. All exceed a NaN."""
    return failed_lanes(as_float32(sums) <= limit) & ((1 << lanes) - 1)


@kernel_family
def _screen(lanes: int, is_wide: bool) -> Body:
    dot = dot_product(lanes)

    def body(
        start: int, stop: int, worker: int,
        queries: Pointer, q: RoundedQueries, rows: Pointer, r: RoundedItems, count: int,
        width: int, first: int, heaps: Heaps, parts: int,
    ) -> None:  # fmt: skip
        bars, passed = stack_array(np.float32, PANEL), stack_array(np.int64, BLOCK)
        panels, blocks = -(-heaps.queries // PANEL), -(-count // BLOCK)
        for task in range(start, stop):
            part, panel = task // panels, task % panels
            worst = heaps.scores + part * heaps.queries * heaps.k
            base, size = panel * PANEL, min(PANEL, heaps.queries - panel * PANEL)
            values, starts = q.values + 4 * base * q.steps, q.starts + 2 * base * q.chunks
            for lane in range(PANEL):
                query = base + min(lane, size - 1)
                bars[lane] = worst[query * heaps.k] * q.scales[query]
            for block in range(part * blocks // parts, (part + 1) * blocks // parts):
                items = r.values + block * BLOCK * width
                sums = _chunk_products(items, width, values, min(q.steps, _STEPS), starts)
                for chunk in range(1, q.chunks if is_wide else 1):
                    more = _chunk_products(
                        items + chunk * CHUNK, width, values + chunk * CHUNK * PANEL,
                        min(q.steps - chunk * _STEPS, _STEPS), starts + chunk * 2 * PANEL,
                    )  # fmt: skip
                    sums = _added(sums, more)
                # Items come in order, so a tie loses.
                limit = load(bars, _LANES, 2) * r.scales[block] - load(q.margins + base, _LANES, 2)
                limit -= load(q.errors + base, _LANES, 2) * r.lengths[block]
                a, b, c, d, e, f = sums
                if not _above(_highest(a, b, _highest(c, d, where(e > f, e, f))), limit, size):
                    continue
                passed[0], passed[1] = _above(a, limit, size), _above(b, limit, size)
                passed[2], passed[3] = _above(c, limit, size), _above(d, limit, size)
                passed[4], passed[5] = _above(e, limit, size), _above(f, limit, size)
                for row in range(block * BLOCK, min(block * BLOCK + BLOCK, count)):
                    left = passed[row - block * BLOCK]
                    while left:
                        lane, left = trailing_zeros(left), left & (left - 1)
                        query = base + lane
                        score = dot(queries + query * width, rows + row * width, width)
                        offer(heaps, part, query, first + row, score)
                        bars[lane] = worst[query * heaps.k] * q.scales[query]

    return body


def screen(
    queries: np.ndarray, rounded_queries: RoundedQueries, rows: np.ndarray,
    rounded_rows: RoundedItems, first: int, heaps: Heaps,
) -> None:  # fmt: skip
    """Offer each query those of the items `first` and on, which are `rows`, that may matter."""
    (count, width), parts = rows.shape, len(heaps.indices)
    task_ns = count * (3 + width / 10) / parts
    tiles = plan(parts * len(rounded_queries.values), item_ns=task_ns, queued=parts == 1)
    _screen(native_lanes(rows.dtype), width > CHUNK).run(
        tiles, queries, rounded_queries, rows, rounded_rows, count, width, first, heaps, parts
    )
