"""Fetching the next tile's rows during this tile's product, so memory and arithmetic overlap."""

import functools
from typing import Any

from longtail.backends.cpu.rows import Fold, Gather, panel_prefetcher
from longtail.backends.cpu.shape import panel_start
from longtail.backends.cpu.tiles import Rows
from longtail.runtime import host
from longtail.runtime.kernel import helper
from longtail.runtime.memory import keep_loop_rolled, prefetch

BURST_STEPS = 20  # Steps of the product from one burst of fetches to the next.
_LINES_PER_BURST = 96  # A little more than memory delivers in that time.


def looks_ahead(source: Any) -> bool:
    """It does not pay for rows in the L3 cache, nor where prefetches would stall the product."""
    can_fetch = host.PREFETCHES_DEEPLY and isinstance(source, Gather)
    return can_fetch and source.x.nbytes > min(2 * host.L3_BYTES, 128 << 20)


def most_edges(source: Any, bursts: int) -> int:
    """How many edges to fetch during a product: what there is time for, and the cache keeps."""
    lines = source.width * source.x.itemsize // host.LINE_BYTES + 1
    return min(bursts * _LINES_PER_BURST, host.L2_BYTES // 2 // host.LINE_BYTES) // lines


@helper
def _open(g: Gather, first: int, last: int, most: int) -> tuple[int, int]:
    begin = g.indptr[first]
    end = min(g.indptr[last], begin + most)
    # A prefetch that misses the TLB holds up the instructions behind it. Here, one line of each
    # row, the misses overlap each other; within the product each would stall it alone.
    for edge in range(begin, end):
        keep_loop_rolled()
        prefetch(g.x + g.columns[edge] * g.width)
    return begin, end


@helper
def _nothing(rows: Rows, first: int, last: int, most: int = 0) -> tuple[int, int]:
    return 0, 0


@functools.cache
def lookahead(fold: Fold | None) -> tuple[Any, Any]:
    """`open(source, first, last, most)` picks edges of those rows; `fetch(source, begin, end)`."""
    if fold is None:
        return _nothing, _nothing
    fetch_panel = panel_prefetcher(fold)

    @helper
    def fetch(g: Gather, begin: int, end: int) -> None:
        for edge in range(begin, end):
            row, nominal = g.x + g.columns[edge] * g.width, 0
            while nominal < g.width:
                keep_loop_rolled()
                fetch_panel(row + panel_start(nominal, g.panel, g.width), g.panel)
                nominal += g.panel

    return _open, fetch
