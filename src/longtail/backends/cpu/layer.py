"""The layer's forward pass: which order is cheaper, and how the fused kernel is launched."""

import math
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.fused import Product, layer_kernel
from longtail.backends.cpu.lookahead import BURST_STEPS, looks_ahead, most_edges
from longtail.backends.cpu.product import BLOCK_ROWS, MULTIPLY_ADD_NS, output_panels, pack
from longtail.backends.cpu.reduce import balance, edge_ns, prepare
from longtail.backends.cpu.rows import Fold, Gather
from longtail.backends.cpu.shape import native_lanes
from longtail.backends.cpu.tiles import Rows, tile_stride
from longtail.runtime import host
from longtail.runtime.arrays import accumulator, convert, empty
from longtail.runtime.entry import fills_lines
from longtail.runtime.tiling import Plan, plan
from longtail.segments.structure import Segments

_MOST_ROWS = 8 * BLOCK_ROWS
_STREAM_FROM_BYTES = 8 << 20


class Layer(NamedTuple):
    weight: np.ndarray
    self_weight: np.ndarray | None = None
    bias: np.ndarray | None = None
    normalize: bool = False
    relu: bool = False


def _tile_rows(source: Any) -> int:
    """As many as reuse the weights well, unless their neighbours' rows would crowd the L2 cache."""
    if not looks_ahead(source):
        return _MOST_ROWS
    per_row = (1 + source.columns.size) / source.num_rows * source.width * source.x.itemsize
    blocks = int(host.L2_BYTES / 12 / per_row / BLOCK_ROWS)
    return min(_MOST_ROWS, BLOCK_ROWS * max(2, blocks))


def _run(
    tasks: Plan, row_cost: int, fold: Fold | None, source: Gather | Rows, has_addend: bool,
    own: Rows, layer: Layer, out: np.ndarray,
) -> None:  # fmt: skip
    width, dtype = out.shape[1], accumulator(out.dtype)
    bias = np.zeros(width, dtype) if layer.bias is None else layer.bias
    matrices = (bias[None], None if has_addend else layer.weight, layer.self_weight)
    stacked = np.concatenate([convert(matrix, dtype) for matrix in matrices if matrix is not None])
    depth = len(stacked) - 1
    addend_at = tile_stride(depth, dtype)
    unnormalized_at = addend_at + (tile_stride(width, dtype) if has_addend else 0)
    stride = tile_stride(unnormalized_at + (width if layer.normalize else 0), dtype)
    tile_rows = _tile_rows(source)
    scratch = empty((tasks.workers, tile_rows, stride), dtype)
    scratch.fill(0)  # Spare rows of a block are multiplied too, and stray subnormals are slow.
    registers, panel = output_panels(width, dtype)
    bursts = tile_rows // BLOCK_ROWS * -(-depth // BURST_STEPS) * -(-width // panel)
    # A line that is streamed in parts goes to memory once for each.
    whole_lines = fills_lines(out, panel)
    product = Product(
        packed=pack(stacked),
        depth=depth,
        width=width,
        panel=panel,
        floor=0.0 if layer.relu else -math.inf,
        scratch=scratch,
        tile_rows=tile_rows,
        stride=stride,
        addend_at=addend_at,
        unnormalized_at=unnormalized_at,
        bursts=bursts,
        most_edges=most_edges(source, bursts),
        streams=out.nbytes >= _STREAM_FROM_BYTES and whole_lines and not layer.normalize,
    )
    if layer.self_weight is None:
        own = own._replace(width=0)
    lanes, overlaps = native_lanes(dtype), looks_ahead(source)
    kernel = layer_kernel(fold, has_addend, registers, lanes, layer.normalize, overlaps)
    kernel.run(tasks, source, row_cost, own, product, out)


def _row_ns(layer: Layer, has_addend: bool) -> float:
    depth, width = layer.weight.shape
    own_depth = 0 if layer.self_weight is None else len(layer.self_weight)
    return 5 + ((0 if has_addend else depth) + own_depth + 8) * width * MULTIPLY_ADD_NS


def multiply(x: np.ndarray, layer: Layer, own: np.ndarray | None = None) -> np.ndarray:
    """A layer without a graph, in the accumulator's type: `x @ weight + own @ self_weight`."""
    out = empty((len(x), layer.weight.shape[1]), accumulator(x.dtype))
    if out.size:
        row_ns = _row_ns(layer, False)
        tasks = plan(len(x), item_ns=row_ns, align=_MOST_ROWS * int(1 + 1000 / row_ns), queued=True)
        own = x if own is None else own
        source, own_rows = Rows(x, None, x.shape[1]), Rows(own, None, own.shape[1])
        _run(tasks, 0, None, source, False, own_rows, layer, out)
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


def apply_layer(
    segments: Segments,
    x: np.ndarray,
    own: np.ndarray,
    reduce: str,
    weights: np.ndarray | None,
    layer: Layer,
    out: np.ndarray,
) -> np.ndarray:
    if not out.size:
        return out
    inputs, outputs = layer.weight.shape
    gathered, gathered_own = x, own
    multiplied = inputs == 0 or multiplies_first(segments, reduce, inputs, outputs, x.itemsize)
    if multiplied:
        gathered = gathered_own = multiply(x, Layer(layer.weight))
        if reduce == "gcn" and own is not x:
            gathered_own = multiply(own, Layer(layer.weight))
    fold, gather = prepare(segments, gathered, reduce, weights, gathered_own)
    per_edge = edge_ns(gather.width * gathered.itemsize)
    tasks, row_cost = balance(segments, per_edge, _row_ns(layer, multiplied))
    own_rows = Rows(own, segments.own_rows, own.shape[1])
    _run(tasks, row_cost, fold, gather, multiplied, own_rows, layer, out)
    return out
