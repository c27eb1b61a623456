"""A lookup on a device. A check reads one verdict back; the host's checks word the error."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.hashing import checked_ids, halves, integers, reduction
from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.reduce import EDGE_NS
from longtail.backends.triton.table_kernels import pool_bags
from longtail.embedding import checks, operators
from longtail.embedding.addressing import Addressing
from longtail.embedding.operators import Lookup
from longtail.runtime import devices


class DeviceBags(NamedTuple):
    """`Bags`, with tensors."""

    on: Accelerator
    bounds: Tensor
    slots: Tensor
    num_rows: int


def look_up(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any, remember: bool = False
) -> tuple[Tensor, DeviceBags | None]:
    """The output, and with `remember` what the backward pass needs."""
    on, addressing = _holder(weight, ids, offsets, sample_weights), lookup.addressing
    table = checks.table_shape(tensors.as_floats(on, weight, "weight"), addressing.num_slots)
    (num_rows, dim), values = table.shape, _read_ids(on, addressing, ids, len(table))
    shape = tuple(values.shape)
    bounds = _bounds(on, lookup, shape, offsets)
    factors = sample_factors(sample_weights, shape, table.dtype)
    out = on.empty((len(bounds) - 1, dim), table.dtype)
    hashes, slots = addressing.hasher is not None, None
    if remember:  # On memory of its own: the caller may reuse the ids' before the backward pass.
        slots = on.empty((values.numel(),), tensors.index_type(num_rows))
        if not hashes:
            slots.copy_(values.view(-1))
    gathered = values.numel() * dim * table.element_size()
    with on.record("embedding_bag", values.nbytes + gathered + out.nbytes):
        if num_rows:
            mode = lookup.mode or "sum"
            _pool(
                on, addressing, mode, table, values, bounds, factors, out, slots if hashes else None
            )
        else:
            out.zero_()
    bags = None if slots is None else DeviceBags(on, bounds, slots, num_rows)
    return (out if lookup.mode else out.view(*shape, dim)), bags


def checked_slots(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any, num_rows: int
) -> tuple[Accelerator, Tensor]:
    """Every check of `look_up`, and the ids' slots, where `weight` is a part of `num_rows`."""
    on, addressing = _holder(weight, ids, offsets, sample_weights), lookup.addressing
    table = tensors.as_floats(on, weight, "weight")
    values = _read_ids(on, addressing, ids, num_rows)
    _bounds(on, lookup, tuple(values.shape), offsets)
    sample_factors(sample_weights, tuple(values.shape), table.dtype)
    if addressing.hasher is None:
        return on, values
    if addressing.fields is None:
        slots = addressing.hasher(ids)
    else:
        columns = zip(addressing.field_hashers, ids.unbind(-1), strict=True)
        slots = torch.stack([hasher(column) for hasher, column in columns], -1)
    if addressing.padding_id is not None:  # In 64 bits: torch would wrap the id to fit int32.
        slots.masked_fill_(values.to(torch.int64) == addressing._padding, -1)
    return on, slots


def _holder(weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Accelerator:
    return devices.holding(
        {"weight": weight, "ids": ids, "offsets": offsets, "per_sample_weights": sample_weights}
    )


def sample_factors(value: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    if value is None:
        return None
    values = tensors.as_reals(value, "per_sample_weights", shape, "that of ids")
    return values.to(tensors.accumulator(dtype)).view(-1)


def _read_ids(on: Accelerator, addressing: Addressing, ids: Tensor, num_rows: int) -> Tensor:
    if addressing.has_table:
        raise on.lacks("A SlotTable", "find the rows on the CPU, and pass them as ready slots")
    if addressing.hasher is None:
        given = integers(ids, "ids")
    else:
        given = checked_ids(on, addressing.hasher, ids, "ids")
        addressing._check_columns(tuple(given.shape))
    values = given if given.dtype == torch.int32 else tensors.as_int64(given)
    if addressing.hasher is None and values.numel():
        lowest, highest = torch.stack([values.min(), values.max()]).tolist()
        if lowest < (0 if given.dtype == torch.uint64 else -1) or highest >= num_rows:
            checks.refuse_stray_slots(tensors.download(given), num_rows)
    return values


def _bounds(on: Accelerator, lookup: Lookup, shape: tuple[int, ...], offsets: Any) -> Tensor:
    if lookup.mode is None:
        return on.arange(int(np.prod(shape)) + 1)
    if len(shape) == 2 and offsets is None:
        return on.arange(shape[0] + 1) * shape[1]
    if len(shape) != 1 or offsets is None or lookup.addressing.fields is not None:
        operators.bounds_of(lookup, shape, offsets)  # Refuses these without reading the offsets.
    starts = tensors.as_input(offsets, "offsets")
    if starts.ndim == 1 and len(starts) and tensors.is_integer(starts.dtype):
        bounds = torch.cat([tensors.as_int64(starts), on.empty((1,), torch.int64).fill_(shape[0])])
        is_wrong = (bounds[0] != 0) | (bounds[1:] < bounds[:-1]).any()
        if lookup.include_last_offset:
            bounds, is_wrong = bounds[:-1], is_wrong | (bounds[-2] != shape[0])
        if not is_wrong:
            return bounds
    starts = starts.float() if starts.dtype == torch.bfloat16 else starts
    # All that this does not refuse is no offsets for no ids.
    return tensors.upload(on, operators.bounds_of(lookup, shape, tensors.download(starts)))


@functools.lru_cache(maxsize=256)
def _keys(on: Accelerator, addressing: Addressing) -> Tensor:
    keys = np.array([hasher._constants.key for hasher in addressing.field_hashers], np.uint64)
    return tensors.upload(on, keys.view(np.int64))


def _pool(
    on: Accelerator, addressing: Addressing, mode: str, table: Tensor, ids: Tensor, bounds: Tensor,
    factors: Tensor | None, out: Tensor, slots: Tensor | None,
) -> None:  # fmt: skip
    hasher, (num_bags, dim) = addressing.hasher, out.shape
    keys = None if hasher is None else _keys(on, addressing)
    (rows, panel), (words, masks) = shape_for(on, dim, 512), reduction(len(table))
    per_bag = ids.numel() / max(num_bags, 1)
    on.launch(
        pool_bags, on.blocks(num_bags, rows, EDGE_NS * (per_bag + 1)),
        table, ids, bounds, factors, keys, out, slots, num_bags, 1 if keys is None else len(keys),
        *halves(addressing.padding_id or 0), *words,
        RECIPE=hasher and hasher.recipe, MASKS=masks, PADS=addressing.padding_id is not None,
        NATIVE=not on.is_ascend, MODE=mode, WIDTH=dim, ROWS=rows, PANEL=panel,
        UNROLL=1 if on.is_ascend or per_bag <= 2 else 4,
    )  # fmt: skip
