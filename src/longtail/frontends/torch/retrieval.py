"""`top_k` on tensors, and its registered operators."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch import graph_derivatives as derivatives
from longtail.frontends.torch import tools
from longtail.frontends.torch.decompositions import retrieval as decomposed
from longtail.frontends.torch.decompositions.graph import Arrays
from longtail.frontends.torch.graph_operators import GRAPH, adjacency_in, arrays_of
from longtail.frontends.torch.registry import Gradient, define
from longtail.frontends.torch.tensors import as_tensor, to_arrays, to_tensor
from longtail.graph.adjacency import ARRAYS
from longtail.graph.structure import Graph
from longtail.retrieval.gradients import INPUTS, backward
from longtail.retrieval.operators import checked_metric, forward
from longtail.runtime.backend import Backend, Segments

_EXCLUDE = GRAPH.replace("Tensor ", "Tensor? ")
_NO_GRAPH = (None,) * len(ARRAYS) + (0, 0, 0)


def top_k(
    queries: Any, items: Any, k: int, metric: str, exclude: Graph | None
) -> tuple[Tensor, Tensor]:
    if not (tools.is_intercepted() or _needs_gradient(queries) or _needs_gradient(items)):
        held = None if exclude is None else exclude._adjacency[:2]
        return _search(queries, items, k, metric, held)
    queries, items = inputs = as_tensor(queries), as_tensor(items)
    for name, value in zip(INPUTS, inputs, strict=True):
        if value is None:
            raise TypeError(f"{name} must be an array of floats, not None")
    graph = _NO_GRAPH if exclude is None else arrays_of(exclude)
    if not tools.is_differentiating(*inputs):
        return _top_k(queries, items, k, metric, *graph)[::-1]
    scores, indices = _top_k(queries.detach(), items.detach(), k, metric, *graph)
    again = _scores_of(inputs, metric, indices)
    return indices, scores + (again - again.detach())  # The search's own bits, which are in order.


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def _search(
    queries: Any, items: Any, k: int, metric: str, exclude: tuple[Backend, Segments] | None
) -> tuple[Tensor, Tensor]:
    if exclude is None:  # With a graph, an error must be able to say where each tensor lies.
        queries, items = to_arrays(INPUTS, (queries, items)) or (queries, items)
    indices, scores = forward(queries, items, k, metric, exclude)
    return to_tensor(indices), to_tensor(scores)


def _scores_of(inputs: Sequence[Tensor], metric: str, indices: Tensor) -> Tensor:
    """The chosen pairs' scores, with derivatives of any order. A pad has 0."""
    queries, items = decomposed.compared_rows(inputs[0], inputs[1], metric)
    (count, k), pad_row = indices.shape, items.shape[0]
    items = torch.cat([items, items.new_zeros(1, items.shape[1])])  # A row for the pads.
    indptr = torch.arange(count + 1, device=indices.device) * k
    columns = torch.where(indices < 0, pad_row, indices).flatten()
    pairs = Arrays(indptr, columns, None, None, None, None, pad_row + 1, count, count * k)
    return torch.where(indices < 0, 0, derivatives.edge_dot(pairs, items, queries).view(count, k))


def _graph_in(arguments: Sequence[Any]) -> Arrays | None:
    return None if arguments[0] is None else Arrays(*arguments)


def _run(queries: Tensor, items: Tensor, k: int, metric: str, *rest: Any) -> tuple[Tensor, Tensor]:
    if k < 0:
        raise ValueError(f"k must be at least 0, not {k}")
    exclude = None if (graph := _graph_in(rest)) is None else adjacency_in(graph)[:2]
    return _search(queries, items, k, checked_metric(metric), exclude)[::-1]


def _fake(queries: Tensor, items: Tensor, k: int, *rest: Any) -> tuple[Tensor, Tensor]:
    shape, dtype = (*queries.shape[:1], k), torch.promote_types(items.dtype, torch.float32)
    return items.new_empty(shape, dtype=dtype), items.new_empty(shape, dtype=torch.int64)


def _decompose(queries: Tensor, items: Tensor, k: int, metric: str, *rest: Any) -> Any:
    return decomposed.top_k(queries, items, k, checked_metric(metric), _graph_in(rest))[::-1]


def _run_backward(
    queries: Tensor, items: Tensor, metric: str, indices: Tensor, gradient: Tensor,
    needed: Sequence[bool],
) -> list[Tensor]:  # fmt: skip
    wanted = dict(itertools.compress(zip(INPUTS, (queries, items), strict=True), needed))
    found = backward(queries, items, checked_metric(metric), indices, gradient, wanted)
    return [to_tensor(found[name]).to(like.dtype) for name, like in wanted.items()]


def _fake_backward(queries: Tensor, items: Tensor, *rest: Any) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in itertools.compress((queries, items), rest[-1])]


def _save(ctx: Any, arguments: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    queries, items, _, ctx.metric, *_ = arguments
    ctx.save_for_backward(queries, items, output[1])


def _differentiate(ctx: Any, gradient: Tensor, of_indices: Any) -> tuple[Any, ...]:
    (*inputs, indices), needed, metric = ctx.saved_tensors, ctx.needs_input_grad[:2], ctx.metric
    if tools.is_backward_differentiated(gradient):
        return tuple(
            derivatives.gradients(
                lambda views: _scores_of(views, metric, indices), inputs, gradient, needed
            )
        )
    run = _backward if tools.is_intercepted() else _run_backward
    found = run(inputs[0], inputs[1], metric, indices, gradient, list(needed))
    return tuple(derivatives.for_each_input(found, needed))


# In `torch.topk`'s order: `torch.library.opcheck` fails on integers that come before floats.
_top_k = define(
    f"top_k(Tensor queries, Tensor items, SymInt k, str metric, {_EXCLUDE}) "
    "-> (Tensor scores, Tensor indices)",
    _run, _fake, gradient=Gradient(_save, _differentiate), decomposition=_decompose,
)  # fmt: skip
_backward = define(
    "top_k_backward(Tensor queries, Tensor items, str metric, Tensor indices, Tensor gradient, "
    "bool[] needed) -> Tensor[]",
    _run_backward, _fake_backward,
)  # fmt: skip
