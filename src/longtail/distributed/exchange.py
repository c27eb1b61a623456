"""A sharded lookup once its batch is routed: rows travel to who asked, and gradients come back.

To autograd it is one node. As three, a rank that failed in one could not tell the others, since
autograd runs none of our code after an error.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from longtail.distributed import refusals
from longtail.distributed.ranks import Ranks
from longtail.distributed.routing import Route
from longtail.embedding import gradients, operators
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.operators import ARGUMENTS, Bags, Lookup
from longtail.frontends.torch.tensors import to_buffers, to_tensor
from longtail.runtime.profiling import record


class Call(NamedTuple):
    ranks: Ranks
    name: str  # Of the layer.
    lookup: Lookup
    route: Route
    offsets: Any


class _BackwardState(NamedTuple):
    ranks: Ranks
    task: str
    bags: Bags
    local_lookup: Any  # The autograd node after the lookup in this rank's rows; None if frozen.
    counts_in: list[int]  # Rows from each rank.
    counts_out: list[int]  # Rows for each rank.
    rows: Tensor | None  # Those that arrived, if a gradient depends on their values.


def forward(
    call: Call, weight: Tensor, sample_weights: Any
) -> tuple[Tensor, _BackwardState | None]:
    """The pooled bags, outside autograd. Call it in a task."""
    ranks, name, lookup, (slots, counts_in, inverse), offsets = call
    slots, counts_out, serial = ranks.all_to_all_unsized(slots, counts_in)
    single_rows = Lookup(READY_SLOTS, None, sparse=lookup.sparse)
    served = operators.look_up(single_rows, weight, slots, None, None)
    # In torch 2.7 a Function's `grad_fn` does not keep its node alive, and a later node does.
    local_lookup = served.grad_fn and served[:0].grad_fn
    with record("exchange rows", served.nbytes):
        rows = ranks.all_to_all(served.detach(), counts_out, counts_in)
    del served
    train_weights = torch.is_grad_enabled() and getattr(sample_weights, "requires_grad", False)
    on, buffers = to_buffers(ARGUMENTS, (rows, inverse, offsets, sample_weights))
    pooling = lookup.replace(addressing=READY_SLOTS)
    needs_backward = bool(local_lookup or train_weights)
    out, bags = operators.forward(on, pooling, *buffers, needs_backward)  # type: ignore[call-arg]
    if bags is None:
        return to_tensor(out), None
    task = f"the backward pass of {name}, call {serial}"
    needed = rows if train_weights or lookup.mode == "max" else None
    # No gradient travels to a frozen table, so each rank then goes back on its own.
    state = _BackwardState(
        ranks if local_lookup else Ranks(), task, bags, local_lookup, counts_in, counts_out, needed
    )
    return to_tensor(out), state


def attach(
    out: Tensor, state: _BackwardState | None, weight: Tensor, sample_weights: Any
) -> Tensor:
    """Put `out` into autograd. Outside the task: checkpointing ends a rerun here, by raising."""
    return out if state is None else _Exchange.apply(weight, sample_weights, (out, state))


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, sample_weights: Any, done: tuple[Tensor, _BackwardState]
    ) -> Tensor:
        out, state = done
        is_tensor = isinstance(sample_weights, Tensor)
        ctx.state, ctx.weight = state._replace(rows=None), weight
        ctx.constant = None if is_tensor else sample_weights
        # Always two tensors. Activation checkpointing reruns the layer if it saved any, and the
        # ranks must agree on that even where only some of them were given weights.
        saved = state.rows, sample_weights if is_tensor else None
        ctx.is_saved = [value is not None for value in saved]
        ctx.save_for_backward(*(out.new_empty(0) if value is None else value for value in saved))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refusals.refuse_tracers(gradient)
        with ctx.state.ranks.task(ctx.state.task):
            (rows, sample_weights), (has_rows, has_weights) = ctx.saved_tensors, ctx.is_saved
            state = ctx.state._replace(rows=rows if has_rows else None)
            sample_weights = sample_weights if has_weights else ctx.constant
            found = _Gradients.apply(
                gradient, ctx.weight, sample_weights, state, ctx.needs_input_grad[1]
            )
        return *found, None


class _Gradients(torch.autograd.Function):
    """With `create_graph`, this ties the gradients to all that they depend on, to refuse there."""

    @staticmethod
    def forward(
        ctx: Any, gradient: Tensor, weight: Tensor, sample_weights: Any, state: _BackwardState,
        train_weights: bool,
    ) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
        ranks, _, bags, local_lookup, counts_in, counts_out, rows = state
        summed, per_id = gradients.backward(
            bags, rows, sample_weights, gradient, local_lookup is not None, train_weights, False
        )
        table_grad = weights_grad = None
        if isinstance(summed, gradients.RowGradient):
            values = to_tensor(summed.values)  # Of all the rows, since each was wanted for a bag.
            with record("exchange gradients", values.nbytes):
                arrived = ranks.all_to_all(values, counts_in, counts_out)
            del summed, values
            # Not through `autograd.grad`, which would run the weight's hooks a second time.
            mean = arrived.div_(ranks.size) if ranks.size > 1 else arrived
            table_grad = local_lookup.next_functions[0][0].apply(mean)[0]
        if per_id is not None:
            weights_grad = to_tensor(per_id).to(sample_weights.dtype).view(sample_weights.shape)
        return table_grad, weights_grad

    @staticmethod
    def backward(ctx: Any, *unused: Any) -> Any:
        raise NotImplementedError(
            "ShardedEmbeddingBag has no second derivative (double backward, after "
            "create_graph=True); detach its output, or its gradients"
        )
