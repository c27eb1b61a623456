"""`aggregate` and `sage` on tensors: autocast, and the record of their gradient."""

import operator
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch import graph_operators as registered
from longtail.frontends.torch.relu import relu_
from longtail.frontends.torch.tensors import as_tensor, to_tensor
from longtail.frontends.torch.tools import is_compiling, is_intercepted, take_saved_objects
from longtail.graph.adjacency import Adjacency
from longtail.graph.operators import Inputs, Options, forward, write
from longtail.graph.structure import Graph
from longtail.runtime.dispatch import BACK_ENDS

_RELU_APART_FROM_ROWS, _KEPT_BYTES = 1 << 12, 1 << 20


def apply(graph: Graph, inputs: Inputs, options: Options, out: Any) -> Any:
    needs_gradient = torch.is_grad_enabled() and any(map(_requires_grad, inputs))
    is_traced = is_intercepted()
    if out is not None:
        if needs_gradient:
            raise ValueError("out cannot carry a gradient; omit it, or call under torch.no_grad()")
        run = torch.compiler.disable(write) if is_compiling() else write
        return run(graph._adjacency, inputs, options, out)
    if inputs.weight is not None and (is_traced or torch._C._is_any_autocast_enabled()):
        x, destinations, edge_weights, *parameters = inputs
        cast = [_autocast(as_tensor(value)) for value in (x, destinations, *parameters)]
        inputs = Inputs(cast[0], cast[1], edge_weights, *cast[2:])
    if not (needs_gradient or is_traced):
        return to_tensor(forward(registered.check(graph._adjacency, inputs, options)))
    tensors = list(map(as_tensor, inputs))
    # Sources that need a gradient make the backward step large: see `relu_`.
    relu_apart = options.relu and not options.normalize and _requires_grad(inputs.x)
    if relu_apart := relu_apart and (is_traced or graph._sizes[1] >= _RELU_APART_FROM_ROWS):
        options = Options(options.reduce, False, False, options.transposed)
    if is_traced:
        result = registered.record(graph, tensors, options)
    else:
        result = _record(graph._adjacency, options, *tensors)
    return relu_(result) if relu_apart else result


def _requires_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _autocast(value: Tensor | None) -> Tensor | None:
    """As for torch's own linear layers: every float type but float64 is cast."""
    if value is None or not value.is_floating_point() or value.dtype == torch.float64:
        return value
    if (kind := value.device.type) in BACK_ENDS and torch.is_autocast_enabled(kind):
        return value.to(torch.get_autocast_dtype(kind))
    return value


class _Layer(torch.autograd.Function):
    """A registered operator costs several times as much to call."""

    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, options: Options, *inputs: Any) -> Tensor:
        out = to_tensor(forward(call := registered.check(adjacency, inputs, options)))
        ctx.save_for_backward(*inputs, out if options.relu and not options.normalize else None)
        # A call holds its inputs' memory, which hooks on saved tensors exist to free.
        is_small = call.a.x.nbytes + out.nbytes <= _KEPT_BYTES
        ctx.saved_objects = adjacency, options, *((call, inputs) if is_small else (None, ()))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (*inputs, out), needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        adjacency, options, call, originals = take_saved_objects(ctx)
        if torch.is_grad_enabled() or is_intercepted():
            passed = registered.arrays_of(Graph._holding(adjacency)), inputs, needed, out, gradient
            return None, None, *registered.traceable_gradients(*passed, options)
        if call is None or not all(map(operator.is_, inputs, originals)):  # A hook gave others.
            call = registered.check(adjacency, inputs, options)
        found = registered.gradients(call, inputs, options.transposed, out, gradient, needed)
        return None, None, *found


# `_Layer.apply`, without its Python part, which serves only the tools that `is_intercepted` finds.
_record = super(torch.autograd.Function, _Layer).apply
