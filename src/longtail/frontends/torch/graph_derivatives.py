"""`aggregate` and `sage` with derivatives of any order, in reverse and forward mode.

Only gathering needs a kernel; the rest is torch's own operations. A sum along the edges, its
transpose and the dot product on each edge are the three partial derivatives of one number,

    the sum over the edges u -> v of  weight[edge] * (x[u] · gradient[v]),

which is linear in each of its three arguments. So the derivative of one is another.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch.decompositions import graph as decomposed
from longtail.frontends.torch.decompositions.graph import Arrays
from longtail.graph.operators import Options

_operators = torch.ops.longtail  # By name: `graph_operators` registers them with these derivatives.
_X, _WEIGHTS, _GRADIENT = range(3)


def layer(graph: Arrays, inputs: Sequence[Any], options: Options) -> Tensor:
    """The inputs must have been checked."""
    return decomposed.layer(graph, inputs, options, gather)


def gradients(
    function: Callable[[Sequence[Any]], Tensor], inputs: Sequence[Any], gradient: Tensor,
    needed: Sequence[bool],
) -> list[Tensor | None]:  # fmt: skip
    """For a backward pass that is itself differentiated."""
    pairs, create_graph = list(zip(inputs, needed, strict=False)), torch.is_grad_enabled()
    with torch.enable_grad():  # Views, since one input may be another, or be made from it.
        views = [value.view_as(value) if is_needed else value for value, is_needed in pairs]
        out = function(views)
    wanted = [view for view, (_, is_needed) in zip(views, pairs, strict=True) if is_needed]
    found = torch.autograd.grad(
        out, wanted, gradient, create_graph=create_graph, materialize_grads=True
    )
    return for_each_input(found, needed[: len(pairs)])


def for_each_input(gradients: Iterable[Tensor], needed: Iterable[bool]) -> list[Tensor | None]:
    """From the gradients of the needed inputs alone, with None for the others."""
    found = iter(gradients)
    return [next(found) if is_needed else None for is_needed in needed]


def gather(graph: Arrays, x: Tensor, edge_weights: Tensor | None, reduce: str) -> Tensor:
    if reduce == "sum":
        return _partial(_GRADIENT, [x, edge_weights, None], graph)
    fixed = None if edge_weights is None else edge_weights.detach()
    winners = _operators.winners(*graph, x.detach(), fixed, reduce)
    # An empty row's winner is -1, which finds the zeros that are added last.
    columns = torch.cat([graph.indices.long(), winners.new_full((1,), x.shape[0])])
    out = torch.cat([x, x.new_zeros(1, x.shape[1])]).gather(0, columns[winners])
    if (weights := decomposed.stored_weights(graph, edge_weights, x)) is None:
        return out
    return out * torch.cat([weights, weights.new_zeros(1)])[winners]


def edge_dot(graph: Arrays, x: Tensor, rows: Tensor) -> Tensor:
    """For each edge u -> v, `x[u] · rows[v]`."""
    return _partial(_WEIGHTS, [x, x.new_ones(graph.edges), rows], graph)


def _partial(by: int, values: list[Any], graph: Sequence[Any]) -> Tensor:
    """The derivative by `values[by]`, of which only the shape matters."""
    if values[by] is not None:
        values = _replaced(values, by, values[by].detach())
    return _Partial.apply(*values, *graph, by)


def _replaced(values: Sequence[Any], at: int, value: Any) -> list[Any]:
    return [*values[:at], value, *values[at + 1 :]]


class _Partial(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weights: Tensor | None, gradient: Tensor, *rest: Any) -> Tensor:
        (*arrays, sources, rows, edges, by), options = rest, Options("sum")
        if by == _GRADIENT:
            return _operators.aggregate(*rest[:-1], x, None, weights, "sum")
        inputs, needed = [x, None, weights], [by == _X, False, by == _WEIGHTS]
        sizes = [sources, rows, edges]
        return _operators.graph_backward(arrays, sizes, inputs, needed, None, gradient, *options)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *tensors, sources, rows, edges, ctx.by = inputs
        ctx.sizes = sources, rows, edges
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        values, graph = _replaced(saved[:3], ctx.by, incoming[0]), (*saved[3:], *ctx.sizes)
        asked = [is_needed and incoming[0] is not None for is_needed in needed]
        return tuple(
            _partial(by, values, graph) if is_on else None for by, is_on in enumerate(asked)
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        saved = ctx.saved_tensors
        terms = [
            _partial(ctx.by, _replaced(saved[:3], at, tangent), (*saved[3:], *ctx.sizes))
            for at, tangent in enumerate(tangents[:3])
            if tangent is not None
        ]
        return functools.reduce(_Sum.apply, terms)


class _Sum(torch.autograd.Function):
    """Inside a `jvp`, an outer level of forward mode sees Functions, but misses a plain `+`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(first: Tensor, second: Tensor) -> Tensor:
        return first + second

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        """Its derivatives need nothing."""

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, Tensor]:
        return incoming[0], incoming[0]

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Sum.apply(*tangents)
