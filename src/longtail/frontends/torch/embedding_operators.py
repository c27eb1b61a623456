"""Lookups as registered operators, for torch's compiler, tracers and transforms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor

from longtail.embedding import checks
from longtail.embedding.addressing import READY_SLOTS, Addressing
from longtail.embedding.gradients import backward, checked_bags
from longtail.embedding.operators import ARGUMENTS, Lookup, forward
from longtail.frontends.torch import tools
from longtail.frontends.torch.decompositions import embedding as decomposed
from longtail.frontends.torch.decompositions import hashing as decomposed_hashing
from longtail.frontends.torch.embedding_gradients import (
    ROWS,
    add,
    as_gradient,
    differentiable_gradients,
    keep_coalesced,
    without_reassigned_rows,
)
from longtail.frontends.torch.registry import Gradient, define
from longtail.frontends.torch.table_rows import found_rows
from longtail.frontends.torch.tensors import holder_of, to_buffers, to_tensor
from longtail.hashing import SlotTable

_LOOKUP = (
    "Tensor weight, Tensor ids, Tensor? offsets, Tensor? per_sample_weights, str addressing, "
    "str mode, bool include_last_offset, bool sparse"
)

_addressing = functools.lru_cache(maxsize=256)(Addressing.of_rule)


def _lookup(addressing: Addressing, mode: str, has_last: bool, sparse: bool) -> Lookup:
    return Lookup(addressing, None if mode == ROWS else checks.mode(mode), has_last, sparse)


def _pool(lookup: Lookup, *arguments: Any) -> tuple[Tensor, ...]:
    if lookup.sparse and arguments[0].is_leaf and arguments[0].requires_grad:
        keep_coalesced(arguments[0])  # Here it is the real weight, which a compiler never sees.
    on, (weight, ids, offsets, sample_weights) = to_buffers(ARGUMENTS, arguments)
    out, bags = forward(on, lookup, weight, ids, offsets, sample_weights, True)
    assert bags is not None
    return to_tensor(out), to_tensor(bags.slots), to_tensor(bags.bounds)


def _run(*arguments: Any) -> tuple[Tensor, ...]:
    return _pool(_lookup(_addressing(arguments[4]), *arguments[5:]), *arguments[:4])


def _run_in_table(*arguments: Any) -> tuple[Tensor, ...]:
    weight, ids, offsets, factors, rule, *options, token, is_ready, inserts, _ = arguments
    table, ready = holder_of(token), _lookup(READY_SLOTS, *options)
    if is_ready:
        with table._lock:
            return *_pool(ready, weight, ids, offsets, factors), torch.tensor(table._epoch)
    lookup = ready.replace(addressing=_addressing_in(table, rule))
    with found_rows(lookup, weight, ids, offsets, factors, inserts) as slots:
        return *_pool(ready, weight, slots, offsets, factors), torch.tensor(table._epoch)


def _addressing_in(table: SlotTable, rule: str) -> Addressing:
    """A layer's own, if there is one: it has its fields' keys worked out."""
    known = {layer._lookup.addressing.rule: layer for layer in table._live_observers()}
    return known[rule]._lookup.addressing if rule in known else Addressing.of_rule(rule, table)


def _fake(weight: Tensor, ids: Tensor, offsets: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    _, _, mode, has_last, _, *table = rest
    if mode == ROWS:
        shape, bags = ids.shape, math.prod(ids.shape)
    elif ids.ndim != (2 if offsets is None else 1):
        raise checks.neither_flat_nor_even(ids.shape, offsets)
    else:
        bags = ids.shape[0] if offsets is None else offsets.shape[0] - int(has_last)
        shape = torch.Size([bags])
    slot_type = torch.int32 if weight.shape[0] <= 2**31 else torch.int64
    slots = weight.new_empty(math.prod(ids.shape), dtype=slot_type)
    bounds, epoch = (weight.new_empty(size, dtype=torch.int64) for size in ([bags + 1], []))
    return (weight.new_empty(*shape, weight.shape[1]), slots, bounds, epoch)[: 4 if table else 3]


def _decompose(*arguments: Any) -> tuple[Tensor, ...]:
    weight, ids, offsets, factors, rule, mode, has_last, _ = arguments
    addressing, (out, like, _) = _addressing(rule), _fake(*arguments)
    slots = ids.long() if addressing.hasher is None else decomposed_hashing.slots(addressing, ids)
    bounds = decomposed.bounds_of(ids, offsets, mode, has_last)
    pooled = decomposed.pool_slots(weight, slots.reshape(-1), bounds, factors, mode)
    return pooled.reshape(out.shape), slots.reshape(-1).to(like.dtype), bounds


def _run_backward(
    gradient: Tensor, slots: Tensor, bounds: Tensor, weight: Tensor | None, factors: Tensor | None,
    token: Tensor | None, epoch: Tensor | None, num_rows: int, mode: str, sparse: bool,
    of_table: bool, of_factors: bool,
) -> list[Tensor]:  # fmt: skip
    names = "gradient", "slots", "bounds", "weight", "per_sample_weights"
    on, buffers = to_buffers(names, (gradient, slots, bounds, weight, factors))
    bags = checked_bags(on, buffers[1], buffers[2], num_rows, "sum" if mode == ROWS else mode)
    rows, shares = backward(bags, weight, factors, gradient, of_table, of_factors, False)
    found = (
        [as_gradient(_without_reassigned(rows, token, epoch), num_rows, sparse)] if of_table else []
    )
    if factors is not None and shares is not None:
        found.append(to_tensor(shares).to(factors.dtype).view(factors.shape))
    return found


def _without_reassigned(rows: Any, token: Any, epoch: Any) -> Any:
    return rows if token is None else without_reassigned_rows(rows, holder_of(token), int(epoch))


def _fake_backward(gradient: Tensor, *rest: Any) -> list[Tensor]:
    _, _, _, factors, _, _, num_rows, _, sparse, of_table, of_factors = rest
    shape = num_rows, gradient.shape[-1]
    found = [_empty_gradient(gradient, shape, sparse)] if of_table else []
    return [*found, factors.new_empty(factors.shape)] if of_factors else found


def _empty_gradient(like: Tensor, shape: tuple[int, ...], sparse: bool) -> Tensor:
    if not sparse:
        return like.new_empty(shape)
    options: dict[str, Any] = {"dtype": like.dtype, "device": like.device}
    rows = torch.empty(1, 0, dtype=torch.int64, device=like.device)
    return torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors(
        1, 1, shape, rows, torch.empty(0, shape[1], **options), layout=torch.sparse_coo, **options
    )


def _save(ctx: Any, arguments: Any, output: tuple[Tensor, ...]) -> None:
    weight, _, _, factors, _, ctx.mode, _, sparse, *table = arguments
    (_, slots, bounds, *epoch), ctx.num_rows = output, weight.shape[0]
    reads_table = ctx.mode == "max" or ctx.needs_input_grad[3]
    token_and_epoch = (table[0], epoch[0]) if table else (None, None)
    ctx.save_for_backward(slots, bounds, weight if reads_table else None, factors, *token_and_epoch)
    is_compiled = isinstance(weight, FunctionalTensor)  # Which never says that it is a leaf.
    ctx.sparse = sparse and ctx.needs_input_grad[0] and (is_compiled or weight.is_leaf)
    ctx.parts = _parts_of(weight) if ctx.sparse and is_compiled else None


def _parts_of(traced: Tensor) -> list[Tensor]:
    """Where the lookups of one table collect their gradients, while the compiler traces them.

    Inductor cannot be trusted to add a sparse tensor to anything. So an operator does, at the end.
    """
    if "_longtail_parts" not in vars(traced):
        parts = vars(traced)["_longtail_parts"] = list[Tensor]()

        def add_the_parts(total: Tensor) -> Tensor:
            (zeros, *rest), parts[:] = parts or [total], []
            if not rest:
                return total
            is_alone = total is zeros  # No other use has added a dense gradient.
            return _add_gradients(rest if is_alone else [total, *rest], is_alone)

        traced.register_hook(add_the_parts)
    return vars(traced)["_longtail_parts"]


def _collect(parts: list[Tensor], part: Tensor) -> Tensor | None:
    """What autograd gets: zeros for the first part, since a hook runs only on some gradient."""
    if is_first := not parts:
        parts.append(torch.zeros((), dtype=part.dtype, device=part.device).expand(part.shape))
    parts.append(part)
    return parts[0] if is_first else None


def _fake_sum(parts: list[Tensor], sparse: bool) -> Tensor:
    """A hook may not change a layout. So a sparse sum passes for strided, with its own strides."""
    like = parts[0]
    strides = (0, 0) if sparse else (like.shape[1], 1)
    return torch.empty_strided(like.shape, strides, dtype=like.dtype, device=like.device)


def _add(parts: list[Tensor], sparse: bool) -> Tensor:
    total = functools.reduce(add, parts)
    return total.detach() if sparse else total.contiguous()


def traceable_gradients(
    gradient: Tensor, saved: Sequence[Any], num_rows: int, mode: str, sparse: bool,
    needed: Sequence[bool],
) -> tuple[Any, Any]:  # fmt: skip
    """For a backward pass that is traced, or differentiated in its turn."""
    slots, bounds, weight, factors, token, epoch = saved
    sparse = sparse and not tools.is_transformed()  # These have no sparse tensors.
    if not tools.is_backward_differentiated(gradient):
        found = iter(_backward(gradient, *saved, num_rows, mode, sparse, *needed))
        return next(found) if needed[0] else None, next(found, None)
    sparse = sparse and not tools.has_tangent(gradient)
    rows, shares = differentiable_gradients(
        slots, bounds, weight, factors, mode, gradient, needed, sparse
    )
    return rows and as_gradient(_without_reassigned(rows, token, epoch), num_rows, sparse), shares


def _differentiate(ctx: Any, gradient: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
    options = ctx.num_rows, ctx.mode, ctx.sparse, ctx.needs_input_grad[0:4:3]
    of_table, of_factors = traceable_gradients(gradient, ctx.saved_tensors, *options)
    if ctx.parts is not None:
        of_table = _collect(ctx.parts, of_table)
    return of_table, None, None, of_factors


# The results are the rows, and what the backward pass needs: flat slots, the bags' bounds, and the
# table's epoch. A SlotTable is in no saved program: `table` finds it in this process alone.
look_up = define(
    f"embedding_bag({_LOOKUP}) -> (Tensor, Tensor, Tensor)",
    _run, _fake, gradient=Gradient(_save, _differentiate), decomposition=_decompose,
)  # fmt: skip
look_up_in_table = define(
    f"table_bag({_LOOKUP}, Tensor table, bool is_ready, bool inserts, Tensor? after) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _run_in_table, _fake, gradient=Gradient(_save, _differentiate), changes=8,
)  # fmt: skip
_backward = define(
    "embedding_bag_backward(Tensor gradient, Tensor slots, Tensor bounds, Tensor? weight, "
    "Tensor? per_sample_weights, Tensor? table, Tensor? epoch, SymInt num_rows, str mode, "
    "bool sparse, bool of_weight, bool of_per_sample_weights) -> Tensor[]",
    _run_backward, _fake_backward,
)  # fmt: skip
_add_gradients = define("add_gradients(Tensor[] parts, bool sparse) -> Tensor", _add, _fake_sum)
