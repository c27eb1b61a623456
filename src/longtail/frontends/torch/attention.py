"""`attention` on tensors: the record of its gradient, and its registered operators."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch import graph_derivatives as derivatives
from longtail.frontends.torch import tools
from longtail.frontends.torch.decompositions import attention as decomposed
from longtail.frontends.torch.decompositions.graph import Arrays, gather_messages
from longtail.frontends.torch.graph_operators import GRAPH, adjacency_in, arrays_of, sized
from longtail.frontends.torch.registry import Gradient, define
from longtail.frontends.torch.tensors import as_tensor, to_tensor
from longtail.graph.adjacency import ARRAYS, Adjacency
from longtail.graph.attend import Inputs, Options, backward, checked, checked_share, forward
from longtail.graph.structure import Graph
from longtail.runtime.dispatch import require_device

_INPUTS = "Tensor x, Tensor source_scores, Tensor destination_scores, Tensor? seed"
_OPTIONS = "float negative_slope, float dropout, bool self_loops"
_COUNT = len(Arrays._fields)


def apply(graph: Graph, inputs: Inputs, options: Options, seed: Any) -> Tensor:
    tensors = list(map(as_tensor, inputs))
    for name, value in zip(Inputs._fields, tensors, strict=True):
        if value is None:
            raise TypeError(f"{name} must be an array of floats, not None")
    if isinstance(seed, Tensor) and (seed.ndim or seed.dtype != torch.int64):
        raise TypeError(
            "seed must be an integer, or an int64 tensor without dimensions, "
            f"not {seed.dtype} of the shape {tuple(seed.shape)}"
        )
    if not tools.is_intercepted():
        seed = seed if seed is None else int(seed)
        if torch.is_grad_enabled() and any(value.requires_grad for value in tensors):
            return _record(graph._adjacency, options, seed, *tensors)
        return to_tensor(forward(checked(graph._adjacency, Inputs(*tensors), options, seed)))
    arrays, seed = arrays_of(graph), _as_tensor(seed)
    if not tools.is_differentiating(*tensors):
        return _attention(*arrays, *tensors, seed, *options)
    _attention(*arrays, *(value.detach() for value in tensors), seed, *options)  # For its checks.
    return decomposed.attention(arrays, tensors, options, seed, derivatives.gather)


def _as_tensor(seed: Any) -> Tensor | None:
    if seed is None or isinstance(seed, Tensor):
        return seed
    return torch.tensor(seed if seed < 2**63 else seed - 2**64, device="cpu")


def _gradients(
    adjacency: Adjacency, inputs: Sequence[Tensor], options: Options, seed: Any, gradient: Tensor,
    needed: Sequence[bool],
) -> list[Tensor | None]:  # fmt: skip
    wanted = list(itertools.compress(Inputs._fields, needed))
    found = backward(checked(adjacency, Inputs(*inputs), options, seed), gradient, wanted)
    return [to_tensor(found[name]) if name in wanted else None for name in Inputs._fields]


def _traceable_gradients(
    graph: Arrays, inputs: Sequence[Tensor], options: Options, seed: Tensor | None,
    gradient: Tensor, needed: Sequence[bool],
) -> Sequence[Tensor | None]:  # fmt: skip
    """For a backward pass that is traced, or differentiated in its turn."""
    if tools.is_backward_differentiated(gradient):
        return derivatives.gradients(
            lambda views: decomposed.attention(graph, views, options, seed, derivatives.gather),
            inputs, gradient, needed,
        )  # fmt: skip
    found = _backward(*graph, *inputs, seed, *options, gradient, list(needed))
    return derivatives.for_each_input(found, needed)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, options: Options, seed: Any, *inputs: Any) -> Any:
        out = forward(checked(adjacency, Inputs(*inputs), options, seed))
        ctx.save_for_backward(*inputs)
        ctx.saved_objects = adjacency, options, seed
        return to_tensor(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[3:]
        adjacency, options, seed = tools.take_saved_objects(ctx)
        if torch.is_grad_enabled() or tools.is_intercepted():
            graph, seed = arrays_of(Graph._holding(adjacency)), _as_tensor(seed)
            found = _traceable_gradients(graph, inputs, options, seed, gradient, needed)
        else:
            found = _gradients(adjacency, inputs, options, seed, gradient, needed)
        return None, None, None, *found


_record = super(torch.autograd.Function, _Attention).apply


def _split(arguments: Sequence[Any]) -> tuple[Arrays, Sequence[Tensor], Options, Tensor | None]:
    *inputs, seed = arguments[_COUNT : _COUNT + 4]
    options = Options(*arguments[_COUNT + 4 : _COUNT + 7])
    checked_share(options.dropout, "dropout")
    return sized(Arrays(*arguments[:_COUNT]), inputs[0]), inputs, options, seed


def _run(*arguments: Any) -> Tensor:
    graph, inputs, options, seed = _split(arguments)
    return to_tensor(forward(checked(adjacency_in(graph), Inputs(*inputs), options, seed)))


def _fake(*arguments: Any) -> Tensor:
    graph, (x, _, _), _, _ = _split(arguments)
    return x.new_empty(graph.rows, *x.shape[1:])


def _run_backward(*arguments: Any) -> list[Tensor]:
    (graph, inputs, options, seed), (gradient, needed) = _split(arguments), arguments[-2:]
    adjacency = adjacency_in(graph)
    require_device(adjacency.on.name, "the graph", {"the gradient": gradient})
    pairs = zip(_gradients(adjacency, inputs, options, seed, gradient, needed), inputs, strict=True)
    return [result.to(like.dtype) for result, like in pairs if result is not None]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    wanted = itertools.compress(_split(arguments)[1], arguments[-1])
    return [like.new_empty(like.shape) for like in wanted]


def _save(ctx: Any, arguments: Sequence[Any], output: Tensor) -> None:
    graph, inputs, ctx.options, seed = _split(arguments)
    ctx.sizes = graph[-3:]
    ctx.save_for_backward(*graph[:-3], *inputs, seed)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    (*saved, seed), needed = ctx.saved_tensors, ctx.needs_input_grad[_COUNT : _COUNT + 3]
    graph, inputs = Arrays(*saved[: len(ARRAYS)], *ctx.sizes), saved[len(ARRAYS) :]
    found = _traceable_gradients(graph, inputs, ctx.options, seed, gradient, needed)
    return *[None] * _COUNT, *found


_attention = define(
    f"attention({GRAPH}, {_INPUTS}, {_OPTIONS}) -> Tensor",
    _run, _fake, gradient=Gradient(_save, _differentiate),
    decomposition=lambda *arguments: decomposed.attention(*_split(arguments), gather_messages),
)  # fmt: skip
_backward = define(
    f"attention_backward({GRAPH}, {_INPUTS}, {_OPTIONS}, Tensor gradient, bool[] needed) "
    "-> Tensor[]",
    _run_backward, _fake_backward,
)  # fmt: skip
