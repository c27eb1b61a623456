"""`embedding_bag`: its checks, and the choice of who runs it."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from longtail.backends.cpu.pool import pool_bags
from longtail.embedding import checks
from longtail.embedding.addressing import Addressing
from longtail.embedding.bags import Bags
from longtail.hashing import Hasher
from longtail.runtime import devices
from longtail.runtime.arrays import empty, is_tensor, like
from longtail.runtime.profiling import record


class Lookup(NamedTuple):
    """All of a lookup but its arrays."""

    addressing: Addressing
    mode: str | None  # None gives each id's own row.
    include_last_offset: bool = False
    sparse: bool = True  # The layout of the table's gradient.


def embedding_bag(
    weight: Any,
    ids: Any,
    offsets: Any = None,
    *,
    hasher: Any = None,
    mode: str = "mean",
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
) -> Any:
    """Hash the ids, gather their rows of `weight` and pool each bag, in one pass.

    Bag b is the flat ids from `offsets[b]` on, or row b of a matrix of ids. `hasher` is a Hasher
    or a SlotTable, which is only read; without one the ids are ready slots. `mode` is "sum",
    "mean" or "max". A missing id, or slot -1, is left out, and an empty bag gives zeros. The
    gradient of `weight` is sparse.
    """
    addressing = _addressing_of(hasher) if isinstance(hasher, Hasher) else Addressing(hasher)
    lookup = Lookup(addressing, checks.mode(mode), bool(include_last_offset))
    return look_up(lookup, weight, ids, offsets, per_sample_weights)


_addressing_of = functools.lru_cache(maxsize=256)(Addressing)


def look_up(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Any:
    """Every lookup, by a function or by a layer, comes through here to its back end."""
    inputs = (weight, ids, offsets, sample_weights)
    tensors = [value for value in inputs if is_tensor(value)]
    if tensors and _needs_torch(tensors):
        from longtail.frontends.torch import embedding as differentiable

        return differentiable.look_up(lookup, *inputs)
    if tensors and devices.off_host(*tensors):
        from longtail.backends.triton import pool as forward

        return forward.look_up(lookup, *inputs)[0]
    return like(run_on_cpu(lookup, *inputs)[0], next(iter(tensors), None))


def run_on_cpu(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any
) -> tuple[np.ndarray, Bags]:
    table = checks.table(weight, lookup.addressing.num_slots)
    given = lookup.addressing.read(ids, len(table))
    shape, dim = given.values.shape, table.shape[1]
    bounds = bounds_of(lookup, shape, offsets)
    factors = checks.sample_weights(sample_weights, shape, table.dtype)
    out = empty((bounds.size - 1, dim), table.dtype)
    gathered = given.values.size * dim * table.itemsize
    with record("embedding_bag", given.values.nbytes + gathered + out.nbytes):
        bags = pool_bags(table, given, bounds, lookup.mode or "sum", factors, out)
    return (out if lookup.mode else out.reshape(*shape, dim)), bags


def bounds_of(lookup: Lookup, shape: tuple[int, ...], offsets: Any) -> np.ndarray:
    if lookup.mode is None:
        return checks.single_bounds(shape)
    if lookup.addressing.fields is not None and (offsets is not None or len(shape) != 2):
        raise ValueError(
            "with fields, ids must be a matrix (bags, fields) and offsets None, "
            f"but ids has the shape {shape}"
        )
    return checks.bag_bounds(shape, offsets, lookup.include_last_offset)


def _needs_torch(tensors: list[Any]) -> bool:
    """Whether autograd or a compiler must see the call."""
    torch = sys.modules["torch"]
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return bool(needs_gradient or torch.compiler.is_compiling())
