"""Lookups on tensors, and the record of their gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.gradients import UnsummedGradient
from longtail.embedding.operators import ARGUMENTS, Lookup, forward, plan_even_bags
from longtail.embedding.quantized import Quantized
from longtail.frontends.torch import embedding_traced as traced
from longtail.frontends.torch import tensors, tools
from longtail.frontends.torch.embedding_context import (
    NO_LEAF,
    LookupContext,
    leaf_context,
    save,
    saved,
)
from longtail.frontends.torch.table_rows import found_rows
from longtail.frontends.torch.tensors import PLAIN_TYPES, to_array, to_buffers, to_tensor
from longtail.frontends.torch.tools import is_dynamo_compiling, is_intercepted
from longtail.hashing.distinct import distinct
from longtail.runtime.dispatch import HOST, host
from longtail.runtime.profiling import active as is_profiled

traces_python = is_dynamo_compiling


def look_up(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any, inserts: bool = False
) -> Any:
    """With `inserts`, a SlotTable admits the ids first."""
    if is_intercepted():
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
            ready = lookup.replace(addressing=READY_SLOTS)
            return look_up(ready, weight, slots, offsets, sample_weights)
    if needs_gradient and type(weight) is Quantized:
        raise ValueError(
            "per_sample_weights requires a gradient, which a quantized table does not give; "
            "pass it with .detach()"
        )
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
    if type(weight) not in PLAIN_TYPES or is_profiled() or weight.is_neg() or ids.is_neg():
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
    if (planned := lookup.addressing.plans.get(key, False)) is False:
        arrays = to_array(weight, "weight"), to_array(ids, "ids")
        planned = lookup.addressing.keep(key, plan_even_bags(lookup, *arrays, False))
    return planned(table, values) if planned and not (table | values) & 7 else None


def _record(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Tensor:
    leaf_fields = leaf_context(lookup, weight)
    if traced.reads_evictable_rows(lookup, leaf_fields[3], sample_weights):
        slots = lookup.addressing.slots(host(), ids, len(weight))
        touched, places, _ = distinct(slots.astype(np.int64).ravel())
        rows = look_up(Lookup(READY_SLOTS, None, False, lookup.sparse), weight, touched, None, None)
        places = np.where(slots < 0, -1, places.reshape(slots.shape))
        ready = lookup.replace(addressing=READY_SLOTS)
        return _LookUp.apply(rows, places, offsets, sample_weights, ready, NO_LEAF)
    return _LookUp.apply(weight, ids, offsets, sample_weights, lookup, leaf_fields)


class _LookUp(torch.autograd.Function):
    """A registered operator costs several times as much to call, and cannot leave `.grad` alone."""

    @staticmethod
    def forward(
        ctx: Any, weight: Any, ids: Any, offsets: Any, sample_weights: Any, lookup: Lookup,
        leaf_fields: Any,
    ) -> Tensor:  # fmt: skip
        on, buffers = to_buffers(ARGUMENTS, (weight, ids, offsets, sample_weights))
        trains = ctx.needs_input_grad[0]
        out, bags = forward(on, lookup, *buffers, True, trains)  # type: ignore[call-arg]
        ctx.lookup_context = LookupContext._make((*leaf_fields, bags))
        needs_table = lookup.mode == "max" or ctx.needs_input_grad[3]
        save(ctx, (weight if needs_table else None, sample_weights))
        return to_tensor(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight, factors), context, needed = (
            saved(ctx),
            ctx.lookup_context,
            ctx.needs_input_grad[0:4:3],
        )
        if torch.is_grad_enabled() or is_intercepted():
            of_table, of_factors = context.traceable_gradients(weight, factors, gradient, needed)
        else:
            rows, of_factors = context.gradients(
                weight, factors, gradient, needed, context.defers()
            )
            if isinstance(rows, UnsummedGradient):
                rows = rows.apart_from(to_array(gradient, "gradient"))
            of_table = None if rows is None else context.deliver(rows)
        return of_table, None, None, of_factors, None, None
