"""Fetching the next tile's rows during this tile's product, so memory and arithmetic overlap."""

import functools
from typing import Any, NamedTuple

from longtail.graph.cpu.tiles import Rows
from longtail.runtime import host
from longtail.runtime.kernel import helper
from longtail.runtime.memory import keep_loop_rolled, prefetch
from longtail.segments.rows import Fold, Gather, panel_prefetcher
from longtail.segments.shape import panel_start

# Steps of the product from one burst of fetches to the next, and the lines in a burst: all that
# memory delivers in that time, or so few that they leave miss buffers for the product's own loads.
_BURST_STEPS, _LINES_PER_BURST = (20, 96) if host.PREFETCHES_DEEPLY else (28, 7)


def waits_on_memory(source: Any) -> bool:
    """From the L3 cache rows come fast enough that looking ahead costs more than it saves."""
    return isinstance(source, Gather) and source.x.nbytes > min(2 * host.L3_BYTES, 128 << 20)


class Pace(NamedTuple):
    """How one tile's product is interleaved with fetches."""

    bursts: int
    steps: int  # Of the product, after each burst.
    most_edges: int  # What there is time for, and the cache keeps.


def pace(source: Any, blocks: int, depth: int) -> Pace:
    """For a product of so many register blocks, each of `depth` steps."""
    if not waits_on_memory(source):
        return Pace(1, 1, 0)
    lines = source.width * source.x.itemsize // host.LINE_BYTES + 1
    steps = _BURST_STEPS * -(-lines // _LINES_PER_BURST)  # A burst is at least a row.
    bursts = max(1, blocks * -(-depth // steps))
    most_lines = min(bursts * max(lines, _LINES_PER_BURST), host.L2_BYTES // 2 // host.LINE_BYTES)
    return Pace(bursts, steps, most_lines // lines)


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
