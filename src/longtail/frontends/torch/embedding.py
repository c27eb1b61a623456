"""Autograd for lookups.

This is an autograd function and no registered operator, because the table's gradient is sparse
and torch's compiler cannot trace one. Compiled code calls it between two graphs.
"""

import math
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from longtail.embedding import checks, operators
from longtail.embedding.gradients import RowGradient, Unsummed, lookup_gradients
from longtail.embedding.operators import Lookup
from longtail.runtime import devices
from longtail.runtime.arrays import as_floats, as_input, empty, to_tensor
from longtail.runtime.profiling import record

_HUGE_FROM_BYTES = 1 << 22
_hooked: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
_awaiting: weakref.WeakSet[Any] = weakref.WeakSet()


class Inbox:
    """Where a table's gradients wait, unsummed, for an optimizer with `store_grad=False`."""

    def __init__(self) -> None:
        self.parts: list[Unsummed] = []


# By the table's id. The optimizer keeps both alive.
inboxes: weakref.WeakValueDictionary[int, Inbox] = weakref.WeakValueDictionary()


def look_up(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.compiler.disable(look_up)(lookup, weight, ids, offsets, sample_weights)
    is_parameter = isinstance(weight, Tensor) and weight.requires_grad and weight.is_leaf
    if not is_parameter:  # Few operators can pass a sparse gradient on.
        lookup = lookup._replace(sparse=False)
    elif lookup.sparse and id(weight) not in _hooked:
        _hooked[id(weight)] = weight
        weight.register_post_accumulate_grad_hook(_mark_coalesced)
    if devices.off_host(weight, ids, offsets, sample_weights):
        from longtail.frontends.torch.device_embedding import LookUp

        return LookUp.apply(weight, sample_weights, ids, offsets, lookup)
    return _LookUp.apply(weight, sample_weights, ids, offsets, lookup)


def new_table(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised tensor. On the CPU it asks for huge pages, which random rows need."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_FROM_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(empty((size,), np.dtype(np.uint8))).view(dtype).view(shape)


def is_rising(rows: np.ndarray) -> bool:
    return bool((rows[1:] > rows[:-1]).all())


def disown_rows(weight: Tensor, rows: np.ndarray) -> None:
    """Earlier lookups, whose gradients are still on their way, will give these rows none."""
    for ctx in list(_awaiting):
        if ctx.table_id == id(weight):
            ctx.disowned.append(rows)
    if inbox := inboxes.get(id(weight)):
        inbox.parts[:] = [part.without(rows) for part in inbox.parts]


def _mark_coalesced(weight: Tensor) -> None:
    """Autograd drops the mark on the way to `.grad`, and torch's optimizers would sort again."""
    gradient = weight.grad
    if gradient is not None and gradient.is_sparse and gradient.sparse_dim() == 1:
        rows = gradient._indices()[0]
        if not gradient.is_coalesced() and rows.is_cpu and is_rising(rows.numpy()):
            gradient._coalesced_(True)


def as_gradient(found: RowGradient, num_rows: int, sparse: bool) -> Tensor:
    rows, values = torch.from_numpy(found.rows[None]), to_tensor(found.values)
    shape = (num_rows, values.shape[1])
    if not len(values):  # torch adds to an empty gradient by resizing it, which NumPy's forbids.
        rows, values = rows.clone(), values.clone()
    if not sparse:
        return values.new_zeros(shape).index_copy_(0, rows[0], values)
    return torch.sparse_coo_tensor(rows, values, shape, is_coalesced=True, check_invariants=False)


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Any, sample_weights: Any, ids: Any, offsets: Any, lookup: Lookup
    ) -> Tensor:
        out, bags = operators.run_on_cpu(lookup, weight, ids, offsets, sample_weights)
        needs_table = lookup.mode == "max" or ctx.needs_input_grad[1]
        saved = (weight if needs_table else None, sample_weights)
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in saved))
        ctx.constants = [None if isinstance(value, Tensor) else value for value in saved]
        ctx.bags, ctx.lookup, ctx.table_id, ctx.disowned = bags, lookup, id(weight), []
        _awaiting.add(ctx)
        return to_tensor(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, sample_weights = (
            constant if tensor is None else tensor
            for tensor, constant in zip(ctx.saved_tensors, ctx.constants, strict=True)
        )
        bags, mode = ctx.bags, ctx.lookup.mode or "sum"
        values = as_floats(gradient, "gradient").reshape(bags.sizes.size, gradient.shape[-1])
        table = None if weight is None else checks.table(weight, bags.num_rows)
        factors = None
        if sample_weights is not None:
            flat = as_input(sample_weights, "per_sample_weights").reshape(-1)
            factors = checks.sample_weights(flat, bags.slots.shape, values.dtype)
        needs_rows, needs_shares = ctx.needs_input_grad[:2]
        with record("embedding backward", bags.slots.size * values[:1].nbytes):
            inbox = inboxes.get(ctx.table_id)
            if inbox and needs_rows and ctx.lookup.sparse and mode != "max":
                part = Unsummed.of(bags, values, mode, None if factors is None else factors.copy())
                inbox.parts.append(
                    part.without(np.concatenate(ctx.disowned)) if ctx.disowned else part
                )
                needs_rows = False
            rows, shares = lookup_gradients(
                bags, table, values, mode, factors, needs_rows, needs_shares
            )
        of_table = of_factors = None
        if rows is not None:
            if ctx.disowned:
                rows.values[np.isin(rows.rows, np.concatenate(ctx.disowned))] = 0
            of_table = as_gradient(rows, bags.num_rows, ctx.lookup.sparse)
        if shares is not None:
            of_factors = to_tensor(shares).to(sample_weights.dtype).view(sample_weights.shape)
        return of_table, of_factors, None, None, None
