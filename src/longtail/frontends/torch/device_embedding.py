"""Autograd for lookups on a device."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from longtail.backends.triton import pool as forward
from longtail.backends.triton import tensors
from longtail.backends.triton.pool_backward import lookup_gradients
from longtail.embedding.operators import Lookup


class LookUp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Any, sample_weights: Any, ids: Any, offsets: Any, lookup: Lookup
    ) -> Tensor:
        out, ctx.bags = forward.look_up(lookup, weight, ids, offsets, sample_weights, remember=True)
        needs_table = lookup.mode == "max" or ctx.needs_input_grad[1]
        ctx.save_for_backward(weight if needs_table else None, sample_weights)
        ctx.lookup = lookup
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight, sample_weights), bags, dim = ctx.saved_tensors, ctx.bags, gradient.shape[-1]
        values = tensors.as_input(gradient, "gradient").view(len(bags.bounds) - 1, dim)
        table = None if weight is None else tensors.as_input(weight, "weight")
        if table is not None and table.shape != (bags.num_rows, dim):
            raise ValueError("weight has changed its shape since the lookup; look up again")
        factors = None
        if sample_weights is not None:
            flat = sample_weights.reshape(-1)
            factors = forward.sample_factors(flat, tuple(bags.slots.shape), values.dtype)
        with bags.on.record("embedding backward", len(bags.slots) * values[:1].nbytes):
            rows, shares = lookup_gradients(
                bags, table, values, ctx.lookup.mode or "sum", factors, *ctx.needs_input_grad[:2]
            )
        of_table = of_factors = None
        if rows is not None and ctx.lookup.sparse:
            of_table = torch.sparse_coo_tensor(
                rows.rows[None], rows.values, (bags.num_rows, dim), device=values.device,
                is_coalesced=True, check_invariants=False,
            )  # fmt: skip
        elif rows is not None:
            of_table = values.new_zeros(bags.num_rows, dim).index_copy_(0, *rows)
        if shares is not None:
            of_factors = shares.to(sample_weights.dtype).view(sample_weights.shape)
        return of_table, of_factors, None, None, None
