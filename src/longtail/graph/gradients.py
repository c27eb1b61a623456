"""The gradients of `aggregate` and `sage`, in the accumulator's type."""

import math
from collections.abc import Collection
from typing import NamedTuple, cast

import numpy as np

from longtail.backends.cpu import gradients
from longtail.backends.cpu.layer import Layer, apply_layer, multiply
from longtail.backends.cpu.outer import outer_products
from longtail.backends.cpu.product import MULTIPLY_ADD_NS
from longtail.backends.cpu.reduce import edge_ns, prepare
from longtail.backends.cpu.rows import Gather
from longtail.backends.cpu.tiles import Rows
from longtail.runtime.arrays import accumulator, convert, empty
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan
from longtail.segments.structure import Segments

Gradients = dict[str, np.ndarray]


class Aggregation(NamedTuple):
    """The arguments of a forward call. `own` is `x` itself unless the caller gave a pair."""

    segments: Segments
    x: np.ndarray
    own: np.ndarray
    reduce: str
    weights: np.ndarray | None

    @property
    def own_name(self) -> str:
        return "x" if self.own is self.x else "own"


def aggregate_gradients(a: Aggregation, gradient: np.ndarray, wanted: Collection[str]) -> Gradients:
    """Those of "x", "own" and "edge_weights" that are wanted; the last in stored order."""
    segments, dtype = a.segments, accumulator(a.x.dtype)
    gradient, found, winners = convert(gradient, dtype), {}, None
    if a.reduce in ("max", "min") and ("x" in wanted or "edge_weights" in wanted):
        winners = gradients.find_winners(segments, convert(a.x, dtype), a.reduce, a.weights)
    if "x" in wanted and winners is not None:
        found["x"] = gradients.scatter_winners(segments, gradient, winners, a.weights)
    elif "x" in wanted:
        found["x"] = gradients.scatter_linear(segments, gradient, a.reduce, a.weights)
    if a.reduce == "gcn" and a.own_name in wanted:
        _add_own(a, found, gradient, gradients.row_scales(segments, "gcn", dtype))
    if "edge_weights" in wanted:
        x = convert(a.x, dtype)
        found["edge_weights"] = gradients.weight_gradient(segments, x, gradient, a.reduce, winners)
    return found


def sage_gradients(
    a: Aggregation,
    layer: Layer,
    out: np.ndarray | None,
    gradient: np.ndarray,
    wanted: Collection[str],
) -> Gradients:
    """As `aggregate_gradients`, and "weight", "self_weight" and "bias". Relu needs its `out`."""
    gradient, gate = convert(gradient, accumulator(a.x.dtype)), None
    scatters_first = _scatters_first(a, gradient.shape[1], wanted)
    is_read_once = not scatters_first and {"weight", "self_weight", "bias"}.issuperset(wanted)
    if is_read_once and out is not None and layer.relu and not layer.normalize:
        gate = convert(out, gradient.dtype)  # A first layer: relu needs no pass of its own.
    else:
        gradient = _before_finishing(a, layer, out, gradient)
    own = Rows(a.own, a.segments.own_rows, a.own.shape[1] if "self_weight" in wanted else 0)
    back = Layer(layer.weight.T)
    self_back = (
        None if layer.self_weight is None or a.own_name not in wanted else layer.self_weight.T
    )
    nothing = Rows(a.x, None, 0)
    fold, source, found = None, cast(Gather | Rows, nothing), {}

    if scatters_first:
        scattered = aggregate_gradients(a, gradient, ["x"])["x"]
        if "weight" in wanted:
            x = Rows(a.x, None, a.x.shape[1])
            found["weight"] = outer_products(None, x, nothing, scattered)[1]
        if "x" in wanted and a.own is a.x and a.segments.own_rows is None:
            found["x"] = multiply(scattered, back._replace(self_weight=self_back), gradient)
            self_back = None
        elif "x" in wanted:
            found["x"] = multiply(scattered, back)
        del scattered
    else:
        if "x" in wanted or "edge_weights" in wanted or ("own" in wanted and a.reduce == "gcn"):
            found = aggregate_gradients(a, multiply(gradient, back), wanted)
        if "weight" in wanted and a.x.shape[1]:
            fold, source = prepare(a.segments, a.x, a.reduce, a.weights, a.own)

    if self_back is not None:
        _add_own(a, found, multiply(gradient, Layer(self_back)), None)
    if fold or own.width or "bias" in wanted:
        products = outer_products(fold, source, own, gradient, gate)
        found["bias"], weight, found["self_weight"] = products
        found.setdefault("weight", weight)
    return {name: found[name] for name in wanted if name in found}


def _scatters_first(a: Aggregation, outputs: int, wanted: Collection[str]) -> bool:
    """Whether one scatter of the output's gradient is the cheaper way to both "x" and "weight"."""
    if a.reduce in ("max", "min") or "edge_weights" in wanted:
        return False
    if a.reduce == "gcn" and a.own is not a.x:
        return False
    segments, inputs = a.segments, a.x.shape[1]
    uses, product_ns = ("x" in wanted) + ("weight" in wanted), inputs * outputs * MULTIPLY_ADD_NS
    scatter = segments.num_edges * edge_ns(4 * outputs) + uses * segments.num_sources * product_ns
    gather = uses * (segments.num_edges * edge_ns(4 * inputs) + segments.num_rows * product_ns)
    return scatter < gather


def _add_own(
    a: Aggregation, found: Gradients, values: np.ndarray, scales: np.ndarray | None
) -> None:
    if a.own_name in found:
        gradients.add_rows(found[a.own_name], a.segments.own_rows, values, scales)
    else:
        found[a.own_name] = values if scales is None else values * scales[:, None]


@kernel
def _through_relu(
    start: int, stop: int, worker: int, out: Pointer, gradient: Pointer, result: Pointer
) -> None:
    for i in range(start, stop):
        passed = gradient[i]
        result[i] = 0 if out[i] <= 0 else passed


@kernel
def _through_normalize(
    start: int, stop: int, worker: int, rows: Pointer, gradient: Pointer, width: int, relu: bool
) -> None:
    """Replace each unnormalised row by its gradient."""
    for row in range(start, stop):
        y, g = rows + row * width, gradient + row * width
        squares = along = 0.0
        for at in range(width):
            squares += y[at] * y[at]
            along += 0.0 if relu and y[at] <= 0 else y[at] * g[at]
        length = math.sqrt(squares)
        scale, along = (1e12, 0.0) if length < 1e-12 else (1 / length, along / squares)
        for at in range(width):
            y[at] = ((0.0 if relu and y[at] <= 0 else g[at]) - y[at] * along) * scale


def _before_finishing(
    a: Aggregation, layer: Layer, out: np.ndarray | None, gradient: np.ndarray
) -> np.ndarray:
    """The gradient of the linear part of the layer."""
    if not (layer.normalize or layer.relu):
        return gradient
    result, width = empty(gradient.shape, gradient.dtype), gradient.shape[1]
    if layer.normalize:
        apply_layer(*a, layer._replace(normalize=False, relu=False), result)
        tiles = plan(len(result), item_ns=width, item_bytes=8 * width + 1)
        _through_normalize.run(tiles, result, gradient, width, layer.relu)
    else:
        assert out is not None
        tiles = plan(result.size, item_ns=0.5, item_bytes=12, align=16)
        _through_relu.run(tiles, convert(out, gradient.dtype), gradient, result)
    return result
