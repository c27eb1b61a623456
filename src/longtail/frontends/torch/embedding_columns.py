"""A batch's columns on tensors: one pass and one node of autograd for as many as allow it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from longtail.embedding import checks
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.cells import is_matrix
from longtail.embedding.columns import Feed, check_alike, check_columns, forward_columns, in_column
from longtail.frontends.torch import embedding, tensors, tools
from longtail.frontends.torch.embedding_columns_function import LookUpColumns, on_arrays
from longtail.frontends.torch.embedding_traced import reads_evictable_rows
from longtail.frontends.torch.table_rows import found_rows
from longtail.frontends.torch.tensors import to_tensor
from longtail.runtime.dispatch import HOST


def look_up_columns(feeds: Mapping[str, Feed], concat: bool) -> Any:
    is_plain = not (tools.is_intercepted() or tools.is_inside_compiled())
    if is_plain:
        _check_before_inserting(feeds, concat)
    together = _fit_for_one_pass(feeds) if is_plain else {}
    if len(together) == len(feeds):
        outs = _in_one_pass(feeds, concat)
        return outs[0] if concat else dict(zip(feeds, outs, strict=True))
    found = dict(zip(together, _in_one_pass(together, False), strict=True)) if together else {}
    found = {
        name: found[name] if name in found else _look_up_alone(name, feeds[name]) for name in feeds
    }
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
        is_fit = _is_on_host(feed)
        if is_fit and feed.lookup.addressing.has_table:
            is_fit = not (_evicts(feed) and tables.count(table) > 1)
            is_fit &= not reads_evictable_rows(feed.lookup, table, feed.sample_weights)
        if not is_fit:
            unfit.add(id(table))
    return {name: f for name, f in feeds.items() if id(f.lookup.addressing.hasher) not in unfit}


def as_bags(feed: Feed) -> tuple[Any, Any, Any]:
    """Its ids, bounds and weights for a lookup of bags, which needs bounds beside flat ids."""
    ids, bounds, factors = feed.ids, feed.bounds, feed.sample_weights
    if bounds is not None or is_matrix(ids):
        return ids, bounds, factors
    if isinstance(ids, Tensor):
        return ids[:, None], None, None if factors is None else factors[:, None]
    return ids, torch.arange(len(ids) + 1), factors


def _look_up_alone(name: str, feed: Feed) -> Tensor:
    lookup = feed.lookup.replace(mode=feed.lookup.mode or "sum", include_last_offset=True)
    try:
        return embedding.look_up(lookup, feed.weight, *as_bags(feed), feed.inserts)
    except (TypeError, ValueError) as error:
        raise in_column(name, error) from None


def _check_before_inserting(feeds: Mapping[str, Feed], concat: bool) -> None:
    """A call that is refused admits and evicts nobody."""
    if any(feed.inserts for feed in feeds.values()) and all(map(_is_on_host, feeds.values())):
        with _holding_tables(feeds):
            check_columns(on_arrays(feeds), concat)


@contextmanager
def _holding_tables(feeds: Mapping[str, Feed]) -> Iterator[ExitStack]:
    """No other thread grows or evicts meanwhile. All take the locks in one order."""
    tables = {f.lookup.addressing.hasher for f in feeds.values() if f.lookup.addressing.has_table}
    with ExitStack() as held:
        for table in sorted(tables, key=id):
            held.enter_context(table._lock)
        yield held


def _is_on_host(feed: Feed) -> bool:
    return all(tensors.device_of(v) == HOST for v in feed[1:5] if isinstance(v, Tensor))


def _in_one_pass(feeds: Mapping[str, Feed], concat: bool) -> Sequence[Tensor]:
    keyed = {name: feed for name, feed in feeds.items() if feed.lookup.addressing.has_table}
    if not keyed:
        return _on_slots(feeds, concat)
    with _holding_tables(keyed) as held:
        for name, (lookup, weight, ids, bounds, factors, inserts) in keyed.items():
            try:
                checks.num_rows(weight.shape[0], lookup.addressing.num_slots)
                slots = held.enter_context(
                    found_rows(lookup, weight, ids, None, None, inserts, checks_all=False)
                )
            except (TypeError, ValueError) as error:
                raise in_column(name, error) from None
            keyed[name] = Feed(
                lookup.replace(addressing=READY_SLOTS), weight, slots, bounds, factors
            )
        return _on_slots({**feeds, **keyed}, concat)


def _on_slots(feeds: Mapping[str, Feed], concat: bool) -> Sequence[Tensor]:
    inputs = [value for feed in feeds.values() for value in (feed.weight, feed.sample_weights)]
    if torch.is_grad_enabled() and any(getattr(v, "requires_grad", False) for v in inputs):
        return LookUpColumns.apply(feeds, concat, *inputs)
    return [to_tensor(out) for out in forward_columns(on_arrays(feeds), concat, False)[0]]
