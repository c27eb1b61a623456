"""A batch's columns on tensors: one pass and one node of autograd for as many as allow it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.columns import Feed, check_alike, forward_columns, in_column, read_columns
from longtail.embedding.gradients import Unsummed, backward
from longtail.embedding.operators import ARGUMENTS
from longtail.frontends.torch import embedding, tools
from longtail.frontends.torch.embedding_gradients import add
from longtail.frontends.torch.embedding_record import Record, like_factors, recording, save, saved
from longtail.frontends.torch.embedding_traced import reads_evictable_rows
from longtail.frontends.torch.table_rows import found_rows
from longtail.frontends.torch.tensors import device_of, to_arrays, to_tensor
from longtail.runtime.dispatch import HOST, host


def look_up_columns(feeds: Mapping[str, Feed], concat: bool) -> Any:
    is_plain = not (tools.is_watched() or tools.is_inside_compiled())
    together = _fit_for_one_pass(feeds) if is_plain else {}
    if len(together) == len(feeds):
        outs = _in_one_pass(feeds, concat)
        return outs[0] if concat else dict(zip(feeds, outs, strict=True))
    if together:
        _check_before_evicting(feeds, concat)
    found = dict(zip(together, _in_one_pass(together, False), strict=True)) if together else {}
    found = {name: found[name] if name in found else _alone(name, feeds[name]) for name in feeds}
    types = {name: out.dtype for name, out in found.items() if concat}
    check_alike({name: out.shape[0] for name, out in found.items()}, types)
    return torch.cat(list(found.values()), 1) if concat else found


def _evicts(feed: Feed) -> bool:
    return feed.inserts and feed.lookup.addressing.hasher.evict is not None


def _fit_for_one_pass(feeds: Mapping[str, Feed]) -> dict[str, Feed]:
    """Not those on a device, nor those whose rows a later column or step could take too early."""
    tables = [feed.lookup.addressing.hasher for feed in feeds.values()]
    unfit = set()
    for table, feed in zip(tables, feeds.values(), strict=True):
        is_fit = not any(isinstance(v, Tensor) and device_of(v) != HOST for v in feed[1:5])
        if is_fit and feed.lookup.addressing.has_table:
            is_fit = not (_evicts(feed) and tables.count(table) > 1)
            is_fit &= not reads_evictable_rows(feed.lookup, table, feed.sample_weights)
        if not is_fit:
            unfit.add(id(table))
    return {name: f for name, f in feeds.items() if id(f.lookup.addressing.hasher) not in unfit}


def _alone(name: str, feed: Feed) -> Tensor:
    lookup, weight, ids, bounds, factors, inserts = feed
    lookup = lookup._replace(mode=lookup.mode or "sum", include_last_offset=True)
    if bounds is None and getattr(ids, "ndim", None) != 2:
        if isinstance(ids, Tensor):
            ids, factors = ids[:, None], None if factors is None else factors[:, None]
        elif not (isinstance(ids, list | tuple) and ids and isinstance(ids[0], list | tuple)):
            bounds = torch.arange(len(ids) + 1)
    try:
        return embedding.look_up(lookup, weight, ids, bounds, factors, inserts)
    except (TypeError, ValueError) as error:
        raise in_column(name, error) from None


def _on_arrays(feeds: Mapping[str, Feed]) -> dict[str, Feed]:
    return {
        name: Feed(feed.lookup, *to_arrays(ARGUMENTS, feed[1:5]))  # type: ignore[misc]
        for name, feed in feeds.items()
    }


def _check_before_evicting(feeds: Mapping[str, Feed], concat: bool) -> None:
    """A call that is refused evicts nobody."""
    if any(map(_evicts, feeds.values())) and all(f.weight.is_cpu for f in feeds.values()):
        read_columns(_on_arrays(feeds), concat)


def _in_one_pass(feeds: Mapping[str, Feed], concat: bool) -> Sequence[Tensor]:
    keyed = {name: feed for name, feed in feeds.items() if feed.lookup.addressing.has_table}
    if not keyed:
        return _on_slots(feeds, concat)
    _check_before_evicting(feeds, concat)
    with ExitStack() as held:
        # In one order for all threads, whatever the order of their columns.
        for table in sorted({feed.lookup.addressing.hasher for feed in keyed.values()}, key=id):
            held.enter_context(table._lock)
        for name, (lookup, weight, ids, bounds, factors, inserts) in keyed.items():
            try:
                slots = held.enter_context(
                    found_rows(lookup, weight, ids, None, None, inserts, checks_all=False)
                )
            except (TypeError, ValueError) as error:
                raise in_column(name, error) from None
            keyed[name] = Feed(
                lookup._replace(addressing=READY_SLOTS), weight, slots, bounds, factors
            )
        return _on_slots({**feeds, **keyed}, concat)


def _on_slots(feeds: Mapping[str, Feed], concat: bool) -> Sequence[Tensor]:
    inputs = [value for feed in feeds.values() for value in (feed.weight, feed.sample_weights)]
    if torch.is_grad_enabled() and any(getattr(v, "requires_grad", False) for v in inputs):
        return _LookUpColumns.apply(feeds, concat, *inputs)
    return [to_tensor(out) for out in forward_columns(_on_arrays(feeds), concat, False)[0]]


class _LookUpColumns(torch.autograd.Function):
    """Its tensors are each column's weight and sample weights."""

    @staticmethod
    def forward(ctx: Any, feeds: Mapping[str, Feed], concat: bool, *inputs: Any) -> Any:
        owners = [recording(feed.lookup, feed.weight) for feed in feeds.values()]
        outs, bags = forward_columns(_on_arrays(feeds), concat, True)
        ctx.records = [
            Record._make((*owner, found)) for owner, found in zip(owners, bags, strict=True)
        ]
        ctx.widths = [feed.weight.shape[1] for feed in feeds.values()] if concat else None
        needs, kept = ctx.needs_input_grad[2:], list(inputs)
        for index, found in enumerate(bags):
            if not (found.mode == "max" or needs[2 * index + 1]):
                kept[2 * index] = None
        save(ctx, kept)
        ctx.dtypes = [outs[0 if concat else index].dtype for index in range(len(bags))]
        ctx.tables = [id(feed.weight) for feed in feeds.values()]
        ctx.set_materialize_grads(False)  # A column that the loss leaves out touches no row.
        results = tuple(map(to_tensor, outs))
        if not concat:
            pairs = zip(results, needs[::2], needs[1::2], strict=True)
            ctx.mark_non_differentiable(*(out for out, *needed in pairs if not any(needed)))
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        kept, needs = saved(ctx), ctx.needs_input_grad[2:]
        if ctx.widths and gradients[0] is not None:
            gradients = gradients[0].split(ctx.widths, 1)
        results: list[Any] = [None] * len(kept)
        by_table: dict[int, list[tuple[int, Any]]] = {}
        is_followed = torch.is_grad_enabled() or tools.is_watched()
        for index, (record, gradient) in enumerate(zip(ctx.records, gradients, strict=False)):
            own = slice(2 * index, 2 * index + 2)
            if gradient is None or not any(needs[own]):
                continue
            if is_followed:
                results[own] = record.followed_gradients(*kept[own], gradient, needs[own])
                continue
            rows, shares = backward(record.bags, *kept[own], gradient, *needs[own], True)  # type: ignore[call-arg]
            results[2 * index + 1] = like_factors(shares, kept[2 * index + 1])
            if rows is not None:
                by_table.setdefault(ctx.tables[index], []).append((index, rows))
        for parts in by_table.values():
            results[2 * parts[0][0]] = _of_one_table(ctx.records, parts, ctx.dtypes[parts[0][0]])
        return None, None, *results


def _of_one_table(
    records: Sequence[Record], parts: list[tuple[int, Any]], dtype: np.dtype
) -> Tensor | None:
    """The columns that share a table are summed as one, so that autograd adds no sparse tensors."""
    record = records[parts[0][0]]
    found = [rows for _, rows in parts if not isinstance(rows, Unsummed)]
    if unsummed := [rows for _, rows in parts if isinstance(rows, Unsummed)]:
        joined = Unsummed.join(unsummed)
        found.append(joined if record.defers() else joined.summed(host(), dtype))
    total = None
    for rows in found:
        if (gradient := record.deliver(rows)) is not None:
            total = gradient if total is None else add(total, gradient)
    return total
