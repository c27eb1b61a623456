"""The layer's forward pass: which order is cheaper, and how the fused kernel is launched."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from longtail.backends.cpu import product
from longtail.backends.cpu.aggregate import by_columns, reduced
from longtail.backends.cpu.fused import Product, layer_kernel
from longtail.backends.cpu.lookahead import BURST_STEPS, looks_ahead, most_edges
from longtail.backends.cpu.product import BLOCK_ROWS, MULTIPLY_ADD_NS, pack
from longtail.backends.cpu.reduce import balance, edge_ns, prepare, task_ns
from longtail.backends.cpu.rows import Fold, Gather
from longtail.backends.cpu.shape import fills_lines, native_lanes
from longtail.backends.cpu.tiles import Rows, Workspace, tile_stride
from longtail.runtime import host, recycling
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation, Dense, Segments
from longtail.runtime.kernel import Kernel
from longtail.runtime.tiling import Plan, is_small, plan, workers_of

_MOST_ROWS = (8 if host.VECTOR_BYTES == 64 else 4) * BLOCK_ROWS  # Fewer are quicker on Zen 3.
_STREAM_FROM_BYTES = 8 << 20


class _Layout(NamedTuple):
    """All of a launch that depends on widths and options alone."""

    kernel: Kernel
    columns: np.ndarray
    panel: int
    stride: int
    addend_at: int
    unnormalized_at: int
    block_bursts: int
    space: Workspace  # A worker's tile, and the packed weights.


@functools.lru_cache(maxsize=128)
def _layout(
    fold: Fold | None, depth: int, width: int, dtype: np.dtype, has_addend: bool, normalize: bool,
    overlaps: bool,
) -> _Layout:  # fmt: skip
    addend_at = tile_stride(depth, dtype)
    unnormalized_at = addend_at + (tile_stride(width, dtype) if has_addend else 0)
    stride = tile_stride(unnormalized_at + (width if normalize else 0), dtype)
    registers, panel = product.output_panels(width, dtype)
    kernel = layer_kernel(fold, has_addend, registers, native_lanes(dtype), normalize, overlaps)
    columns = product.packed_columns(width, dtype)
    bursts = -(-depth // BURST_STEPS) * -(-width // panel)
    space = Workspace(dtype, _MOST_ROWS * stride, (depth + 1) * columns.size)
    return _Layout(kernel, columns, panel, stride, addend_at, unnormalized_at, bursts, space)


def _tile_rows(source: Any) -> int:
    """As many as reuse the weights well, unless their neighbours' rows would crowd the L2 cache."""
    per_row = (1 + source.columns.size) / source.num_rows * source.width * source.x.itemsize
    blocks = int(host.L2_BYTES / 12 / per_row / BLOCK_ROWS)
    return min(_MOST_ROWS, BLOCK_ROWS * max(2, blocks))


def _is_streamed(out: np.ndarray, panel: int) -> bool:
    """A line that is streamed in parts goes to memory once for each, and lone lines go slowly."""
    is_long = panel * out.itemsize > host.LINE_BYTES
    return out.nbytes >= _STREAM_FROM_BYTES and is_long and fills_lines(out, panel)


def _run(
    tasks: Plan | int, row_cost: int, fold: Fold | None, source: Gather | Rows, has_addend: bool,
    roots: Rows, dense: Dense, out: np.ndarray,
) -> None:  # fmt: skip
    weight, self_weight, bias, normalize, relu = dense
    width, dtype, overlaps = out.shape[1], accumulator(out.dtype), looks_ahead(source)
    depth = roots.width + (0 if has_addend else len(weight))
    at = _layout(fold, depth, width, dtype, has_addend, normalize, overlaps)
    tile_rows = _tile_rows(source) if overlaps else _MOST_ROWS
    scratch, packed = space = at.space.take(workers_of(tasks), 1)
    pack(bias, None if has_addend else weight, self_weight, at.columns, packed)
    bursts = tile_rows // BLOCK_ROWS * at.block_bursts
    streams = not normalize and _is_streamed(out, at.panel)
    job = Product(
        packed, depth, width, at.panel, 0.0 if relu else -math.inf, scratch, tile_rows, at.stride,
        at.addend_at, at.unnormalized_at, bursts, most_edges(source, bursts) if overlaps else 0,
        streams, out.nbytes > host.L2_BYTES and not (streams or normalize),
    )  # fmt: skip
    at.kernel.run(tasks, source, row_cost, roots, job, out)
    at.space.give_back(space)


def _roots(x: np.ndarray, roots: Any, index: np.ndarray | None, dense: Dense) -> Rows:
    if dense.self_weight is None:
        return Rows(x, index, 0)
    return Rows(roots, index, len(dense.self_weight))


def _row_ns(depth: int, width: int) -> float:
    return 5 + (depth + 8) * width * MULTIPLY_ADD_NS


def _row_tasks(size: int, row_ns: float) -> Plan | int:
    if is_small(size * row_ns):
        return size
    tiles = math.ceil(task_ns(size * row_ns, row_ns) / row_ns / _MOST_ROWS)
    return plan(size, item_ns=row_ns, align=tiles * _MOST_ROWS, queued=True)


def multiply(
    x: np.ndarray, dense: Dense, roots: np.ndarray | None = None,
    allocate: Callable[..., np.ndarray] = recycling.empty,
) -> np.ndarray:  # fmt: skip
    (size, depth), width = x.shape, dense.weight.shape[1]
    out, root_rows = allocate((size, width), accumulator(x.dtype)), _roots(x, roots, None, dense)
    if out.size:
        tasks = _row_tasks(size, _row_ns(depth + root_rows.width, width))
        _run(tasks, 0, None, Rows(x, None, depth), False, root_rows, dense, out)
    return out


def multiplies_first(
    segments: Segments, reduce: str, inputs: int, outputs: int, item_bytes: int
) -> bool:
    """Whether it is cheaper to multiply every source and gather the narrower results."""
    if reduce in ("max", "min"):
        return False
    product_ns = inputs * outputs * MULTIPLY_ADD_NS
    wide, narrow = edge_ns(inputs * item_bytes), edge_ns(outputs * max(item_bytes, 4))
    gather_first = segments.num_edges * wide + segments.num_rows * product_ns
    multiply_first = segments.num_edges * narrow + segments.num_sources * (product_ns + 4 * narrow)
    return multiply_first < gather_first


def scatters_first(segments: Segments, inputs: int, outputs: int, uses: int) -> bool:
    product_ns = inputs * outputs * MULTIPLY_ADD_NS
    scatter = segments.num_edges * edge_ns(4 * outputs) + uses * segments.num_sources * product_ns
    gather = uses * (segments.num_edges * edge_ns(4 * inputs) + segments.num_rows * product_ns)
    return scatter < gather


def apply_layer(a: Aggregation, dense: Dense, out: np.ndarray) -> None:
    if not out.size:
        return
    segments, x, reduce, weights, roots = a
    (inputs, outputs), root_rows = dense.weight.shape, _roots(x, roots, segments.root_rows, dense)
    multiplied = inputs == 0 or multiplies_first(segments, reduce, inputs, outputs, x.itemsize)
    if multiplied:
        products = root_products = multiply(x, Dense(dense.weight), None, recycling.scratch)
        if reduce == "gcn" and roots is not x:
            root_products = multiply(cast(np.ndarray, roots), Dense(dense.weight))
        a = Aggregation(segments, products, reduce, weights, root_products)
    row_ns = _row_ns(root_rows.width + (0 if multiplied else inputs), outputs)
    if (reduce_columns := by_columns(a)) is None:
        fold, gather = prepare(a)
        tasks, row_cost = balance(segments, edge_ns(gather.width * a.x.itemsize), row_ns)
        _run(tasks, row_cost, fold, gather, multiplied, root_rows, dense, out)
    elif multiplied and dense.self_weight is None and not dense.normalize:
        reduce_columns(a, out, dense.bias, dense.relu)
    else:
        rows = Rows(reduced(a, reduce_columns), None, a.x.shape[1])
        _run(_row_tasks(len(out), row_ns), 0, None, rows, multiplied, root_rows, dense, out)
