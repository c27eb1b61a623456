"""Lookups on tensors, and the record of their gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.gradients import Unsummed, backward
from longtail.embedding.operators import ARGUMENTS, Lookup, forward, plan_even_bags
from longtail.frontends.torch import embedding_traced as traced
from longtail.frontends.torch import tensors, tools
from longtail.frontends.torch.embedding_gradients import (
    accumulate,
    as_gradient,
    keep_coalesced,
    mark_coalesced,
    still_owned,
)
from longtail.frontends.torch.embedding_operators import followed_gradients
from longtail.frontends.torch.table_rows import found_rows
from longtail.frontends.torch.table_state import TableState, state_of
from longtail.frontends.torch.tensors import as_tensor, to_array, to_buffers, to_tensor
from longtail.frontends.torch.tools import is_dynamo_compiling, is_watched
from longtail.hashing.distinct import distinct
from longtail.runtime.dispatch import HOST, host
from longtail.runtime.profiling import active as is_profiled

_PLAIN = (Tensor, torch.nn.Parameter)

traces_python = is_dynamo_compiling


def look_up(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any, inserts: bool = False
) -> Any:
    """With `inserts`, a SlotTable admits the ids first."""
    if is_watched():
        run = traced.look_up
        if is_dynamo_compiling() and not (tools.exporter() or _is_traceable(lookup, ids)):
            run = torch.compiler.disable(look_up)
        return run(lookup, weight, ids, offsets, sample_weights, inserts)
    needs_gradient = torch.is_grad_enabled() and (
        getattr(weight, "requires_grad", False) or getattr(sample_weights, "requires_grad", False)
    )
    is_even = offsets is None and sample_weights is None and type(ids) is Tensor
    if is_even and not needs_gradient and (out := _by_address(lookup, weight, ids)) is not None:
        return to_tensor(out) if weight.dtype is torch.bfloat16 else torch.from_numpy(out)
    if lookup.addressing.has_table:
        with found_rows(lookup, weight, ids, offsets, sample_weights, inserts) as slots:
            ready = lookup._replace(addressing=READY_SLOTS)
            return look_up(ready, weight, slots, offsets, sample_weights)
    if needs_gradient:
        return _record(lookup, weight, ids, offsets, sample_weights)
    on, buffers = to_buffers(ARGUMENTS, (weight, ids, offsets, sample_weights))
    return to_tensor(forward(on, lookup, *buffers, False)[0])  # type: ignore[call-arg]


def _is_traceable(lookup: Lookup, ids: Any) -> bool:
    addressing = lookup.addressing
    if addressing.has_table and addressing.hasher._token is None:  # It was made before torch.
        return False
    return traced.tensor_of(ids, addressing.fields) is not None


def _by_address(lookup: Lookup, weight: Any, ids: Tensor) -> Any:
    """A small lookup on the CPU, or None. Making arrays of its tensors would double its time."""
    if type(weight) not in _PLAIN or is_profiled() or weight.is_neg() or ids.is_neg():
        return None
    if not tensors.device_of(weight) == tensors.device_of(ids) == HOST:
        return None
    try:
        table, values = weight.data_ptr(), ids.data_ptr()
        if not (table and values and weight.is_contiguous() and ids.is_contiguous()):
            return None
    except RuntimeError:  # It is sparse, or has no memory of its own.
        return None
    key = lookup.mode, weight.shape, weight.dtype, ids.shape, ids.dtype
    if (again := lookup.addressing.plans.get(key, False)) is False:
        arrays = to_array(weight, "weight"), to_array(ids, "ids")
        again = lookup.addressing.keep(key, plan_even_bags(lookup, *arrays, False))
    return again(table, values) if again and not (table | values) & 7 else None


def _record(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Tensor:
    state = state_of(weight) if isinstance(weight, Tensor) and weight.is_leaf else None
    if state is not None and traced.reads_evictable_rows(lookup, state.table, sample_weights):
        slots = lookup.addressing.slots(host(), ids, len(weight))
        touched, places, _ = distinct(slots.astype(np.int64).ravel())
        rows = look_up(Lookup(READY_SLOTS, None, False, lookup.sparse), weight, touched, None, None)
        places = np.where(slots < 0, -1, places.reshape(slots.shape))
        ready = lookup._replace(addressing=READY_SLOTS, sparse=False)
        return _LookUp.apply(rows, places, offsets, sample_weights, ready, None)
    if state is not None and state.replicated is None and tools.replicator((weight,)):
        state.replicated = "dense"  # It is no layer's, so the wrapper was not told.
    is_dense = state and (
        state.replicated == "dense" or (tools.COMPOSED and tools.is_gathered(weight))
    )
    # Few operators can pass a sparse gradient on.
    if state is None or not weight.requires_grad or is_dense:
        lookup = lookup._replace(sparse=False)
    elif lookup.sparse:
        keep_coalesced(weight)
    return _LookUp.apply(weight, ids, offsets, sample_weights, lookup, state)


def _only_accumulates(weight: Tensor, state: TableState) -> bool:
    """Whether this backward pass would add to `weight.grad`, and nothing is there to see it."""
    hooks = (weight._post_accumulate_grad_hooks or {}).values()
    is_seen = weight._backward_hooks or any(hook is not mark_coalesced for hook in hooks)
    return not (is_seen or state.replicated) and torch.autograd._is_checkpoint_valid()


class _LookUp(torch.autograd.Function):
    """A registered operator costs several times as much to call, and cannot leave `.grad` alone."""

    @staticmethod
    def forward(
        ctx: Any, weight: Any, ids: Any, offsets: Any, sample_weights: Any, lookup: Lookup,
        state: TableState | None,
    ) -> Tensor:  # fmt: skip
        ctx.leaf, ctx.state, ctx.sparse = state and weight, state, lookup.sparse
        ctx.table = state and state.table
        ctx.epoch = 0 if ctx.table is None else ctx.table._epoch
        on, buffers = to_buffers(ARGUMENTS, (weight, ids, offsets, sample_weights))
        trains = ctx.needs_input_grad[0]
        out, ctx.bags = forward(on, lookup, *buffers, True, trains)  # type: ignore[call-arg]
        needs_table = lookup.mode == "max" or ctx.needs_input_grad[3]
        saved = (weight if needs_table else None, sample_weights)
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in saved))
        ctx.constants = [None if isinstance(value, Tensor) else value for value in saved]
        return to_tensor(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, factors = (
            constant if tensor is None else tensor
            for tensor, constant in zip(ctx.saved_tensors, ctx.constants, strict=True)
        )
        if torch.is_grad_enabled() or is_watched():
            of_table, of_factors = _followed_gradients(ctx, weight, factors, gradient)
        else:
            of_table, of_factors = _gradients(ctx, weight, factors, gradient)
        return of_table, None, None, of_factors, None, None


def _gradients(ctx: Any, weight: Any, factors: Any, gradient: Tensor) -> tuple[Any, Any]:
    state, leaf, needed = ctx.state, ctx.leaf, ctx.needs_input_grad[0:4:3]
    may_keep = state and (state.collectors or (ctx.table and ctx.table.evict))
    keeps = bool(may_keep) and _only_accumulates(leaf, state)
    defers = keeps and ctx.sparse and bool(state.collectors)
    rows, shares = backward(ctx.bags, weight, factors, gradient, *needed, defers)  # type: ignore[call-arg]
    of_factors = None if shares is None else to_tensor(shares).to(factors.dtype).view(factors.shape)
    if rows is None:
        return None, of_factors
    if not (isinstance(rows, Unsummed) or (keeps and ctx.table)):
        rows = still_owned(rows, ctx.table, ctx.epoch)
        if ctx.sparse and state and isinstance(rows.rows, Tensor) and not leaf._backward_hooks:
            state.coming_rows = rows.rows
        return as_gradient(rows, ctx.bags.num_rows, ctx.sparse), of_factors
    with state.lock:  # Autograd would add it without the lock, while another thread evicts.
        if isinstance(rows := still_owned(rows, ctx.table, ctx.epoch), Unsummed):
            state.pending.append(rows)
        else:
            accumulate(leaf, as_gradient(rows, ctx.bags.num_rows, ctx.sparse))
    return None, of_factors


def _followed_gradients(ctx: Any, weight: Any, factors: Any, gradient: Tensor) -> Any:
    bags, needed = ctx.bags, ctx.needs_input_grad[0:4:3]
    arrays = to_tensor(bags.slots), to_tensor(bags.bounds), as_tensor(weight), as_tensor(factors)
    owner = (ctx.table._token, torch.tensor(ctx.epoch)) if ctx.table else (None, None)
    return followed_gradients(
        gradient, (*arrays, *owner), bags.num_rows, bags.mode, ctx.sparse, needed
    )
