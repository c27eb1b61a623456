"""The lookups of a batch's columns, each in its own table, as one pass on the host."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from longtail.embedding import checks
from longtail.embedding.operators import Bags, Lookup, memory_of, planned_pool, read_table
from longtail.embedding.quantized import Quantized
from longtail.runtime import buffer_pool
from longtail.runtime.arrays import INT32, INT64, empty, index_type, type_name
from longtail.runtime.backend import Pooling
from longtail.runtime.dispatch import front_end, host, uncompiled
from longtail.runtime.profiling import active as is_profiled

_SERVED = (ndarray, Quantized)


class Feed(NamedTuple):
    """One column. Without `bounds`, flat ids have one in each row, and a matrix a bag."""

    lookup: Lookup  # Without a mode, it sums.
    weight: Any
    ids: Any
    bounds: Any = None  # [rows + 1]
    sample_weights: Any = None
    inserts: bool = False  # Whether a SlotTable admits the ids first.


def look_up_columns(feeds: Mapping[str, Feed], concat: bool) -> Any:
    """[rows, dim] for each name; or, with `concat`, those side by side in one matrix."""
    weight = next(iter(feeds.values())).weight
    if type(weight) not in _SERVED:
        return front_end("embedding_columns", weight).look_up_columns(feeds, concat)
    outs = _forward_uncompiled(feeds, concat, False)[0]
    return outs[0] if concat else dict(zip(feeds, outs, strict=True))


def in_column(name: str, error: Exception) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"in the column {name!r}: {error}")


def check_alike(
    rows: Mapping[str, Any], types: Mapping[str, Any], name_of: Callable[[Any], str] = str
) -> None:
    """Each column's number of rows, and the types of those that go into one matrix."""
    first = next(iter(rows))
    for name, count in rows.items():
        if count != rows[first]:
            raise ValueError(
                f"the column {name!r} has {count} rows, but {first!r} has {rows[first]}; "
                "a batch's columns must be equally long"
            )
    for name, dtype in types.items():
        if dtype != types[first]:
            raise TypeError(
                f"concat=True needs tables of one type, but that of {name!r} is {name_of(dtype)} "
                f"and that of {first!r} is {name_of(types[first])}; convert one, or omit concat"
            )


def check_columns(feeds: Mapping[str, Feed], concat: bool) -> None:
    """Refuse what the lookup would, without making it."""
    _read_columns(feeds, concat)
    _refuse_out_of_range_slots(feeds)


def _read_columns(feeds: Mapping[str, Feed], concat: bool) -> tuple[list[tuple[Any, ...]], int]:
    """Every check but the kernel's. Gives `_read` of each column, and the number of rows."""
    columns = []
    try:
        for feed in feeds.values():
            columns.append(_read(*feed[:5]))
    except (TypeError, ValueError) as error:
        raise in_column(list(feeds)[len(columns)], error) from None
    _, table, _, bounds, _, _ = columns[0]
    for column in columns:
        if len(column[3]) != len(bounds) or (concat and column[1].dtype != table.dtype):
            named = dict(zip(feeds, columns, strict=True))
            types = {name: found[1].dtype for name, found in named.items() if concat}
            check_alike(
                {name: len(found[3]) - 1 for name, found in named.items()}, types, type_name
            )
    return columns, len(bounds) - 1


def forward_columns(
    feeds: Mapping[str, Feed], concat: bool, for_backward: bool
) -> tuple[list[ndarray], list[Bags]]:
    """An output for each column, or one for all; and with `for_backward`, each column's Bags."""
    on, (columns, rows) = host(), _read_columns(feeds, concat)
    outs, calls, bags, allocate = [], [], [], buffer_pool.empty if for_backward else empty
    if concat:
        width = sum([column[1].shape[1] for column in columns])
        outs.append(allocate((rows, width), columns[0][1].dtype))
    at, slots, sizes = 0, None, None
    for feed, (pool, table, ids, bounds, longest, factors) in zip(
        feeds.values(), columns, strict=True
    ):
        if not concat:
            outs.append(allocate((rows, table.shape[1]), table.dtype))
        if for_backward:
            slots, sizes = allocate((ids.size,), index_type(len(table))), np.empty(rows, INT64)
            bags.append(Bags(on, bounds, slots, sizes, len(table), feed.lookup.mode or "sum"))
        arrays = memory_of(table), ids, bounds, longest, factors, outs[-1]
        calls.append(Pooling(pool, *arrays, at, slots, sizes))
        at += concat and table.shape[1]
    with on.record("embedding columns", _traffic(calls, outs) if is_profiled() else 0):
        is_sound = on.pool_columns(calls, rows)
    if not is_sound:
        _refuse_out_of_range_slots(feeds)
    return outs, bags


_forward_uncompiled = uncompiled(forward_columns)


def _read(lookup: Lookup, weight: Any, ids: Any, bounds: Any, factors: Any) -> tuple[Any, ...]:
    """The first fields of a `Pooling`."""
    on, addressing = host(), lookup.addressing
    table, hashing = read_table(on, weight), addressing.hashing
    is_plain = type(ids) is ndarray and ids.dtype in (INT64, INT32) and ids.flags.carray
    if not (is_plain and hashing and addressing.fields is None):
        ids, hashing = addressing.read(on, ids, len(table) if table.ndim else 0)
    pool, shape = planned_pool(on, lookup, weight, table, ids, hashing), ids.shape
    if addressing.fields is not None and (len(shape) != 2 or bounds is not None):
        raise ValueError("its layer has fields, so its ids must be a matrix (rows, fields)")
    if bounds is None and 1 <= len(shape) <= 2:
        longest = shape[1] if len(shape) == 2 else 1
        bounds = _even_bounds(shape[0], longest)
    else:
        bounds, longest = checks.bag_bounds(on, shape, bounds, True), ids.size
    if factors is not None:
        factors = checks.sample_weights(on, factors, shape, table.dtype)
    return pool, table, ids, bounds, longest, factors


@functools.lru_cache(maxsize=8)
def _even_bounds(bags: int, size: int) -> ndarray:
    return checks.even_bounds(host(), bags, size)


def _traffic(calls: list[Pooling], outs: list[ndarray]) -> int:
    read = sum(call.ids.nbytes + call.ids.size * call.table[:1].nbytes for call in calls)
    return read + sum(out.nbytes for out in outs)


def _refuse_out_of_range_slots(feeds: Mapping[str, Feed]) -> None:
    for name, feed in feeds.items():
        addressing = feed.lookup.addressing
        try:
            if addressing.hasher is None or addressing.is_identity:
                addressing.slots(host(), feed.ids, len(feed.weight))
        except ValueError as error:
            raise in_column(name, error) from None
