"""The gradients of `aggregate` and `sage` on a device. Dense products are torch's."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from longtail.backends.triton import layer as forward
from longtail.backends.triton import tensors
from longtail.backends.triton.layer import Aggregation, Layer, product
from longtail.backends.triton.parts import DeviceParts
from longtail.backends.triton.reduce import find_winners, scatter, weight_gradient
from longtail.runtime import devices

Gradients = dict[str, Tensor]
_LEAST_LENGTH = 1e-12  # As in torch's `normalize`.


def run_aggregate(
    parts: DeviceParts, inputs: dict[str, Any], gradient: Tensor, wanted: list[str], reduce: str
) -> Gradients:
    a = forward.checked_aggregation(parts, inputs, reduce)
    gradient = _checked(a, gradient, a.x.shape[1])
    with parts.on.record("aggregate backward", a.gathered_bytes() + gradient.nbytes):
        return _as_given(parts, _aggregate_gradients(a, gradient, wanted))


def run_sage(
    parts: DeviceParts, inputs: dict[str, Any], gradient: Tensor, wanted: list[str],
    out: Tensor | None, reduce: str, normalize: bool, relu: bool,
) -> Gradients:  # fmt: skip
    a = forward.checked_aggregation(parts, inputs, reduce)
    layer = forward.checked_layer(a, inputs, normalize, relu)
    gradient = _checked(a, gradient, layer.weight.shape[1])
    with parts.on.record("sage backward", a.gathered_bytes() + gradient.nbytes):
        gradient = _before_finishing(a, layer, out, gradient)
        return _as_given(parts, _linear_gradients(a, layer, gradient, wanted))


def _checked(a: Aggregation, gradient: Tensor, width: int) -> Tensor:
    devices.require(a.segments.on, "the graph", {"the gradient": gradient})
    if gradient.shape != (a.segments.num_rows, width):
        raise ValueError(f"a gradient of the shape {tuple(gradient.shape)} does not fit the output")
    return tensors.as_input(gradient, "gradient").to(tensors.accumulator(a.x.dtype))


def _as_given(parts: DeviceParts, found: Gradients) -> Gradients:
    if "edge_weights" in found:
        found["edge_weights"] = parts.order.to_given(found["edge_weights"])
    return found


def _own_name(a: Aggregation) -> str:
    return "x" if a.own is a.x else "own"


def _aggregate_gradients(a: Aggregation, gradient: Tensor, wanted: Collection[str]) -> Gradients:
    segments, found, winners = a.segments, {}, None
    if a.reduce in ("mean", "gcn"):
        divisors = segments.degrees() + 1 if a.reduce == "gcn" else segments.degrees().clamp(min=1)
        gradient = gradient / divisors[:, None].to(gradient.dtype)
    elif a.reduce != "sum" and ("x" in wanted or "edge_weights" in wanted):
        winners = find_winners(segments, a.x, a.reduce, a.weights)
    if "x" in wanted:
        found["x"] = scatter(*segments.transposed, gradient, a.weights, winners, gradient.dtype)
    if "edge_weights" in wanted:
        found["edge_weights"] = weight_gradient(segments, a.x, gradient, winners)
    if a.reduce == "gcn" and _own_name(a) in wanted:
        _add_own(a, found, gradient)
    return found


def _add_own(a: Aggregation, found: Gradients, values: Tensor) -> None:
    name, rows = _own_name(a), a.segments.own_rows
    if name not in found:
        found[name] = values
    elif rows is None:
        found[name] += values
    else:
        found[name][rows] += values  # They are distinct.


def _linear_gradients(
    a: Aggregation, layer: Layer, gradient: Tensor, wanted: Collection[str]
) -> Gradients:
    dtype, found = gradient.dtype, {}
    back = layer.weight.to(dtype).t()
    has_pair = a.reduce == "gcn" and a.own is not a.x
    if forward.multiplies_first(a, gradient.shape[1]) and not (
        has_pair or "edge_weights" in wanted
    ):
        if "x" in wanted or "weight" in wanted:  # One scatter serves both.
            scattered = _aggregate_gradients(a, gradient, ["x"])["x"]
        if "x" in wanted:
            found["x"] = product(scattered, back)
        if "weight" in wanted:
            found["weight"] = product(a.x.to(dtype).t(), scattered)
    else:
        if "x" in wanted or "edge_weights" in wanted or (has_pair and "own" in wanted):
            found = _aggregate_gradients(a, product(gradient, back), wanted)
        if "weight" in wanted:
            found["weight"] = product(a.unrounded().t(), gradient)
    if layer.self_weight is not None and _own_name(a) in wanted:
        _add_own(a, found, product(gradient, layer.self_weight.to(dtype).t()))
    if "self_weight" in wanted:
        found["self_weight"] = product(a.own_values().t(), gradient)
    if "bias" in wanted:
        found["bias"] = gradient.sum(0)
    return found


def _before_finishing(a: Aggregation, layer: Layer, out: Any, gradient: Tensor) -> Tensor:
    """The gradient of the linear part of the layer. Relu alone needs its `out`."""
    if not layer.normalize:
        return gradient.masked_fill(out <= 0, 0) if layer.relu else gradient
    rows = forward.unnormalized(a, layer)
    if layer.relu:
        gradient = gradient.masked_fill(rows <= 0, 0)
    length = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    along = (rows * gradient).sum(1, keepdim=True) / length.square()
    along.masked_fill_(length < _LEAST_LENGTH, 0)
    return rows.mul_(-along).add_(gradient).div_(length.clamp(min=_LEAST_LENGTH))
