"""The weights' gradient: a sum of outer products over all rows, gathered again tile by tile.

Gathering twice costs less than keeping the aggregated features for the backward pass.
"""

from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.product import (
    BLOCK_ROWS,
    MULTIPLY_ADD_NS,
    block_multiplier,
    output_panels,
    packed_columns,
)
from longtail.backends.cpu.reduce import edge_ns
from longtail.backends.cpu.rows import Fold, Gather
from longtail.backends.cpu.shape import Registers, native_lanes, panel_start
from longtail.backends.cpu.tiles import Rows, row_copier, tile_reader, tile_stride
from longtail.runtime.arrays import empty
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, prefetch_far
from longtail.runtime.tiling import plan
from longtail.runtime.vector import Vector, full, load, load_row, store, where

_TILE_ROWS = 64
# Each chunk of rows has a sum of its own. Their number depends on the work, never on the threads.
_MOST_CHUNKS, _LEAST_CHUNK_ROWS = 64, 512


class Outer(NamedTuple):
    gradient: Pointer  # [rows, width]
    gate: Pointer  # The same shape, or None: where it is 0 or less, the gradient counts as 0.
    width: int
    panel: int
    tiles: Pointer  # [workers, _TILE_ROWS, stride]; a row is [1 | source | own | 0 ...].
    stride: int
    panels: Pointer  # [workers, _TILE_ROWS, lanes * count]: one panel of the tile's gradient.
    depth: int  # The used part of a tile's row, rounded up to whole blocks.
    chunk: int
    sums: Pointer  # [chunks, panels, depth, lanes * count]
    sums_stride: int


@kernel_family
def _accumulate(fold: Fold | None, registers: Registers, native: int) -> Body:
    lanes, count = registers
    span = lanes * count
    find_rows, read_rows = tile_reader(fold, native)
    copy_rows, multiply = row_copier(native), block_multiplier(registers)

    @helper
    def read_panel(o: Outer, gate: Pointer, at: int) -> Vector:
        values, coming = load_row(o.gradient + at, o.panel, lanes, count), _TILE_ROWS * o.width
        for part in range(count):
            prefetch_far(o.gradient + (at + coming + part * lanes))
        if gate is None:
            return values
        for part in range(count):
            prefetch_far(gate + (at + coming + part * lanes))
        return where(load_row(gate + at, o.panel, lanes, count) <= 0.0, 0.0, values)

    def body(
        start: int, stop: int, worker: int, source: Any, row_cost: int, own: Rows, o: Outer
    ) -> None:
        tile, b = o.tiles + worker * _TILE_ROWS * o.stride, o.panels + worker * _TILE_ROWS * span
        chunk_sums = o.sums + start // o.chunk * o.sums_stride
        for i in range(o.sums_stride):
            chunk_sums[i] = 0
        first, end = find_rows(source, row_cost, start, stop)
        while first < end:
            rows = min(_TILE_ROWS, end - first)
            if source.width:
                read_rows(source, first, first + rows, tile + 1, o.stride)
            if own.width:
                copy_rows(own, first, first + rows, tile + (1 + source.width), o.stride)
            nominal, sums = 0, chunk_sums
            while nominal < o.width:
                at = first * o.width + panel_start(nominal, o.panel, o.width)
                for row in range(rows):
                    store(b + row * span, read_panel(o, o.gate, at + row * o.width))
                for k in range(0, o.depth, BLOCK_ROWS):
                    zero = full(b, 0.0, lanes, count)
                    block = (zero, zero, zero, zero, zero, zero)
                    for part in multiply(block, tile + k, 1, o.stride, b, rows):
                        store(sums, load(sums, lanes, count) + part)
                        sums = sums + span
                nominal += o.panel
            first += rows

    return body


def outer_products(
    fold: Fold | None, source: Gather | Rows, own: Rows, gradient: np.ndarray,
    gate: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """`(gradient.sum(0), source.T @ gradient, own.T @ gradient)`. A width of 0 leaves one out.

    `gate` is the output of a relu that the gradient has yet to pass.
    """
    (rows, width), dtype = gradient.shape, gradient.dtype
    used = 1 + source.width + own.width
    result = np.zeros((used, width), dtype)
    if gradient.size:
        depth = -(-used // BLOCK_ROWS) * BLOCK_ROWS
        row_ns = 5 + depth * width * MULTIPLY_ADD_NS
        cost, row_cost, unit_ns = rows, 0, row_ns
        if isinstance(source, Gather):
            unit_ns = edge_ns(source.width * source.x.itemsize)
            row_cost = max(1, round(row_ns / unit_ns))
            cost = source.columns.size + rows * row_cost
        chunks = max(1, min(_MOST_CHUNKS, rows // _LEAST_CHUNK_ROWS))
        tasks = plan(cost, item_ns=unit_ns, align=-(-cost // chunks), queued=True)

        registers, panel = output_panels(width, dtype)
        columns = packed_columns(width, dtype)
        tiles = empty((tasks.workers, _TILE_ROWS, tile_stride(depth, dtype)), dtype)
        tiles[..., 0], tiles[..., used:] = 1, 0
        sums = empty((tasks.tiles, len(columns), depth, columns.shape[1]), dtype)
        outer = Outer(
            gradient=gradient,
            gate=gate,
            width=width,
            panel=panel,
            tiles=tiles,
            stride=tiles.shape[2],
            panels=empty((tasks.workers, _TILE_ROWS, columns.shape[1]), dtype),
            depth=depth,
            chunk=tasks.tile,
            sums=sums,
            sums_stride=sums[0].size,
        )
        _accumulate(fold, registers, native_lanes(dtype)).run(tasks, source, row_cost, own, outer)
        for chosen, values in zip(columns, sums.sum(axis=0), strict=True):
            result[:, chosen] = values[:used]
    # Copies, because a torch operator's outputs may not share memory.
    bias, weight, self_weight = (part.copy() for part in np.split(result, [1, 1 + source.width]))
    return bias[0], weight, self_weight
