"""What a lookup's backward pass knows of its table, and where the table's gradient then goes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from longtail.embedding.gradients import RowGradient, UnsummedGradient, backward
from longtail.embedding.operators import Bags, Lookup
from longtail.frontends.torch import tools
from longtail.frontends.torch.embedding_gradients import (
    accumulate,
    as_gradient,
    keep_coalesced,
    mark_coalesced,
    without_reassigned_rows,
)
from longtail.frontends.torch.embedding_operators import traceable_gradients
from longtail.frontends.torch.table_state import TableState, state_of
from longtail.frontends.torch.tensors import as_tensor, to_tensor
from longtail.hashing import SlotTable

NO_LEAF = None, None, False, None, 0  # Few operators can pass a sparse gradient on.


class LookupContext(NamedTuple):
    leaf: Any  # The weight, unless it was computed from others.
    state: TableState | None
    sparse: bool
    table: SlotTable | None
    epoch: int
    bags: Bags

    def _may_bypass_autograd(self) -> bool:
        """Whether this backward pass would add to `.grad`, with no hook or DDP to notice."""
        hooks = (self.leaf._post_accumulate_grad_hooks or {}).values()
        if self.leaf._backward_hooks or any(hook is not mark_coalesced for hook in hooks):
            return False
        assert self.state
        is_taken = self.leaf.requires_grad and torch.autograd._is_checkpoint_valid()
        return is_taken and not self.state.ddp_layout

    def defers(self) -> bool:
        """Whether the gradient may wait, unsummed, for an optimizer with `store_grad=False`."""
        return (
            bool(self.state and self.state.fused_optimizers and self.sparse)
            and self._may_bypass_autograd()
        )

    def gradients(
        self, weight: Any, factors: Any, gradient: Any, needed: Sequence[bool], defers: bool
    ) -> tuple[RowGradient | UnsummedGradient | None, Tensor | None]:
        """Those of the weight, for `deliver`, and of the factors."""
        of_table, of_factors = needed
        rows, shares = backward(self.bags, weight, factors, gradient, of_table, of_factors, defers)
        if shares is not None:
            shares = to_tensor(shares).to(factors.dtype).view(factors.shape)
        return rows, shares

    def deliver(self, rows: RowGradient | UnsummedGradient) -> Tensor | None:
        """The gradient for autograd; or None, when it has been put in its place."""
        leaf, state, sparse, table, epoch, bags = self
        is_half = sparse and leaf.dtype is torch.float16 and leaf.is_cpu  # Autograd cannot add two.
        adds_here = state and (table or is_half) and self._may_bypass_autograd()
        if not (isinstance(rows, UnsummedGradient) or adds_here):
            rows = without_reassigned_rows(rows, table, epoch)
            if sparse and state and isinstance(rows.rows, Tensor) and not leaf._backward_hooks:
                state.incoming_rows = rows.rows
            return as_gradient(rows, bags.num_rows, sparse)
        assert state
        with state.lock:  # Autograd would add it without the lock, while another thread evicts.
            # It may have grown. If it has shrunk, the slots are beyond it: the step must see that.
            num_rows = max(len(leaf), bags.num_rows)
            if isinstance(rows := without_reassigned_rows(rows, table, epoch), UnsummedGradient):
                state.pending.append(rows._replace(num_rows=num_rows))
            else:
                accumulate(leaf, as_gradient(rows, num_rows, sparse))
        return None

    def traceable_gradients(
        self, weight: Any, factors: Any, gradient: Tensor, needed: Sequence[bool]
    ) -> Any:
        """Those of the weight and the factors, by registered operators."""
        bags = self.bags
        arrays = to_tensor(bags.slots), to_tensor(bags.bounds), *map(as_tensor, (weight, factors))
        token_and_epoch = (
            (self.table._token, torch.tensor(self.epoch)) if self.table else (None, None)
        )
        return traceable_gradients(
            gradient, (*arrays, *token_and_epoch), bags.num_rows, bags.mode, self.sparse, needed
        )


def leaf_context(
    lookup: Lookup, weight: Any
) -> tuple[Any, TableState | None, bool, SlotTable | None, int]:
    """A LookupContext's first fields, before the lookup."""
    if not (isinstance(weight, Tensor) and weight.is_leaf):
        return NO_LEAF
    state = state_of(weight)
    if state.ddp_layout is None and tools.running_ddp((weight,)):
        state.ddp_layout = "dense"  # No layer holds it, so DDP was not told that it is sparse.
    is_dense = state.ddp_layout == "dense" or (tools.FSDP_STATES and tools.is_fsdp_gathered(weight))
    if sparse := lookup.sparse and weight.requires_grad and not is_dense:
        keep_coalesced(weight)
    return weight, state, sparse, state.table, state.table._epoch if state.table else 0


def save(ctx: Any, values: Sequence[Any]) -> None:
    ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in values))
    ctx.constants = [None if isinstance(value, Tensor) else value for value in values]


def saved(ctx: Any) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
    return [constant if tensor is None else tensor for tensor, constant in pairs]
