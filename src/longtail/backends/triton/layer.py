"""`aggregate` and `sage` on a device."""

import functools
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch.nn import functional

from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.layer_kernels import fused_layer
from longtail.backends.triton.parts import DeviceParts
from longtail.backends.triton.reduce import EDGE_NS, Source, buckets, reduce_segments
from longtail.backends.triton.schedule import SHORT, DeviceSegments
from longtail.graph import operators
from longtail.runtime import devices

FUSED_WIDTH = 128  # Wider rows do not fit on chip beside their weights.
_LEAST_PANEL = 16  # What the matrix units take.


class Aggregation(NamedTuple):
    """A call's checked arguments. `own` is `x` itself unless the caller gave a pair."""

    segments: DeviceSegments
    x: Tensor
    own: Tensor
    reduce: str
    weights: Tensor | None

    def into(self, out: Tensor) -> Tensor:
        return reduce_segments(self.segments, self.x, self.reduce, out, self.weights, self.own)

    def unrounded(self) -> Tensor:
        shape = (self.segments.num_rows, self.x.shape[1])
        return self.into(self.segments.on.empty(shape, tensors.accumulator(self.x.dtype)))

    def own_values(self) -> Tensor:
        rows = self.segments.own_rows
        return (self.own if rows is None else self.own[rows]).to(tensors.accumulator(self.x.dtype))

    def gathered_bytes(self) -> int:
        row_bytes = self.x.shape[1] * self.x.element_size()
        return self.segments.num_edges * row_bytes + self.segments.columns.nbytes


class Layer(NamedTuple):
    weight: Tensor
    self_weight: Tensor | None
    bias: Tensor | None
    normalize: bool
    relu: bool


def run_aggregate(parts: DeviceParts, inputs: dict[str, Any], reduce: str, out: Any) -> Tensor:
    a = checked_aggregation(parts, inputs, reduce, out)
    result = _output(parts, out, a.x.shape[1], a.x.dtype, inputs)
    with parts.on.record("aggregate", a.gathered_bytes() + result.nbytes):
        return a.into(result)


def run_sage(
    parts: DeviceParts, inputs: dict[str, Any], reduce: str, normalize: bool, relu: bool, out: Any
) -> Tensor:
    a = checked_aggregation(parts, inputs, reduce, out)
    layer = checked_layer(a, inputs, normalize, relu)
    result = _output(parts, out, layer.weight.shape[1], a.x.dtype, inputs)
    with parts.on.record("sage", a.gathered_bytes() + result.nbytes):
        if not normalize:
            return apply_layer(a, layer, result)
        rows = unnormalized(a, layer)
        functional.normalize(rows, out=rows)
        return result.copy_(rows.relu_() if relu else rows)


def checked_aggregation(
    parts: DeviceParts, inputs: dict[str, Any], reduce: str, out: Any = None
) -> Aggregation:
    devices.require(parts.on, "the graph", {**inputs, "out": out})
    has_self_weight = inputs.get("self_weight") is not None
    read = functools.partial(tensors.as_floats, parts.on)
    x, own = operators.checked_features(
        parts, inputs["x"], inputs["own"], reduce, has_self_weight, read
    )
    if (given := inputs["edge_weights"]) is not None:
        shape = (parts.order.num_given,)
        given = tensors.as_reals(given, "edge_weights", shape, "one for each edge as given")
    return Aggregation(parts.segments, x, own, reduce, parts.stored_weights(given, x.dtype))


def checked_layer(a: Aggregation, inputs: dict[str, Any], normalize: bool, relu: bool) -> Layer:
    given = inputs["weight"], inputs["self_weight"], inputs["bias"]
    read = functools.partial(tensors.as_floats, a.segments.on)
    return Layer(*operators.checked_parameters(a.x, a.own, *given, read), normalize, relu)


def _output(
    parts: DeviceParts, out: Any, width: int, dtype: torch.dtype, inputs: dict[str, Any]
) -> Tensor:
    shape = (parts.segments.num_rows, width)
    if out is None:
        return parts.on.empty(shape, dtype)
    named = {"destinations" if name == "own" else name: value for name, value in inputs.items()}
    return tensors.as_output(out, shape, (dtype,), **named)


def unnormalized(a: Aggregation, layer: Layer) -> Tensor:
    """The linear part of the layer, in the accumulator's type."""
    shape = (a.segments.num_rows, layer.weight.shape[1])
    rows = a.segments.on.empty(shape, tensors.accumulator(a.x.dtype))
    return apply_layer(a, layer._replace(relu=False), rows)


def apply_layer(a: Aggregation, layer: Layer, out: Tensor) -> Tensor:
    """All of the layer but `normalize`."""
    widths = [a.x.shape[1]] + [a.own.shape[1]] * (layer.self_weight is not None)
    if a.x.dtype != torch.float64 and all(0 < width <= FUSED_WIDTH for width in widths):
        return _fuse(a, layer, out) if out.numel() else out
    dtype = tensors.accumulator(a.x.dtype)
    rows = out if out.dtype == dtype else a.segments.on.empty(out.shape, dtype)
    weight = layer.weight.to(dtype)
    if multiplies_first(a, out.shape[1]):
        products = product(a.x.to(dtype), weight)
        own = products if a.own is a.x or a.reduce != "gcn" else product(a.own.to(dtype), weight)
        a._replace(x=products, own=own).into(rows)
    else:
        torch.mm(a.unrounded(), weight, out=rows)
    if layer.self_weight is not None:
        rows.addmm_(a.own_values(), layer.self_weight.to(dtype))
    if layer.bias is not None:
        rows += layer.bias
    if layer.relu:
        rows.relu_()
    return out if rows is out else out.copy_(rows)


def multiplies_first(a: Aggregation, outputs: int) -> bool:
    """Whether edges should carry the layer's narrower outputs instead of its inputs."""
    is_linear = a.reduce not in ("max", "min")
    segments = a.segments
    return is_linear and outputs < a.x.shape[1] and segments.num_sources <= 2 * segments.num_rows


def product(left: Tensor, right: Tensor) -> Tensor:
    """The matrix product. With `out`, autocast leaves it alone."""
    return torch.mm(left, right, out=left.new_empty(left.shape[0], right.shape[1]))


def _precision(on: Accelerator, dtype: torch.dtype) -> str:
    if dtype == torch.float32 and on.allows_tf32():
        return "hf32" if on.is_ascend else "tf32"
    # 16-bit layers use tensor cores without rounding their float32 sums first.
    return "ieee" if on.is_ascend or dtype == torch.float32 else "tf32x3"


def _panel(width: int) -> int:
    return max(_LEAST_PANEL, triton.next_power_of_2(width))


def _fuse(a: Aggregation, layer: Layer, out: Tensor) -> Tensor:
    segments, on, width, outputs = a.segments, a.segments.on, a.x.shape[1], out.shape[1]
    own_width = 0 if layer.self_weight is None else a.own.shape[1]
    tile, own_panel = (16, _panel(own_width)) if on.is_ascend else (32, min(_panel(own_width), 32))
    precision = _precision(on, a.x.dtype)
    # Two blocks share a multiprocessor where they can. Tensor cores need more registers, and so
    # do rows that cannot be read as vectors, with an address for each value.
    is_lean = precision == "ieee" and not any(n % 4 for n in (width, own_width, outputs))
    registers = 128 if is_lean else 255
    for source, runs in buckets(segments, Source(a.x, segments.columns, a.weights), a.reduce):
        size = len(runs.rows)
        on.launch(
            fused_layer, on.blocks(size, tile, EDGE_NS * (runs.mean_count + 2), on_cube=True),
            *source[:3], runs.starts, runs.counts, runs.rows, size,
            segments.indptr, a.own, segments.own_rows,
            layer.weight, layer.self_weight, layer.bias, out,
            REDUCE=a.reduce, RELU=layer.relu, PRECISION=precision,
            WIDTH=width, PANEL=_panel(width), OWN_WIDTH=own_width, OWN_PANEL=own_panel,
            OUTPUTS=outputs, OUT_PANEL=min(_panel(outputs), 64),
            TILE=tile, ROWS=1 if on.is_ascend else tile,
            UNROLL=1 if on.is_ascend or runs.mean_count <= SHORT else 2,
            warps=8, registers=registers,
        )  # fmt: skip
    return out
