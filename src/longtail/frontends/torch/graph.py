"""`aggregate` and `sage` as torch operators. A graph crosses as a handle: see `Parts.handle`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.backends.cpu.layer import Layer
from longtail.graph import operators
from longtail.graph.gradients import Aggregation, Gradients, aggregate_gradients, sage_gradients
from longtail.graph.operators import AGGREGATE_INPUTS, SAGE_INPUTS
from longtail.graph.parts import Parts
from longtail.graph.structure import Graph
from longtail.runtime import devices
from longtail.runtime.arrays import as_floats, to_tensor
from longtail.runtime.profiling import record


def describe(graph: Graph) -> tuple[Tensor, int]:
    """The handle and the number of destinations, with which every operator here begins."""
    return torch.from_numpy(graph._handle), graph.num_destinations


def aggregate(
    handle: Tensor, rows: int, x: Any, own: Any, reduce: str, edge_weights: Any
) -> Tensor:
    return _aggregate(handle, rows, *map(_tensor, (x, own, edge_weights)), reduce)


def sage(
    handle: Tensor, rows: int, x: Any, own: Any, weight: Any, self_weight: Any, bias: Any,
    edge_weights: Any, reduce: str, normalize: bool, relu: bool,
) -> Tensor:  # fmt: skip
    inputs = [_autocast(_tensor(value)) for value in (x, own, weight, self_weight, bias)]
    return _sage(handle, rows, *inputs, _tensor(edge_weights), reduce, normalize, relu)


def _tensor(value: Any) -> Any:
    if value is None or isinstance(value, Tensor):
        return value
    values = np.asarray(value)
    return torch.from_numpy(values.astype(values.dtype.newbyteorder("=")))


def _autocast(value: Tensor | None) -> Tensor | None:
    """As for torch's own linear layers: every float type but float64 is cast."""
    if value is None or not value.is_floating_point() or value.dtype == torch.float64:
        return value
    if devices.autocasts(value):
        return value.to(torch.get_autocast_dtype(value.device.type))
    return value


def _result(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else to_tensor(values)


def _parts(handle: Tensor, rows: int) -> Any:
    parts = Parts.from_handle(handle)
    if rows != parts.segments.num_rows:  # Compiled code has sized its buffers by `rows`.
        raise ValueError(f"rows is {rows}, but the graph has {parts.segments.num_rows}")
    return parts


@torch.library.custom_op("longtail::aggregate", mutates_args=())
def _aggregate(
    handle: Tensor,
    rows: int,
    x: Tensor,
    own: Tensor | None,
    edge_weights: Tensor | None,
    reduce: str,
) -> Tensor:
    return _result(operators.run_aggregate(_parts(handle, rows), x, own, reduce, edge_weights))


@torch.library.custom_op("longtail::sage", mutates_args=())
def _sage(
    handle: Tensor, rows: int, x: Tensor, own: Tensor | None, weight: Tensor,
    self_weight: Tensor | None, bias: Tensor | None, edge_weights: Tensor | None,
    reduce: str, normalize: bool, relu: bool,
) -> Tensor:  # fmt: skip
    inputs = (x, own, weight, self_weight, bias, edge_weights)
    return _result(operators.run_sage(_parts(handle, rows), *inputs, reduce, normalize, relu))


def _aggregation(
    parts: Parts, inputs: dict[str, Any], reduce: str, gradient: Tensor, width: int
) -> tuple[Aggregation, np.ndarray]:
    has_self_weight = inputs.get("self_weight") is not None
    x, own = operators.checked_features(parts, inputs["x"], inputs["own"], reduce, has_self_weight)
    given = operators.checked_edge_weights(parts, inputs["edge_weights"])
    if gradient.shape != (parts.segments.num_rows, width):
        raise ValueError(f"a gradient of the shape {tuple(gradient.shape)} does not fit the output")
    aggregation = Aggregation(parts.segments, x, own, reduce, parts.stored_weights(given, x.dtype))
    return aggregation, as_floats(gradient, "gradient")


def _as_tensors(
    parts: Parts, found: Gradients, inputs: dict[str, Any], wanted: list[str]
) -> list[Tensor]:
    if "edge_weights" in found:
        found["edge_weights"] = parts.order.to_given(found["edge_weights"])
    return _in_order(found, inputs, wanted)


def _in_order(found: dict[str, Any], inputs: dict[str, Any], wanted: list[str]) -> list[Tensor]:
    return [
        _result(found[name]).to(inputs[name].dtype)
        if name in found
        else _like(inputs[name]).zero_()
        for name in wanted
    ]


def _like(value: Tensor) -> Tensor:
    return value.new_empty(value.shape)


def _chosen(names: tuple[str, ...], needed: list[bool]) -> list[str]:
    return [name for name, is_needed in zip(names, needed, strict=True) if is_needed]


@torch.library.custom_op("longtail::aggregate_backward", mutates_args=())
def _aggregate_backward(
    handle: Tensor, gradient: Tensor, inputs: list[Tensor | None], needed: list[bool], reduce: str
) -> list[Tensor]:
    parts, wanted = Parts.from_handle(handle), _chosen(AGGREGATE_INPUTS, needed)
    named: dict[str, Any] = dict(zip(AGGREGATE_INPUTS, inputs, strict=True))
    if type(parts) is not Parts:
        from longtail.backends.triton.layer_backward import run_aggregate

        return _in_order(run_aggregate(parts, named, gradient, wanted, reduce), named, wanted)
    aggregation, values = _aggregation(parts, named, reduce, gradient, named["x"].shape[1])
    with record("aggregate backward", operators.gathered_bytes(parts, values) + values.nbytes):
        found = aggregate_gradients(aggregation, values, wanted)
    return _as_tensors(parts, found, named, wanted)


@torch.library.custom_op("longtail::sage_backward", mutates_args=())
def _sage_backward(
    handle: Tensor, gradient: Tensor, inputs: list[Tensor | None], needed: list[bool],
    out: Tensor | None, reduce: str, normalize: bool, relu: bool,
) -> list[Tensor]:  # fmt: skip
    parts, wanted = Parts.from_handle(handle), _chosen(SAGE_INPUTS, needed)
    named: dict[str, Any] = dict(zip(SAGE_INPUTS, inputs, strict=True))
    if type(parts) is not Parts:
        from longtail.backends.triton.layer_backward import run_sage

        options = (out, reduce, normalize, relu)
        return _in_order(run_sage(parts, named, gradient, wanted, *options), named, wanted)
    aggregation, values = _aggregation(parts, named, reduce, gradient, named["weight"].shape[1])
    parameters = operators.checked_parameters(
        aggregation.x, aggregation.own, named["weight"], named["self_weight"], named["bias"]
    )
    result = None if out is None else as_floats(out.view(gradient.shape), "out")
    with record("sage backward", operators.gathered_bytes(parts, values) + values.nbytes):
        layer = Layer(*parameters, normalize, relu)
        found = sage_gradients(aggregation, layer, result, values, wanted)
    return _as_tensors(parts, found, named, wanted)


def _fake_gradients(
    handle: Tensor, gradient: Tensor, inputs: list[Tensor], needed: list[bool], *rest: Any
) -> list[Tensor]:
    return [_like(value) for value, is_needed in zip(inputs, needed, strict=True) if is_needed]


_aggregate.register_fake(lambda handle, rows, x, *rest: x.new_empty(rows, x.shape[1]))
_sage.register_fake(lambda handle, rows, x, own, weight, *rest: x.new_empty(rows, weight.shape[1]))
_aggregate_backward.register_fake(_fake_gradients)
_sage_backward.register_fake(_fake_gradients)


def _save_aggregate(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    handle, _, *tensors, reduce = inputs
    ctx.save_for_backward(handle, *tensors)
    ctx.inputs, ctx.options = len(tensors), (reduce,)


def _save_sage(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    handle, _, *tensors, reduce, normalize, relu = inputs
    ctx.save_for_backward(handle, *tensors, output if relu and not normalize else None)
    ctx.inputs, ctx.options = len(tensors), (reduce, normalize, relu)


def _backward_through(operator: Any) -> Any:
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        handle, *saved = ctx.saved_tensors
        needed = list(ctx.needs_input_grad[2 : 2 + ctx.inputs])
        inputs, extra = saved[: ctx.inputs], saved[ctx.inputs :]
        found = iter(operator(handle, gradient, inputs, needed, *extra, *ctx.options))
        return tuple(next(found) if is_needed else None for is_needed in ctx.needs_input_grad)

    return backward


_aggregate.register_autograd(_backward_through(_aggregate_backward), setup_context=_save_aggregate)
_sage.register_autograd(_backward_through(_sage_backward), setup_context=_save_sage)
