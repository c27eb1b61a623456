"""A sharded lookup once its batch is routed: rows travel to who asked, and gradients come back.

To autograd it is one node. As three, a rank that failed in one could not tell the others, since
autograd runs none of our code after an error.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from longtail.distributed import tools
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


class Kept(NamedTuple):
    """What the backward pass needs."""

    ranks: Ranks
    task: str
    bags: Bags
    serving: Any  # The node of the lookup in this rank's own rows, or None if they are frozen.
    wanted: list[int]  # Rows from each rank.
    asked: list[int]  # Rows for each rank.
    rows: Tensor | None  # Those that arrived, if a gradient depends on their values.


def forward(call: Call, weight: Tensor, sample_weights: Any) -> tuple[Tensor, Kept | None]:
    """The pooled bags, outside autograd. Call it in a task."""
    ranks, name, lookup, (slots, wanted, places), offsets = call
    slots, asked, serial = ranks.send(slots, wanted)
    single_rows = Lookup(READY_SLOTS, None, sparse=lookup.sparse)
    served = operators.look_up(single_rows, weight, slots, None, None)
    serving = served.grad_fn
    with record("exchange rows", served.nbytes):
        rows = ranks.swap(served.detach(), asked, wanted)
    del served
    of_factors = torch.is_grad_enabled() and getattr(sample_weights, "requires_grad", False)
    on, buffers = to_buffers(ARGUMENTS, (rows, places, offsets, sample_weights))
    pooling, remembers = lookup._replace(addressing=READY_SLOTS), bool(serving or of_factors)
    out, bags = operators.forward(on, pooling, *buffers, remembers)  # type: ignore[call-arg]
    if bags is None:
        return to_tensor(out), None
    task = f"the backward pass of {name}, call {serial}"
    needed = rows if of_factors or lookup.mode == "max" else None
    # No gradient travels to a frozen table, so each rank then goes back on its own.
    kept = Kept(ranks if serving else Ranks(), task, bags, serving, wanted, asked, needed)
    return to_tensor(out), kept


def attach(out: Tensor, kept: Kept | None, weight: Tensor, sample_weights: Any) -> Tensor:
    """Put `out` into autograd. Outside the task: checkpointing ends a rerun here, by raising."""
    return out if kept is None else _Exchange.apply(weight, sample_weights, (out, kept))


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, sample_weights: Any, done: tuple[Tensor, Kept]) -> Tensor:
        out, kept = done
        is_tensor = isinstance(sample_weights, Tensor)
        ctx.kept, ctx.weight = kept._replace(rows=None), weight
        ctx.constant = None if is_tensor else sample_weights
        # Always two tensors. Activation checkpointing reruns the layer if it saved any, and the
        # ranks must agree on that even where only some of them were given weights.
        saved = kept.rows, sample_weights if is_tensor else None
        ctx.is_saved = [value is not None for value in saved]
        ctx.save_for_backward(*(out.new_empty(0) if value is None else value for value in saved))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tools.refuse_tracers(gradient)
        with ctx.kept.ranks.task(ctx.kept.task):
            (rows, sample_weights), (has_rows, has_weights) = ctx.saved_tensors, ctx.is_saved
            kept = ctx.kept._replace(rows=rows if has_rows else None)
            sample_weights = sample_weights if has_weights else ctx.constant
            found = _Gradients.apply(
                gradient, ctx.weight, sample_weights, kept, ctx.needs_input_grad[1]
            )
        return *found, None


class _Gradients(torch.autograd.Function):
    """With `create_graph`, this ties the gradients to all that they depend on, to refuse there."""

    @staticmethod
    def forward(
        ctx: Any, gradient: Tensor, weight: Tensor, sample_weights: Any, kept: Kept,
        of_factors: bool,
    ) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
        ranks, _, bags, serving, wanted, asked, rows = kept
        summed, shares = gradients.backward(
            bags, rows, sample_weights, gradient, serving is not None, of_factors, False
        )
        of_table = of_weights = None
        if isinstance(summed, gradients.RowGradient):
            values = to_tensor(summed.values)  # Of all the rows, since each was wanted for a bag.
            with record("exchange gradients", values.nbytes):
                arrived = ranks.swap(values, wanted, asked)
            del summed, values
            # Not through `autograd.grad`, which would run the weight's hooks a second time.
            of_table = serving.apply(arrived.div_(ranks.size) if ranks.size > 1 else arrived)[0]
        if shares is not None:
            of_weights = to_tensor(shares).to(sample_weights.dtype).view(sample_weights.shape)
        return of_table, of_weights

    @staticmethod
    def backward(ctx: Any, *unused: Any) -> Any:
        raise NotImplementedError(
            "ShardedEmbeddingBag has no second derivative (double backward, after "
            "create_graph=True); detach its output, or its gradients"
        )
