"""The fused kernel: a tile of rows is gathered, multiplied and finished while it is cached."""

import math
from typing import Any, NamedTuple

from longtail.backends.cpu.lookahead import BURST_STEPS, lookahead
from longtail.backends.cpu.product import BLOCK_ROWS, block_multiplier
from longtail.backends.cpu.rows import Fold
from longtail.backends.cpu.shape import Registers, panel_start
from longtail.backends.cpu.tiles import Rows, row_copier, row_normalizer, tile_reader
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, prefetch_values
from longtail.runtime.streaming import end_streaming
from longtail.runtime.vector import load, load_row, store_row, stream, where


class Product(NamedTuple):
    """The run-time arguments of a tile's product. The tile's rows are [gathered | roots]."""

    packed: Pointer  # The weights, with the bias as their first row.
    depth: int
    width: int
    panel: int
    floor: float  # 0 for relu, or else -inf.
    scratch: Pointer  # [workers, tile_rows, stride]; a row is [inputs | addend | unnormalised].
    tile_rows: int
    stride: int
    addend_at: int
    unnormalized_at: int
    bursts: int  # Of prefetches, in one tile's product.
    most_edges: int
    streams: bool
    fetches_output: bool  # A panel ahead, or its stores would wait for their lines one by one.


def _tile_multiplier(fetched: Fold | None, registers: Registers, has_addend: bool) -> Any:
    lanes, count = registers
    multiply, (_, fetch) = block_multiplier(registers), lookahead(fetched)
    overlaps, span = fetched is not None, lanes * count

    @helper
    def multiply_tile(
        p: Product, tile: Pointer, rows: int, floor: float, out: Pointer, stride: int, coming: Any
    ) -> None:
        source, edge, last_edge = coming  # The next tile's edges, to prefetch along the way.
        nominal, b, burst = 0, p.packed, (last_edge - edge + p.bursts - 1) // max(p.bursts, 1)
        while nominal < p.width:
            at = panel_start(nominal, p.panel, p.width)
            for row in range(0, rows, BLOCK_ROWS):
                a, bias = tile + row * p.stride, load(b, lanes, count)
                sums = bias, bias, bias, bias, bias, bias
                if p.fetches_output:
                    for i in range(BLOCK_ROWS):
                        prefetch_values(out + ((row + i) * stride + at + p.panel), span)
                if has_addend:
                    c = a + (p.addend_at + at)
                    sums = (
                        bias + load_row(c, p.panel, lanes, count),
                        bias + load_row(c + p.stride, p.panel, lanes, count),
                        bias + load_row(c + 2 * p.stride, p.panel, lanes, count),
                        bias + load_row(c + 3 * p.stride, p.panel, lanes, count),
                        bias + load_row(c + 4 * p.stride, p.panel, lanes, count),
                        bias + load_row(c + 5 * p.stride, p.panel, lanes, count),
                    )
                if overlaps:
                    for k in range(0, p.depth, BURST_STEPS):
                        fetch(source, edge, min(edge + burst, last_edge))
                        weights, steps = b + (k + 1) * lanes * count, min(BURST_STEPS, p.depth - k)
                        sums = multiply(sums, a + k, p.stride, 1, weights, steps)
                        edge += burst
                else:
                    sums = multiply(sums, a, p.stride, 1, b + lanes * count, p.depth)
                target, left = out + (row * stride + at), rows - row
                _put(target, p, floor, sums[0], left > 0)
                _put(target + stride, p, floor, sums[1], left > 1)
                _put(target + 2 * stride, p, floor, sums[2], left > 2)
                _put(target + 3 * stride, p, floor, sums[3], left > 3)
                _put(target + 4 * stride, p, floor, sums[4], left > 4)
                _put(target + 5 * stride, p, floor, sums[5], left > 5)
            nominal, b = nominal + p.panel, b + (p.depth + 1) * lanes * count

    return multiply_tile


@helper
def _put(target: Pointer, p: Product, floor: float, values: Any, wanted: bool) -> None:
    if wanted:
        values = where(values < floor, floor, values)
        if p.streams:
            stream(target, values)
        else:
            store_row(target, p.panel, values)


@kernel_family
def layer_kernel(
    fold: Fold | None, has_addend: bool, registers: Registers, lanes: int, normalizes: bool,
    overlaps: bool,
) -> Body:  # fmt: skip
    """With `has_addend` the source is multiplied already, and is added to the roots' product."""
    ahead = fold if overlaps else None
    (find_rows, read_rows), (open_edges, _) = tile_reader(fold, lanes), lookahead(ahead)
    multiply_tile = _tile_multiplier(ahead, registers, has_addend)
    copy_rows, normalize = row_copier(lanes), row_normalizer(registers.lanes)

    def body(
        start: int, stop: int, worker: int,
        source: Any, row_cost: int, roots: Rows, p: Product, out: Pointer,
    ) -> None:  # fmt: skip
        tile = p.scratch + worker * p.tile_rows * p.stride
        gathered, staged = tile + (p.addend_at if has_addend else 0), tile + p.unnormalized_at
        first, end = find_rows(source, row_cost, start, stop)
        fetched = 0
        while first < end:
            last = min(first + p.tile_rows, end)
            read_rows(source, first, last, gathered, p.stride, fetched)
            if roots.width:
                copy_rows(roots, first, last, tile + (p.depth - roots.width), p.stride)
            edge, fetched = open_edges(source, last, min(last + p.tile_rows, end), p.most_edges)
            rows, target, coming = last - first, out + first * p.width, (source, edge, fetched)
            if normalizes:
                multiply_tile(p, tile, rows, -math.inf, staged, p.stride, coming)
                for i in range(rows):
                    normalize(staged + i * p.stride, p.width, p.floor, target + i * p.width)
            else:
                multiply_tile(p, tile, rows, p.floor, target, p.width, coming)
            first = last
        end_streaming()

    return body
