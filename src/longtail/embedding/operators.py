"""`embedding_bag`: its checks and its forward pass."""

import functools
import math
from typing import Any, NamedTuple

from numpy import ndarray

from longtail.embedding import checks
from longtail.embedding.addressing import READY_SLOTS, Addressing
from longtail.embedding.quantized import Quantized
from longtail.embedding.requests import read_request
from longtail.hashing import Hasher
from longtail.runtime import buffer_pool
from longtail.runtime.arrays import INT32, INT64, index_type
from longtail.runtime.backend import Backend, Buffer, Hashing, Pool, SortedSlots
from longtail.runtime.dispatch import HOST, front_end, host, uncompiled, unscriptable
from longtail.runtime.profiling import active as is_profiled

ARGUMENTS = ("weight", "ids", "offsets", "per_sample_weights")
_FEW_IDS = 1 << 13


class Bags(NamedTuple):
    """What the backward pass needs. Bag b pools the rows `slots[bounds[b]:bounds[b + 1]]`."""

    on: Backend
    bounds: Buffer  # int64 [bags + 1]
    slots: Buffer  # [ids], each below num_rows, or -1 for a missing id
    sizes: Buffer  # int64 [bags]: the ids that are not missing
    num_rows: int
    mode: str
    by_slot: SortedSlots | None = None


class Lookup(NamedTuple):
    """All of a lookup but its arrays."""

    addressing: Addressing
    mode: str | None  # None gives each id's own row.
    include_last_offset: bool = False
    sparse: bool = True  # The layout of the table's gradient.

    def replace(self, **changes: Any) -> "Lookup":
        """`_replace`, which the compiler of torch 2.7 cannot trace."""
        fields = {
            "addressing": self.addressing, "mode": self.mode,
            "include_last_offset": self.include_last_offset, "sparse": self.sparse,
        }  # fmt: skip
        return Lookup(**{**fields, **changes})


@unscriptable
def embedding_bag(
    weight: Any, ids: Any, offsets: Any = None, *, hasher: Any = None, mode: str = "mean",
    per_sample_weights: Any = None, include_last_offset: bool = False,
) -> Any:  # fmt: skip
    """Hash the ids, gather their rows of `weight` and pool each bag, in one pass.

    Bag b is the flat ids from `offsets[b]` on, or row b of a matrix of ids. `hasher` is a Hasher
    or a SlotTable, which is only read; without one the ids are ready slots. `mode` is "sum",
    "mean" or "max". A missing id, or slot -1, is left out, and an empty bag gives zeros. The
    gradient of `weight` is sparse in torch, and dense in MindSpore.
    """
    options, front = (mode, bool(include_last_offset)), None
    if type(weight) is not ndarray:
        front = front_end("embedding", weight, ids, offsets, per_sample_weights)
    if front and front.traces_python():  # A compiler would guard on the cached lookups.
        lookup = _lookup(hasher, *options)
    elif type(hasher) is not Hasher or type(mode) is not str:
        is_constant = hasher is None and type(mode) is str
        lookup = (_kept_lookup if is_constant else _lookup)(hasher, *options)
    elif (lookup := hasher._plans.get(options, False)) is False:  # Quicker than hashing the Hasher.
        lookup = hasher._plans[options] = _kept_lookup(hasher, *options)
    return (front.look_up if front else look_up)(lookup, weight, ids, offsets, per_sample_weights)


def _lookup(hasher: Any, mode: Any, include_last_offset: bool) -> Lookup:
    return Lookup(Addressing(hasher), checks.mode(mode), include_last_offset)


_kept_lookup = functools.lru_cache(maxsize=256)(_lookup)


def look_up(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Any:
    """For any kind of arrays."""
    is_served = type(weight) is ndarray or type(weight) is Quantized
    if is_served and offsets is None and sample_weights is None and not is_profiled():
        memory = weight if type(weight) is ndarray else weight.rows
        addressing, values, is_ready = lookup.addressing, ids, False
        if type(ids) is not ndarray:
            values, is_ready = read_request(ids, addressing.fields, addressing.hashing)
        if values is not None:
            kind = weight.dtype if memory is weight else weight.bits
            key = lookup.mode, weight.shape, kind, values.shape, values.dtype, is_ready
            if (planned := addressing.plans.get(key, False)) is False:
                planned = addressing.keep(key, plan_even_bags(lookup, weight, values, is_ready))
            if planned and (out := planned(memory, values)) is not None:
                return out
            ids = values
            if is_ready:  # Its text is hashed already.
                _checked_table(host(), weight, addressing.num_slots)
                lookup = lookup.replace(addressing=READY_SLOTS)
    if front := front_end("embedding", weight, ids, offsets, sample_weights):
        return front.look_up(lookup, weight, ids, offsets, sample_weights)
    return _forward_uncompiled(host(), lookup, weight, ids, offsets, sample_weights, False)[0]


@uncompiled
def plan_even_bags(lookup: Lookup, weight: Any, ids: ndarray, is_ready: bool) -> Any:
    """`forward` for a small call, in which everything but the ids' values is already checked."""
    on, addressing = host(), lookup.addressing
    is_plain = ids.dtype in (INT32, INT64) and weight.dtype.isnative
    if addressing.has_table or not is_plain or ids.size > _FEW_IDS:
        return None
    addressing.check_columns(ids.shape)
    pool = planned_pool(on, lookup, weight, weight, ids, None if is_ready else addressing.hashing)
    bounds = bounds_of(on, lookup, ids.shape, None)[0]
    shape = _output_shape(lookup, ids, bounds, weight)
    return on.plan_fixed_bags(pool, memory_of(weight), ids, bounds, shape, weight.dtype)


def forward(
    on: Backend, lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any,
    for_backward: bool, trains_table: bool = False,
) -> tuple[Buffer, Bags | None]:  # fmt: skip
    """`trains_table` says that the Bags will be asked for the table's gradient."""
    table, factors, slots, sizes, bags = read_table(on, weight), None, None, None, None
    ids, hashing = lookup.addressing.read(on, ids, len(table) if table.ndim else 0)
    pool, dtype = planned_pool(on, lookup, weight, table, ids, hashing), on.dtype(table)
    # A gradient's size must reach the host. Asked for now, it comes while the offsets are checked.
    sorts = trains_table and lookup.mode != "max"
    by_slot = on.sort_slots(ids, hashing, len(table)) if sorts else None
    (bounds, longest), size = bounds_of(on, lookup, ids.shape, offsets), math.prod(ids.shape)
    if sample_weights is not None:
        factors = checks.sample_weights(on, sample_weights, ids.shape, dtype)
    allocate = buffer_pool.empty if for_backward and on.name == HOST else on.empty
    out = allocate(_output_shape(lookup, ids, bounds, table), dtype)
    if for_backward:
        slots = None if by_slot else allocate((size,), index_type(len(table)))
        sizes = on.empty((len(bounds) - 1,), INT64)
        found = by_slot.slots if by_slot else slots
        bags = Bags(on, bounds, found, sizes, len(table), lookup.mode or "sum", by_slot)
    memory = memory_of(table)
    with on.record("embedding_bag", ids.nbytes + size * memory[:1].nbytes + out.nbytes):
        if not pool(memory, ids, bounds, longest, factors, out, slots, sizes):
            (lookup.addressing if hashing else READY_SLOTS).slots(on, ids, len(table))  # It raises.
    return out, bags


_forward_uncompiled = uncompiled(forward)


def read_table(on: Backend, weight: Any) -> Any:
    return weight if type(weight) is Quantized else on.read(weight, "weight")


def memory_of(table: Any) -> Buffer:
    return table.rows if type(table) is Quantized else table


def _checked_table(on: Backend, weight: Any, num_slots: int | None) -> Any:
    if type(weight) is not Quantized:
        return checks.table(on, weight, num_slots)
    checks.num_rows(len(weight), num_slots)
    return weight


def planned_pool(
    on: Backend, lookup: Lookup, weight: Any, table: Buffer, ids: Buffer, hashing: Hashing | None
) -> Pool:
    """The checks and choices that depend on nothing but types and the table's shape."""
    addressing, mode = lookup.addressing, lookup.mode or "sum"
    kind = table.bits if type(table) is Quantized else table.dtype
    key = on, mode, table.shape, kind, ids.dtype, hashing is None
    if (pool := addressing.plans.get(key)) is None:
        table = _checked_table(on, weight, addressing.num_slots)
        if hashing is not None:
            addressing.hasher._check_integers(on.dtype(ids), "ids")
        pool = on.plan_pool(table, hashing, on.dtype(ids), mode)
        on.synchronize()
        addressing.keep(key, pool)
    return pool


def _output_shape(lookup: Lookup, ids: Buffer, bounds: Buffer, table: Buffer) -> tuple[int, ...]:
    return (len(bounds) - 1, table.shape[1]) if lookup.mode else (*ids.shape, table.shape[1])


def bounds_of(
    on: Backend, lookup: Lookup, shape: tuple[int, ...], offsets: Any
) -> tuple[Buffer, int]:
    """The bags' bounds, and a number of ids that none exceeds."""
    if lookup.mode is None:
        return checks.even_bounds(on, math.prod(shape), 1), 1
    if offsets is None and len(shape) == 2:
        return checks.even_bounds(on, *shape), shape[1]
    if lookup.addressing.fields is not None:
        raise ValueError(
            "with fields, ids must be a matrix (bags, fields) and offsets None, "
            f"but ids has the shape {tuple(shape)}"
        )
    return checks.bag_bounds(on, shape, offsets, lookup.include_last_offset), shape[0]
