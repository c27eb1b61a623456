"""Autograd for lookups.

This is an autograd function and no registered operator, because the table's gradient is sparse
and torch's compiler cannot trace one. Compiled code calls it between two graphs.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from longtail.embedding.gradients import RowGradient, Unsummed, backward
from longtail.embedding.operators import Lookup, forward, plan_even_bags
from longtail.frontends.torch import tensors
from longtail.frontends.torch.table_state import fill_rows, state_of
from longtail.frontends.torch.tensors import to_array, to_buffers, to_tensor
from longtail.runtime.dispatch import HOST
from longtail.runtime.profiling import active as is_profiled

ARGUMENTS = ("weight", "ids", "offsets", "per_sample_weights")
_PLAIN = (Tensor, torch.nn.Parameter)


def look_up(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.compiler.disable(look_up)(lookup, weight, ids, offsets, sample_weights)
    trains = getattr(weight, "requires_grad", False)
    needs_gradient = trains or getattr(sample_weights, "requires_grad", False)
    if not (needs_gradient and torch.is_grad_enabled()):
        is_even = offsets is None and sample_weights is None and type(ids) is Tensor
        if is_even and (out := _by_address(lookup, weight, ids)) is not None:
            return to_tensor(out)
        on, buffers = to_buffers(ARGUMENTS, (weight, ids, offsets, sample_weights))
        return to_tensor(forward(on, lookup, *buffers, False)[0])  # type: ignore[call-arg]
    if not (trains and weight.is_leaf):  # Few operators can pass a sparse gradient on.
        lookup = lookup._replace(sparse=False)
    elif lookup.sparse and not (state := state_of(weight)).is_hooked:
        state.is_hooked = True
        weight.register_post_accumulate_grad_hook(_mark_coalesced)
    return _LookUp.apply(weight, ids, offsets, sample_weights, lookup)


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


def _mark_coalesced(weight: Tensor) -> None:
    """Autograd drops the mark on the way to `.grad`, and torch's optimizers would sort again."""
    gradient = weight.grad
    if gradient is not None and gradient.is_sparse and gradient.sparse_dim() == 1:
        rows = gradient._indices()[0]
        # On a device, reading the answer would be a wait.
        if not gradient.is_coalesced() and rows.is_cpu and (rows[1:] > rows[:-1]).all():
            gradient._coalesced_(True)


def as_gradient(found: RowGradient, num_rows: int, sparse: bool) -> Tensor:
    rows, values = to_tensor(found.rows)[None], to_tensor(found.values)
    shape = (num_rows, values.shape[1])
    if not len(values):  # torch adds to an empty gradient by resizing it, which NumPy's forbids.
        rows, values = rows.clone(), values.clone()
    if not sparse:
        return values.new_zeros(shape).index_copy_(0, rows[0], values)
    return torch.sparse_coo_tensor(
        rows, values, shape, device=values.device, is_coalesced=True, check_invariants=False
    )


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Any, ids: Any, offsets: Any, sample_weights: Any, lookup: Lookup
    ) -> Tensor:
        on, buffers = to_buffers(ARGUMENTS, (weight, ids, offsets, sample_weights))
        out, ctx.bags = forward(on, lookup, *buffers, True)  # type: ignore[call-arg]
        needs_table = lookup.mode == "max" or ctx.needs_input_grad[3]
        saved = (weight if needs_table else None, sample_weights)
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in saved))
        ctx.constants = [None if isinstance(value, Tensor) else value for value in saved]
        ctx.sparse, ctx.forgotten = lookup.sparse, []
        if ctx.needs_input_grad[0]:
            ctx.state = state_of(weight)
            ctx.state.lookups.add(ctx)
        return to_tensor(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, sample_weights = (
            constant if tensor is None else tensor
            for tensor, constant in zip(ctx.saved_tensors, ctx.constants, strict=True)
        )
        needs_table, _, _, needs_factors, _ = ctx.needs_input_grad
        of_table = of_factors = None
        asked = needs_table, needs_factors, ctx.sparse and bool(ctx.state.collectors)
        rows, shares = backward(ctx.bags, weight, sample_weights, gradient, *asked)
        if isinstance(rows, Unsummed):
            with ctx.state.lock:
                ctx.state.pending.append(functools.reduce(Unsummed.without, ctx.forgotten, rows))
        elif rows is not None:
            of_table = as_gradient(rows, ctx.bags.num_rows, ctx.sparse)
            for gone in ctx.forgotten:
                fill_rows(of_table, torch.from_numpy(gone).to(of_table.device, torch.int64), 0)
        if shares is not None:
            of_factors = to_tensor(shares).to(sample_weights.dtype).view(sample_weights.shape)
        return of_table, None, None, of_factors, None
