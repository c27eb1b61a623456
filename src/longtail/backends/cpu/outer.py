"""The weights' gradient: a sum of outer products over all rows, gathered again tile by tile.

Gathering twice costs less than keeping the aggregated features for the backward pass.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu import product
from longtail.backends.cpu.aggregate import by_columns, reduced
from longtail.backends.cpu.product import BLOCK_ROWS, MULTIPLY_ADD_NS, block_multiplier
from longtail.backends.cpu.reduce import edge_ns, prepare
from longtail.backends.cpu.rows import Fold
from longtail.backends.cpu.shape import Registers, native_lanes, panel_start
from longtail.backends.cpu.tiles import Rows, Workspace, row_copier, tile_reader, tile_stride
from longtail.runtime.backend import Aggregation
from longtail.runtime.kernel import Body, helper, kernel, kernel_family
from longtail.runtime.memory import Pointer, prefetch_far
from longtail.runtime.tiling import plan, workers_of
from longtail.runtime.vector import Vector, full, load, load_row, store, where

_TILE_ROWS = 64
# Each chunk of rows has a sum of its own. Their number depends on the work, never on the threads.
_MOST_CHUNKS, _LEAST_CHUNK_ROWS = 64, 512


class _Outer(NamedTuple):
    gradient: Pointer  # [rows, width]
    gate: Pointer  # The same shape, or None: where it is 0 or less, the gradient counts as 0.
    width: int
    panel: int
    tiles: Pointer  # [workers, _TILE_ROWS, stride]; a row is [1 | source | roots | 0 ...].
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
    def read_panel(o: _Outer, gate: Pointer, at: int) -> Vector:
        values, coming = load_row(o.gradient + at, o.panel, lanes, count), _TILE_ROWS * o.width
        for part in range(count):
            prefetch_far(o.gradient + (at + coming + part * lanes))
        if gate is None:
            return values
        for part in range(count):
            prefetch_far(gate + (at + coming + part * lanes))
        return where(load_row(gate + at, o.panel, lanes, count) <= 0.0, 0.0, values)

    def body(
        start: int, stop: int, worker: int, source: Any, row_cost: int, roots: Rows, o: _Outer
    ) -> None:
        tile, b = o.tiles + worker * _TILE_ROWS * o.stride, o.panels + worker * _TILE_ROWS * span
        chunk_sums = o.sums + start // o.chunk * o.sums_stride
        for i in range(o.sums_stride):
            chunk_sums[i] = 0
        for row in range(_TILE_ROWS):
            tile[row * o.stride] = 1
        first, end = find_rows(source, row_cost, start, stop)
        while first < end:
            rows = min(_TILE_ROWS, end - first)
            if source.width:
                read_rows(source, first, first + rows, tile + 1, o.stride)
            if roots.width:
                copy_rows(roots, first, first + rows, tile + (1 + source.width), o.stride)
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


@kernel
def _add_chunks(
    start: int, chunks: int, worker: int,
    o: _Outer, columns: Pointer, span: int, results: tuple[tuple[Pointer, int], ...],
) -> None:  # fmt: skip
    """Add up the chunks' sums in order, and deal the panels' rows out to the results."""
    for chunk in range(1, chunks):
        for i in range(o.sums_stride):
            o.sums[i] += o.sums[chunk * o.sums_stride + i]
    for panel in range(o.sums_stride // (o.depth * span)):
        sums, chosen = o.sums + panel * o.depth * span, columns + panel * span
        for result, rows in results:
            for row in range(rows):
                for lane in range(span):
                    result[row * o.width + chosen[lane]] = sums[lane]
                sums = sums + span


@functools.lru_cache(maxsize=128)
def _layout(fold: Fold | None, used: int, width: int, dtype: np.dtype) -> tuple[Any, ...]:
    depth, columns = -(-used // BLOCK_ROWS) * BLOCK_ROWS, product.packed_columns(width, dtype)
    (registers, panel), stride = product.output_panels(width, dtype), tile_stride(depth, dtype)
    sizes = _TILE_ROWS * stride, _TILE_ROWS * columns.shape[1], depth * columns.size
    code = _accumulate(fold, registers, native_lanes(dtype))
    return code, depth, columns, panel, stride, Workspace(dtype, *sizes)


def outer_products(
    rows: Aggregation | np.ndarray | None, roots: np.ndarray | None, root_rows: np.ndarray | None,
    gradient: np.ndarray, gate: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    if isinstance(rows, Aggregation) and (reduce := by_columns(rows)):
        rows = reduced(rows, reduce)
    (size, width), dtype, fold = gradient.shape, gradient.dtype, None
    source: Any = Rows(gradient, None, 0)
    kept = source if roots is None else Rows(roots, root_rows, roots.shape[1])
    if isinstance(rows, np.ndarray):
        source = Rows(rows, None, rows.shape[1])
    elif rows is not None and rows.x.shape[1]:
        fold, source = prepare(rows)
    bias, weight = np.zeros(width, dtype), np.zeros((source.width, width), dtype)
    self_weight, used = np.zeros((kept.width, width), dtype), 1 + source.width + kept.width
    if gradient.size:
        code, depth, columns, panel, stride, workspace = _layout(fold, used, width, dtype)
        cost, row_cost, unit_ns = size, 0, 5 + depth * width * MULTIPLY_ADD_NS
        if fold is not None:
            row_ns, unit_ns = unit_ns, edge_ns(source.width * source.x.itemsize)
            row_cost = max(1, round(row_ns / unit_ns))
            cost = source.columns.size + size * row_cost
        chunk = -(-cost // max(1, min(_MOST_CHUNKS, size // _LEAST_CHUNK_ROWS)))
        tasks = plan(cost, item_ns=unit_ns, align=chunk, queued=True) if chunk < cost else cost
        workers, chunks = workers_of(tasks), -(-cost // chunk)
        tiles, panels, sums = space = workspace.take(workers, workers, chunks)
        layout = width, panel, tiles, stride, panels, depth, chunk, sums, sums.shape[1]
        o = _Outer(gradient, gate, *layout)
        code.run(tasks, source, row_cost, kept, o)
        results = (bias, 1), (weight, source.width), (self_weight, kept.width)
        _add_chunks.run(chunks, o, columns, columns.shape[1], results)
        workspace.give_back(space)
    return bias, weight, self_weight
