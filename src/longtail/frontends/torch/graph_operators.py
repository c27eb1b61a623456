"""`aggregate` and `sage` as registered operators, for torch's compiler and tracers.

A graph crosses as its arrays, or as its `edge_index` alone, so a traced call means the same in any
process. `sizes` are its numbers of sources, destinations and input edges.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch import conversions
from longtail.frontends.torch.tensors import to_arrays, to_buffers, to_tensor, vouched
from longtail.graph import operators
from longtail.graph.adjacency import ARRAYS, Adjacency
from longtail.graph.gradients import backward
from longtail.graph.operators import Call, Inputs, Options, check_devices, checked, forward
from longtail.graph.structure import Graph
from longtail.runtime.dispatch import HOST, require


def record(graph: Graph, inputs: list[Any], options: Options) -> Tensor:
    arrays = [a if a is None else torch.as_tensor(a) for a in graph._arrays]
    if inputs[3] is None:
        return _aggregate(arrays, list(graph._sizes), *inputs[:3], options.reduce)
    return _sage(arrays, list(graph._sizes), *inputs, *options)


def check(adjacency: Adjacency, tensors: Sequence[Any], options: Options) -> Call:
    found = to_arrays(Inputs._fields, tensors) if adjacency.on.name == HOST else None
    if found is None:
        check_devices(adjacency.on, tensors, None)
    return checked(adjacency, Inputs(*(found or tensors)), options)


def gradients(
    call: Call, inputs: Sequence[Any], transposed: bool, out: Tensor | None, gradient: Tensor,
    needed: Sequence[bool],
) -> list[Any]:  # fmt: skip
    wanted = list(itertools.compress(Inputs._fields, needed))
    found, tensors = backward(call, out, gradient, wanted), list[Any]([None] * len(inputs))
    for index in map(Inputs._fields.index, wanted):
        values = found.get(name := Inputs._fields[index])
        if transposed and name in ("weight", "self_weight"):
            values = found[name].T
        tensors[index] = torch.zeros_like(inputs[index]) if values is None else to_tensor(values)
    return tensors


def _adjacency(graph: list[Any], sizes: list[int]) -> Adjacency:
    sources, destinations, num_inputs = sizes
    if len(graph) == 1:
        conversions.check_shape(graph[0])
        return conversions.adjacency_of(graph[0], (sources, destinations))
    on, buffers = to_buffers(ARRAYS, graph)
    arrays = {n: on.read(a, n) for n, a in zip(ARRAYS, buffers, strict=True) if a is not None}
    if (derived := vouched(graph, sizes)) is not None:
        adjacency = Adjacency.of_arrays(on, arrays, sources, num_inputs)
        adjacency.segments.derived = derived
        return adjacency
    adjacency = Adjacency.checked(on, arrays, sources, num_inputs)
    if destinations != (rows := adjacency.segments.num_rows):  # It has sized the compiled buffers.
        raise ValueError(f"sizes[1] is {destinations}, but the graph has {rows} destinations")
    return adjacency


@torch.library.custom_op("longtail::aggregate", mutates_args=())
def _aggregate(
    graph: list[Tensor | None], sizes: list[int], x: Tensor, destinations: Tensor | None,
    edge_weights: Tensor | None, reduce: str,
) -> Tensor:  # fmt: skip
    inputs, options = (x, destinations, edge_weights), Options(operators.checked_reduction(reduce))
    return to_tensor(forward(check(_adjacency(graph, sizes), inputs, options)))


@torch.library.custom_op("longtail::sage", mutates_args=())
def _sage(
    graph: list[Tensor | None], sizes: list[int], x: Tensor, destinations: Tensor | None,
    edge_weights: Tensor | None, weight: Tensor, self_weight: Tensor | None, bias: Tensor | None,
    reduce: str, normalize: bool, relu: bool, transposed: bool,
) -> Tensor:  # fmt: skip
    inputs = x, destinations, edge_weights, weight, self_weight, bias
    options = Options(operators.checked_reduction(reduce), normalize, relu, transposed)
    return to_tensor(forward(check(_adjacency(graph, sizes), inputs, options)))


@torch.library.custom_op("longtail::graph_backward", mutates_args=())
def _backward(
    graph: list[Tensor | None], sizes: list[int], inputs: list[Tensor | None], needed: list[bool],
    out: Tensor | None, gradient: Tensor,
    reduce: str, normalize: bool, relu: bool, transposed: bool,
) -> list[Tensor]:  # fmt: skip
    options = Options(operators.checked_reduction(reduce), normalize, relu, transposed)
    adjacency = _adjacency(graph, sizes)
    require(adjacency.on.name, "the graph", {"out": out, "the gradient": gradient})
    found = gradients(check(adjacency, inputs, options), inputs, transposed, out, gradient, needed)
    pairs: Any = zip(found, inputs, strict=True)
    return [result.to(like.dtype).contiguous() for result, like in pairs if result is not None]


@_aggregate.register_fake
def _fake_aggregate(graph: Any, sizes: list[int], x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(sizes[1], x.shape[1])


@_sage.register_fake
def _fake_sage(graph: Any, sizes: list[int], x: Tensor, *rest: Any) -> Tensor:
    weight, transposed = rest[2], rest[-1]
    return x.new_empty(sizes[1], weight.shape[0 if transposed else 1])


@_backward.register_fake
def _fake_gradients(
    graph: Any, sizes: Any, inputs: list[Any], needed: list[bool], *rest: Any
) -> Any:
    return [like.new_empty(like.shape) for like in itertools.compress(inputs, needed)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    graph, ctx.sizes, *rest = inputs
    count = 3 if len(rest) == 4 else len(Inputs._fields)
    options = ctx.options = Options(*rest[count:])
    ctx.num_arrays, needs_out = len(graph), options.relu and not options.normalize
    ctx.save_for_backward(*graph, *rest[:count], output if needs_out else None)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    *saved, out = ctx.saved_tensors
    graph, inputs = saved[: ctx.num_arrays], saved[ctx.num_arrays :]
    needed = ctx.needs_input_grad[2:]
    arguments = graph, ctx.sizes, inputs, needed[: len(inputs)], out, gradient
    found = iter(_backward(*arguments, *ctx.options))
    # torch looks inside a list only if it holds tensors alone.
    of_graph = [None] * len(graph) if isinstance(ctx.needs_input_grad[0], list) else None
    return of_graph, None, *(next(found) if wanted else None for wanted in needed)


for _operator in (_aggregate, _sage):
    _operator.register_autograd(_differentiate, setup_context=_save)
