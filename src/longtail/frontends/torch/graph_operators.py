"""`aggregate` and `sage` as registered operators, for torch's compiler and tracers.

A graph crosses as its arrays, so a traced call means the same in any process. Its numbers of
sources, destinations and input edges follow them.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch import conversions
from longtail.frontends.torch.tensors import to_arrays, to_buffers, to_tensor, vouch_for, vouched
from longtail.graph import operators
from longtail.graph.adjacency import ARRAYS, Adjacency
from longtail.graph.gradients import backward
from longtail.graph.operators import Call, Inputs, Options, checked, checked_reduction, forward
from longtail.graph.structure import Graph
from longtail.runtime.dispatch import HOST, require

_GRAPH = len(ARRAYS) + 3  # These arguments are in no list, which vmap and the tracer would refuse.


def record(graph: Graph, inputs: list[Any], options: Options) -> Tensor:
    arrays: list[Any] = [a if a is None else torch.as_tensor(a) for a in graph._arrays]
    sizes = list(graph._sizes)
    if len(arrays) == 1:
        indptr, columns, positions = _sort_edges(arrays[0], sizes[0], sizes[1])
        arrays, sizes[2] = [indptr, columns, None, positions, None, None], positions.shape[0]
    if inputs[3] is None:
        return _aggregate(*arrays, *sizes, *inputs[:3], options.reduce)
    return _sage(*arrays, *sizes, *inputs, *options)


def check(adjacency: Adjacency, tensors: Sequence[Any], options: Options) -> Call:
    found = to_arrays(Inputs._fields, tensors) if adjacency.on.name == HOST else None
    if found is None:
        operators.check_devices(adjacency.on, tensors, None)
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
    on, buffers = to_buffers(ARRAYS, graph)
    arrays = {n: on.read(a, n) for n, a in zip(ARRAYS, buffers, strict=True) if a is not None}
    if (derived := vouched(graph, sizes)) is not None:
        adjacency = Adjacency.of_arrays(on, arrays, sources, num_inputs)
        adjacency.segments.derived = derived
        return adjacency
    adjacency = Adjacency.checked(on, arrays, sources, num_inputs)
    if destinations != (rows := adjacency.segments.num_rows):  # It has sized the compiled buffers.
        raise ValueError(f"rows is {destinations}, but the graph has {rows} destinations")
    return adjacency


@torch.library.custom_op("longtail::sort_edges", mutates_args=())
def _sort_edges(edge_index: Tensor, sources: int, destinations: int) -> list[Tensor]:
    """Copies, since compiled code may reuse an output's memory."""
    adjacency = conversions.adjacency_of(edge_index, (sources, destinations))
    arrays = [a if a is None else a + 0 for a in map(adjacency.arrays().get, ARRAYS)]
    sizes, derived = (sources, destinations, edge_index.shape[1]), adjacency.segments.derived
    return [tensor for tensor in vouch_for(arrays, sizes, derived) if tensor is not None]


@_sort_edges.register_fake
def _fake_sorted(edge_index: Tensor, sources: int, destinations: int) -> list[Tensor]:
    edges = edge_index.shape[1]
    types = [torch.int32 if count <= 2**31 else torch.int64 for count in (2**32, sources, edges)]
    sizes = zip((destinations + 1, edges, edges), types, strict=True)
    return [edge_index.new_empty(size, dtype=dtype) for size, dtype in sizes]


@torch.library.custom_op("longtail::aggregate", mutates_args=())
def _aggregate(
    indptr: Tensor, indices: Tensor, root_rows: Tensor | None, input_edges: Tensor | None,
    stored_edges: Tensor | None, weights: Tensor | None, sources: int, rows: int, edges: int,
    x: Tensor, destinations: Tensor | None, edge_weights: Tensor | None, reduce: str,
) -> Tensor:  # fmt: skip
    graph = [indptr, indices, root_rows, input_edges, stored_edges, weights]
    inputs, options = (x, destinations, edge_weights), Options(checked_reduction(reduce))
    return to_tensor(forward(check(_adjacency(graph, [sources, rows, edges]), inputs, options)))


@torch.library.custom_op("longtail::sage", mutates_args=())
def _sage(
    indptr: Tensor, indices: Tensor, root_rows: Tensor | None, input_edges: Tensor | None,
    stored_edges: Tensor | None, weights: Tensor | None, sources: int, rows: int, edges: int,
    x: Tensor, destinations: Tensor | None, edge_weights: Tensor | None, weight: Tensor,
    self_weight: Tensor | None, bias: Tensor | None,
    reduce: str, normalize: bool, relu: bool, transposed: bool,
) -> Tensor:  # fmt: skip
    graph = [indptr, indices, root_rows, input_edges, stored_edges, weights]
    inputs = x, destinations, edge_weights, weight, self_weight, bias
    options = Options(checked_reduction(reduce), normalize, relu, transposed)
    return to_tensor(forward(check(_adjacency(graph, [sources, rows, edges]), inputs, options)))


@torch.library.custom_op("longtail::graph_backward", mutates_args=())
def _backward(
    graph: list[Tensor | None], sizes: list[int], inputs: list[Tensor | None], needed: list[bool],
    out: Tensor | None, gradient: Tensor,
    reduce: str, normalize: bool, relu: bool, transposed: bool,
) -> list[Tensor]:  # fmt: skip
    options = Options(checked_reduction(reduce), normalize, relu, transposed)
    adjacency = _adjacency(graph, sizes)
    require(adjacency.on.name, "the graph", {"out": out, "the gradient": gradient})
    found = gradients(check(adjacency, inputs, options), inputs, transposed, out, gradient, needed)
    pairs: Any = zip(found, inputs, strict=True)
    return [result.to(like.dtype).contiguous() for result, like in pairs if result is not None]


def _fake(*arguments: Any) -> Tensor:
    _, rows, _, x, _, _, weight, *rest = arguments[len(ARRAYS) :]
    return x.new_empty(rows, weight.shape[0 if rest[-1] else 1] if rest else x.shape[1])


@_backward.register_fake
def _fake_gradients(graph: Any, sizes: Any, inputs: Any, needed: Any, *rest: Any) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in itertools.compress(inputs, needed)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    graph, ctx.sizes, rest = inputs[: len(ARRAYS)], inputs[len(ARRAYS) : _GRAPH], inputs[_GRAPH:]
    count = 3 if len(rest) == 4 else len(Inputs._fields)  # `aggregate` has no parameters.
    options = ctx.options = Options(*rest[count:])
    needs_out = options.relu and not options.normalize
    ctx.save_for_backward(*graph, *rest[:count], output if needs_out else None)


def traced_gradients(
    graph: list[Any], sizes: Sequence[int], inputs: list[Any], needed: Sequence[bool],
    out: Tensor | None, gradient: Tensor, options: Options,
) -> list[Tensor | None]:  # fmt: skip
    found = iter(_backward(graph, sizes, inputs, needed[: len(inputs)], out, gradient, *options))
    return [next(found) if is_needed else None for is_needed in needed]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    (*saved, out), needed = ctx.saved_tensors, ctx.needs_input_grad[_GRAPH:]
    graph, inputs = saved[: len(ARRAYS)], saved[len(ARRAYS) :]
    found = traced_gradients(graph, ctx.sizes, inputs, needed, out, gradient, ctx.options)
    return *[None] * _GRAPH, *found


for _operator in (_aggregate, _sage):
    _operator.register_fake(_fake)
    _operator.register_autograd(_differentiate, setup_context=_save)
