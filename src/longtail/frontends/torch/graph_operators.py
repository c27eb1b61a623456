"""`aggregate` and `sage` as registered operators, for torch's compiler and tracers.

A graph crosses as its arrays, so a traced call means the same in any process. Its numbers of
sources, destinations and input edges follow them.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch import conversions, tools
from longtail.frontends.torch import graph_derivatives as derivatives
from longtail.frontends.torch.decompositions import graph as decomposed
from longtail.frontends.torch.decompositions.graph import Arrays
from longtail.frontends.torch.registry import Gradient, define
from longtail.frontends.torch.tensors import (
    derived_if_validated,
    mark_validated,
    to_arrays,
    to_buffers,
    to_tensor,
)
from longtail.graph import operators
from longtail.graph.adjacency import ARRAYS, Adjacency
from longtail.graph.gradients import backward
from longtail.graph.operators import Call, Inputs, Options, checked, checked_reduction, forward
from longtail.graph.structure import Graph
from longtail.graph.symmetric import SYMMETRIC
from longtail.runtime.dispatch import HOST, require_device

# These arguments are in no list, which the tracer would refuse.
GRAPH = (
    "Tensor indptr, Tensor indices, Tensor? root_rows, Tensor? input_edges, Tensor? stored_edges, "
    "Tensor? weights, SymInt sources, SymInt rows, SymInt edges"
)
_OPTIONS = "str reduce, bool normalize, bool relu, bool transposed"
_COUNT = len(Arrays._fields)
_AS_FOUND = -1  # In place of the counts, which torch.jit.trace would keep as constants.


def record(graph: Graph, inputs: list[Any], options: Options) -> Tensor:
    if graph._is_factored:
        _check_keeps_factoring(graph)
    arrays = arrays_of(graph)
    if not tools.is_differentiating(*inputs):
        return _call(arrays, inputs, options)
    _call(arrays, [v if v is None else v.detach() for v in inputs], options)  # For its checks.
    return derivatives.layer(arrays, inputs, options)


def _check_keeps_factoring(graph: Graph) -> None:
    """An operator finds the shared sums by `mark_validated`'s note on the graph's tensors."""
    if tool := tools.exporter():
        raise ValueError(
            f"{tool} cannot save a factored graph's shared sums; "
            "give it the graph that it was made from"
        )
    if not isinstance(graph._arrays[0], Tensor):
        raise ValueError(
            "torch.compile and torch's other tools cannot use a graph that was factored before "
            "torch was imported; import torch first"
        )


def arrays_of(graph: Graph) -> Arrays:
    arrays: list[Any] = [a if a is None else torch.as_tensor(a) for a in graph._arrays]
    sources, rows, _ = sizes = graph._sizes
    if len(arrays) > 1:
        return Arrays(*arrays, *sizes)  # type: ignore[call-arg]
    if tools.exporter() == tools.JIT:
        counts = [n if isinstance(n, Tensor) else torch.tensor(n) for n in (sources, rows)]
        indptr, columns, positions = _sort_edges_by_tensors(arrays[0], *counts)
        return Arrays(indptr, columns, None, positions, None, None, *[_AS_FOUND] * 3)
    indptr, columns, positions = _sort_edges(arrays[0], sources, rows)
    return Arrays(indptr, columns, None, positions, None, None, sources, rows, positions.shape[0])


def _call(graph: Arrays, inputs: list[Any], options: Options) -> Tensor:
    if inputs[3] is None:
        return _aggregate(*graph, *inputs[:3], options.reduce)
    return _sage(*graph, *inputs, *options)


def check(adjacency: Adjacency, tensors: Sequence[Any], options: Options) -> Call:
    found = to_arrays(Inputs._fields, tensors) if adjacency.on.name == HOST else None
    if found is None:
        operators.check_devices(adjacency.on, Inputs(*tensors)._asdict())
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
            tensors[index] = to_tensor(found[name]).T.contiguous()  # As torch's own layers give.
        elif values is None:
            tensors[index] = torch.zeros_like(inputs[index])
        else:
            tensors[index] = to_tensor(values)
    return tensors


def _adjacency(graph: list[Any], sizes: list[int]) -> Adjacency:
    sources, destinations, num_inputs = sizes
    on, buffers = to_buffers(ARRAYS, graph)
    arrays = {n: on.read(a, n) for n, a in zip(ARRAYS, buffers, strict=True) if a is not None}
    if (derived := derived_if_validated(graph, sizes)) is not None:
        adjacency = Adjacency.of_arrays(on, arrays, sources, num_inputs)
        adjacency.segments.derived = derived
        return adjacency
    adjacency = Adjacency.checked(on, arrays, sources, num_inputs)
    if destinations != (rows := adjacency.segments.num_rows):  # It has sized the compiled buffers.
        raise ValueError(f"rows is {destinations}, but the graph has {rows} destinations")
    return adjacency


def _run_sort(edge_index: Tensor, sources: int, destinations: int) -> list[Tensor]:
    """Copies, since compiled code may reuse an output's memory."""
    adjacency = conversions.adjacency_of(edge_index, (sources, destinations))
    arrays = [a if a is None else a + 0 for a in map(adjacency.arrays().get, ARRAYS)]
    sizes, derived = (sources, destinations, edge_index.shape[1]), adjacency.segments.derived
    return [tensor for tensor in mark_validated(arrays, sizes, derived) if tensor is not None]


def _fake_sort(edge_index: Tensor, sources: int, destinations: Any) -> list[Tensor]:
    edges = edge_index.shape[1]
    # Comparing a size would bound it, which an export with unbounded sizes refuses.
    is_wide = [not tools.is_exporting() and bool(n > 2**31) for n in (sources, edges)]
    types = [torch.int64 if flag else torch.int32 for flag in is_wide]
    sizes = zip((destinations + 1, edges, edges), (torch.int64, *types), strict=True)
    return [edge_index.new_empty(size, dtype=dtype) for size, dtype in sizes]


def _decompose_sort(*arguments: Any) -> list[Tensor]:
    pairs = zip(decomposed.sort_edges(*arguments), _fake_sort(*arguments), strict=True)
    return [values.to(like.dtype) for values, like in pairs]


def sized(graph: Arrays, x: Tensor) -> Arrays:
    """With the counts that `torch.jit.trace` left out."""
    if type(graph.rows) is int and graph.rows == _AS_FOUND:
        return graph._replace(sources=len(x), rows=len(graph.indptr) - 1, edges=len(graph.indices))
    return graph


def _reduction(reduce: str) -> str:
    return reduce if reduce in SYMMETRIC else checked_reduction(reduce)


def _split(arguments: Sequence[Any]) -> tuple[Arrays, Sequence[Any], Options]:
    """`aggregate`'s arguments, or `sage`'s."""
    rest = arguments[_COUNT:]
    graph = sized(Arrays(*arguments[:_COUNT]), rest[0])
    count = 3 if len(rest) == 4 else len(Inputs._fields)
    return graph, rest[:count], Options(_reduction(rest[count]), *rest[count + 1 :])


def adjacency_in(graph: Arrays) -> Adjacency:
    return _adjacency(list(graph[:-3]), list(graph[-3:]))


def _checked(graph: Arrays, inputs: Sequence[Any], options: Options) -> Call:
    return check(adjacency_in(graph), inputs, options)


def _run(*arguments: Any) -> Tensor:
    return to_tensor(forward(_checked(*_split(arguments))))


def _fake(*arguments: Any) -> Tensor:
    graph, (x, _, _, *dense), options = _split(arguments)
    return x.new_empty(graph.rows, dense[0].shape[not options.transposed] if dense else x.shape[1])


def _decompose(*arguments: Any) -> Tensor:
    return decomposed.layer(*_split(arguments), decomposed.gather_messages)


def _run_winners(*arguments: Any) -> Tensor:
    *graph, x, edge_weights, reduce = arguments
    if reduce not in ("max", "min"):
        raise ValueError(f"only max and min have winners, not {reduce!r}")
    call = _checked(Arrays(*graph), (x, None, edge_weights), Options(reduce))
    return to_tensor(call.adjacency.on.winners(call.a)).long()


def _fake_winners(*arguments: Any) -> Tensor:
    *_, rows, _, x, _, _ = arguments
    return x.new_empty(rows, x.shape[1], dtype=torch.int64)


def _run_backward(
    graph: list[Any], sizes: list[int], inputs: list[Any], needed: list[bool], out: Tensor | None,
    gradient: Tensor, reduce: str, *flags: bool,
) -> list[Tensor]:  # fmt: skip
    options, adjacency = Options(_reduction(reduce), *flags), _adjacency(graph, sizes)
    require_device(adjacency.on.name, "the graph", {"out": out, "the gradient": gradient})
    call = check(adjacency, inputs, options)
    pairs = zip(
        gradients(call, inputs, options.transposed, out, gradient, needed), inputs, strict=True
    )
    return [result.to(like.dtype).contiguous() for result, like in pairs if result is not None]


def _fake_backward(graph: Any, sizes: Any, inputs: Any, needed: Any, *rest: Any) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in itertools.compress(inputs, needed)]


def _save(ctx: Any, arguments: Sequence[Any], output: Tensor) -> None:
    graph, inputs, options = _split(arguments)
    ctx.sizes, ctx.options, needs_out = graph[-3:], options, options.relu and not options.normalize
    ctx.save_for_backward(*graph[:-3], *inputs, output if needs_out else None)


def traceable_gradients(
    graph: Arrays, inputs: list[Any], needed: Sequence[bool], out: Tensor | None, gradient: Tensor,
    options: Options,
) -> list[Tensor | None]:  # fmt: skip
    """For a backward pass that is traced, or differentiated in its turn."""
    needed = needed[: len(inputs)]
    if tools.is_backward_differentiated(gradient):
        return derivatives.gradients(
            lambda views: derivatives.layer(graph, views, options), inputs, gradient, needed
        )
    found = _backward(graph[:-3], graph[-3:], inputs, needed, out, gradient, *options)
    return derivatives.for_each_input(found, needed)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    (*saved, out), needed = ctx.saved_tensors, ctx.needs_input_grad[_COUNT:]
    graph, inputs = Arrays(*saved[: len(ARRAYS)], *ctx.sizes), saved[len(ARRAYS) :]
    return *[None] * _COUNT, *traceable_gradients(graph, inputs, needed, out, gradient, ctx.options)


_sort_edges = define(
    "sort_edges(Tensor edge_index, SymInt sources, SymInt destinations) -> Tensor[]",
    _run_sort, _fake_sort, decomposition=_decompose_sort,
)  # fmt: skip
_sort_edges_by_tensors = define(
    "sort_edges_by_tensors(Tensor edge_index, Tensor sources, Tensor destinations) -> Tensor[]",
    lambda edge_index, *counts: _run_sort(edge_index, *map(int, counts)),
    lambda edges, *_: _fake_sort(edges, 0, torch.library.get_ctx().new_dynamic_size(min=1) - 1),
)  # fmt: skip
_aggregate = define(
    f"aggregate({GRAPH}, Tensor x, Tensor? destinations, Tensor? edge_weights, str reduce) "
    "-> Tensor",
    _run, _fake, gradient=Gradient(_save, _differentiate), decomposition=_decompose,
)  # fmt: skip
_sage = define(
    f"sage({GRAPH}, Tensor x, Tensor? destinations, Tensor? edge_weights, Tensor weight, "
    f"Tensor? self_weight, Tensor? bias, {_OPTIONS}) -> Tensor",
    _run, _fake, gradient=Gradient(_save, _differentiate), decomposition=_decompose,
)  # fmt: skip
_backward = define(
    "graph_backward(Tensor?[] graph, SymInt[] sizes, Tensor?[] inputs, bool[] needed, "
    f"Tensor? out, Tensor gradient, {_OPTIONS}) -> Tensor[]",
    _run_backward, _fake_backward,
)  # fmt: skip
define(
    f"winners({GRAPH}, Tensor x, Tensor? edge_weights, str reduce) -> Tensor",
    _run_winners, _fake_winners,
)  # fmt: skip
