"""A lookup's gradients as tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.gradients import RowGradient, UnsummedGradient
from longtail.frontends.torch.decompositions import embedding as decomposed
from longtail.frontends.torch.decompositions import segments
from longtail.frontends.torch.table_state import state_of
from longtail.frontends.torch.tensors import to_tensor, widened
from longtail.hashing import SlotTable

ROWS = "none"  # The registered operators' mode that gives each id's own row.


def as_gradient(found: RowGradient, num_rows: int, sparse: bool) -> Tensor:
    rows, values = to_tensor(found.rows)[None], to_tensor(found.values)
    shape = (num_rows, values.shape[1])
    if not len(values):  # torch adds to an empty gradient by resizing it, which NumPy's forbids.
        rows, values = rows.clone(), values.clone()
    if not sparse:
        return values.new_zeros(shape).index_copy_(0, rows[0], values)
    if values.requires_grad and torch.is_grad_enabled():
        return _AsSparse.apply(values, rows[0], num_rows)
    return torch.sparse_coo_tensor(
        rows, values, shape, device=values.device, is_coalesced=True, check_invariants=False
    )


class _AsSparse(torch.autograd.Function):
    """The second derivative of torch's own constructor is silently zero."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
        ctx.save_for_backward(rows)
        return as_gradient(RowGradient(rows, values.detach()), num_rows, True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (rows,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # Its sparse operations cannot be trusted with that either.
            gradient = gradient.to_dense()
        return gradient.index_select(0, rows).to_dense(), None, None


def mark_coalesced(weight: Tensor) -> None:
    """Autograd drops the mark on the way to `.grad`, and torch's optimizers would sort again."""
    with (state := state_of(weight)).lock:  # Autograd calls this without it.
        gradient, ours, state.incoming_rows = weight.grad, state.incoming_rows, None
    if gradient is None or not gradient.is_sparse or gradient.sparse_dim() != 1:
        return
    rows = gradient._indices()[0]
    # A tensor of inference mode has no version, so a change to it would leave no trace.
    is_ours = ours is not None and _place_of(rows) == _place_of(ours)
    if is_ours and not (gradient.is_inference() or gradient._version):
        gradient._coalesced_(True)
        vars(gradient)["_longtail"] = _signature(gradient)
    # On a device, reading the answer would be a wait.
    elif not gradient.is_coalesced() and rows.is_cpu and (rows[1:] > rows[:-1]).all():
        gradient._coalesced_(True)


def has_trusted_rows(gradient: Tensor) -> bool:
    """Whether this is one lookup's gradient on a device, as it was made. Its rows need no check."""
    mark = getattr(gradient, "_longtail", None)
    return mark is not None and not gradient.is_inference() and mark == _signature(gradient)


def _signature(gradient: Tensor) -> tuple[int, ...]:
    return gradient._version, len(gradient), *_place_of(gradient._indices())


def _place_of(rows: Tensor) -> tuple[int, int]:
    return rows.data_ptr(), rows.numel()


def keep_coalesced(weight: Tensor) -> None:
    if mark_coalesced not in (weight._post_accumulate_grad_hooks or {}).values():
        weight.register_post_accumulate_grad_hook(mark_coalesced)


def add(first: Tensor, second: Tensor) -> Tensor:
    """On the CPU, torch cannot add two sparse tensors of float16."""
    if first.is_sparse and first.dtype == torch.float16:
        return (first.float() + second.float()).half()
    return first + second


def accumulate(weight: Tensor, gradient: Tensor) -> None:
    if weight.grad is None:
        weight.grad = gradient
    elif weight.grad.is_sparse:
        weight.grad = add(gradient, weight.grad)
        mark_coalesced(weight)
    else:
        weight.grad += gradient


def drop_gradient(weight: Tensor) -> None:
    """torch frees a `.grad` before it forgets it, and another thread that reads it then crashes."""
    gradient, weight.grad = weight.grad, None
    del gradient


def without_reassigned_rows(found: Any, table: SlotTable | None, epoch: int) -> Any:
    """A gradient, summed or not, without the rows that other ids have taken since `epoch`."""
    if table is None or table._epoch == epoch:
        return found
    if isinstance(found, UnsummedGradient):
        return found.without(found.slots[table._assigned_since(epoch, found.slots)])
    kept = ~table._assigned_since(epoch, to_tensor(found.rows).cpu().numpy())
    return RowGradient(found.rows[kept], found.values[kept])


def differentiable_gradients(
    slots: Tensor, bounds: Tensor, weight: Tensor | None, factors: Tensor | None, mode: str,
    gradient: Tensor, needed: Sequence[bool], sparse: bool,
) -> tuple[RowGradient | None, Tensor | None]:  # fmt: skip
    """For a backward pass that is itself differentiated. It takes a row for each id."""
    kept, create_graph, dim = slots >= 0, torch.is_grad_enabled(), gradient.shape[-1]
    bags, slots = segments.segment_of_each(bounds, len(slots))[kept], slots[kept].long()
    with torch.enable_grad():
        if weight is None:  # Nothing that is asked for depends on its values.
            rows = gradient.new_zeros(len(slots), dim)
        else:
            options = None, None, READY_SLOTS.rule, ROWS, False, sparse
            rows = torch.ops.longtail.embedding_bag(weight, slots, *options)[0]
        rows = widened(rows).requires_grad_()
        view = None if factors is None else factors.view_as(factors)
        shares = None if view is None else view.reshape(-1)[kept]
        out = decomposed.pool(rows, bags, len(bounds) - 1, shares, mode)
        wanted: list[Any] = [rows, view] if needed[1] else [rows]
        incoming = gradient.reshape(out.shape).to(out.dtype)
    of_rows, *of_factors = torch.autograd.grad(out, wanted, incoming, create_graph=create_graph)
    touched, places = slots.unique(return_inverse=True)
    values = of_rows.new_zeros(len(touched), dim).index_add(0, places, of_rows).to(gradient.dtype)
    return RowGradient(touched, values) if needed[0] else None, next(iter(of_factors), None)
