"""One node of autograd for a batch's columns."""

import functools
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding.columns import Feed, forward_columns
from longtail.embedding.gradients import UnsummedGradient, sum_tables
from longtail.embedding.operators import ARGUMENTS
from longtail.frontends.torch import tools
from longtail.frontends.torch.embedding_context import LookupContext, leaf_context, save, saved
from longtail.frontends.torch.embedding_gradients import add
from longtail.frontends.torch.tensors import to_array, to_arrays, to_tensor


def on_arrays(feeds: Mapping[str, Feed]) -> dict[str, Feed]:
    return {
        name: Feed(feed.lookup, *to_arrays(ARGUMENTS, feed[1:5]))  # type: ignore[misc]
        for name, feed in feeds.items()
    }


class LookUpColumns(torch.autograd.Function):
    """Its tensors are each column's weight and sample weights."""

    @staticmethod
    def forward(ctx: Any, feeds: Mapping[str, Feed], concat: bool, *inputs: Any) -> Any:
        leaves = [leaf_context(feed.lookup, feed.weight) for feed in feeds.values()]
        outs, bags = forward_columns(on_arrays(feeds), concat, True)
        ctx.contexts = [
            LookupContext._make((*o, found)) for o, found in zip(leaves, bags, strict=True)
        ]
        ctx.widths = [feed.weight.shape[1] for feed in feeds.values()] if concat else None
        ctx.dtypes = [outs[0 if concat else index].dtype for index in range(len(bags))]
        firsts: dict[tuple[int, bool], int] = {}  # Tied layers may want different layouts.
        ctx.firsts = [
            firsts.setdefault((id(weight), context.sparse), index)
            for index, (weight, context) in enumerate(zip(inputs[::2], ctx.contexts, strict=True))
        ]
        needs, kept = ctx.needs_input_grad[2:], list(inputs)
        for index, found in enumerate(bags):
            if not (found.mode == "max" or needs[2 * index + 1]):
                kept[2 * index] = None
        save(ctx, kept)
        ctx.set_materialize_grads(False)  # A column that the loss leaves out touches no row.
        results = tuple(map(to_tensor, outs))
        if not concat:
            triples = zip(results, needs[::2], needs[1::2], strict=True)
            ctx.mark_non_differentiable(*(out for out, *needed in triples if not any(needed)))
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        kept, needs = saved(ctx), ctx.needs_input_grad[2:]
        is_traced = any(g is not None and tools.is_backward_intercepted(g) for g in gradients)
        of_columns = _of_each_column(gradients, ctx.widths, is_traced)
        results: list[Any] = [None] * len(kept)
        parts: dict[int, list[Any]] = {}  # By the first column of their table.
        for index, (context, gradient) in enumerate(zip(ctx.contexts, of_columns, strict=True)):
            pair = slice(2 * index, 2 * index + 2)
            if gradient is None or not any(needs[pair]):
                continue
            if is_traced:
                results[pair] = context.traceable_gradients(*kept[pair], gradient, needs[pair])
                continue
            rows, results[2 * index + 1] = context.gradients(
                *kept[pair], gradient, needs[pair], True
            )
            if rows is not None:
                parts.setdefault(ctx.firsts[index], []).append(rows)
        for first, found in _summed(parts, ctx.contexts, ctx.dtypes).items():
            delivered = [ctx.contexts[first].deliver(rows) for rows in found]
            if sums := [tensor for tensor in delivered if tensor is not None]:
                results[2 * first] = functools.reduce(add, sums)
        return None, None, *results


def _of_each_column(
    gradients: Sequence[Any], widths: list[int] | None, is_traced: bool
) -> Sequence[Any]:
    """As arrays, unless a tool follows them. Nothing is copied."""
    if not is_traced:
        gradients = [None if g is None else to_array(g, "gradient") for g in gradients]
    if widths is None:
        return gradients
    if (whole := gradients[0]) is None:
        return [None] * len(widths)
    return [whole[:, begin:end] for begin, end in pairwise(accumulate(widths, initial=0))]


def _summed(
    parts: Mapping[int, list[Any]], contexts: Sequence[LookupContext], dtypes: Sequence[np.dtype]
) -> dict[int, list[Any]]:
    """Tables that are alike are summed in one pass, with all the columns of each.

    So are those whose gradients will wait: to leave one unsummed would take a copy of it.
    """
    found: dict[int, list[Any]] = {}
    alike: dict[Any, dict[int, list[UnsummedGradient]]] = {}
    for first, table in parts.items():
        found[first] = [rows for rows in table if not isinstance(rows, UnsummedGradient)]
        if unsummed := [rows for rows in table if isinstance(rows, UnsummedGradient)]:
            waits, gradient = contexts[first].defers(), unsummed[0].gradient
            is_weighted = any(rows.factors is not None for rows in unsummed)
            kind = gradient.dtype if waits else dtypes[first], waits, gradient.shape[1], is_weighted
            alike.setdefault(kind, {})[first] = unsummed
    for (dtype, waits, *_), tables in alike.items():
        for first, rows in zip(tables, sum_tables(list(tables.values()), dtype), strict=True):
            num_rows = contexts[first].bags.num_rows
            found[first].append(
                UnsummedGradient(None, rows.rows, None, rows.values, num_rows) if waits else rows
            )
    return found
