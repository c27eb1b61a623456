"""`embedding_bag`: its checks and its forward pass."""

import functools
import math
from typing import Any, NamedTuple

from longtail.embedding import checks
from longtail.embedding.addressing import Addressing
from longtail.hashing import Hasher
from longtail.runtime import profiling
from longtail.runtime.arrays import INT64, index_type
from longtail.runtime.backend import Backend, Buffer, Hashing, Pool
from longtail.runtime.dispatch import front_end, host

_MOST_PLANS = 256


class Bags(NamedTuple):
    """What the backward pass needs. Bag b pools the rows `slots[bounds[b]:bounds[b + 1]]`."""

    on: Backend
    bounds: Buffer  # int64 [bags + 1]
    slots: Buffer  # [ids], each below num_rows, or -1 for a missing id
    sizes: Buffer  # int64 [bags]: the ids that are not missing
    num_rows: int
    mode: str


class Lookup(NamedTuple):
    """All of a lookup but its arrays."""

    addressing: Addressing
    mode: str | None  # None gives each id's own row.
    include_last_offset: bool = False
    sparse: bool = True  # The layout of the table's gradient.


def embedding_bag(
    weight: Any, ids: Any, offsets: Any = None, *, hasher: Any = None, mode: str = "mean",
    per_sample_weights: Any = None, include_last_offset: bool = False,
) -> Any:  # fmt: skip
    """Hash the ids, gather their rows of `weight` and pool each bag, in one pass.

    Bag b is the flat ids from `offsets[b]` on, or row b of a matrix of ids. `hasher` is a Hasher
    or a SlotTable, which is only read; without one the ids are ready slots. `mode` is "sum",
    "mean" or "max". A missing id, or slot -1, is left out, and an empty bag gives zeros. The
    gradient of `weight` is sparse.
    """
    is_constant = type(mode) is str and (hasher is None or type(hasher) is Hasher)
    lookup = (_kept_lookup if is_constant else _lookup)(hasher, mode, bool(include_last_offset))
    return look_up(lookup, weight, ids, offsets, per_sample_weights)


def _lookup(hasher: Any, mode: Any, include_last_offset: bool) -> Lookup:
    return Lookup(Addressing(hasher), checks.mode(mode), include_last_offset)


_kept_lookup = functools.lru_cache(maxsize=_MOST_PLANS)(_lookup)


def look_up(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Any:
    """Every lookup, by a function or by a layer, starts here."""
    if front := front_end("embedding", weight, ids, offsets, sample_weights):
        return front.look_up(lookup, weight, ids, offsets, sample_weights)
    return forward(host(), lookup, weight, ids, offsets, sample_weights, False)[0]


def forward(
    on: Backend, lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any,
    remembers: bool,
) -> tuple[Buffer, Bags | None]:  # fmt: skip
    addressing, mode = lookup.addressing, lookup.mode
    table = on.read(weight, "weight")
    ids, hashing = addressing.read(on, ids, len(table) if table.ndim else 0)
    signature = on, mode, table.shape, table.dtype, ids.dtype, hashing is None
    plan = addressing.plans.get(signature) or _plan(signature, lookup, weight, ids, hashing)
    pool, dtype, dim = plan
    bounds, longest = bounds_of(on, lookup, shape := ids.shape, offsets)
    factors = slots = sizes = bags = None
    if sample_weights is not None:
        factors = checks.sample_weights(on, sample_weights, shape, dtype)
    out = on.empty((len(bounds) - 1, dim) if mode else (*shape, dim), dtype)
    if remembers:
        slots = on.empty((math.prod(shape),), index_type(len(table)))
        sizes = on.empty((len(bounds) - 1,), INT64)
        bags = Bags(on, bounds, slots, sizes, len(table), mode or "sum")
    if profiling.active():  # Even an empty `with` shows beside so short a call.
        gathered = math.prod(shape) * dim * dtype.itemsize
        with on.record("embedding_bag", ids.nbytes + gathered + out.nbytes):
            are_rows = pool(table, ids, bounds, longest, factors, out, slots, sizes)
    else:
        are_rows = pool(table, ids, bounds, longest, factors, out, slots, sizes)
    if not are_rows:
        checks.refuse_stray_slots(on.download(ids), len(table))
    return out, bags


def _plan(
    signature: tuple[Any, ...], lookup: Lookup, weight: Any, ids: Buffer, hashing: Hashing | None
) -> tuple[Pool, Any, int]:
    """The checks and choices that depend on nothing but the signature."""
    on, addressing = signature[0], lookup.addressing
    table = checks.table(on, weight, addressing.num_slots)
    if hashing is not None:
        addressing.hasher._check_integers(on.dtype(ids), "ids")
    if len(addressing.plans) >= _MOST_PLANS:
        addressing.plans.clear()
    pool = on.plan_pool(table, hashing, on.dtype(ids), lookup.mode or "sum")
    on.synchronize()
    return addressing.plans.setdefault(signature, (pool, on.dtype(table), table.shape[1]))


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
