"""Lookups, and a SlotTable as it stands."""

import math

import numpy as np
import torch
from torch import Tensor

from longtail.embedding.addressing import Addressing
from longtail.frontends.torch.decompositions import segments
from longtail.frontends.torch.tensors import widened
from longtail.hashing import SlotTable
from longtail.runtime.dispatch import constant_to_compilers


def bounds_of(ids: Tensor, offsets: Tensor | None, mode: str, has_last: bool) -> Tensor:
    """`embedding.operators.bounds_of`. Wrong offsets give out-of-range bounds."""
    size = math.prod(ids.shape)  # The exporter lacks `numel`.
    if offsets is None:
        bags, length = (size, 1) if mode == "none" else ids.shape
        return torch.arange(bags + 1, device=ids.device) * length
    first, last = (offsets.new_full((1,), at, dtype=torch.int64) for at in (0, size))
    bounds = offsets.long() if has_last else torch.cat([offsets.long(), last])
    steps = torch.cat([bounds, last]) - torch.cat([first, bounds])
    faults = (steps < 0).sum() + (steps[0] != 0) + (steps[-1] != 0)
    return segments.failing_where(bounds, faults > 0)


def pool_slots(
    weight: Tensor, slots: Tensor, bounds: Tensor, factors: Tensor | None, mode: str
) -> Tensor:
    """[bags, dim], from flat int64 slots."""
    bags, count = segments.segment_of_each(bounds, slots.shape[0]), bounds.shape[0] - 1
    is_missing = slots == -1
    rows = weight.index_select(
        0, segments.failing_where(torch.where(is_missing, 0, slots), slots < -1)
    )
    # Row 0 only stands in. If it is not finite, it must not reach a factor's gradient.
    rows = torch.where(is_missing[:, None], 0, rows)
    return pool(rows, torch.where(is_missing, count, bags), count, factors, mode)


def pool(rows: Tensor, bags: Tensor, count: int, factors: Tensor | None, mode: str) -> Tensor:
    """From a row and a bag for each id. The bag `count` is left out."""
    wide = widened(rows)
    if factors is not None:
        wide = wide * factors.reshape(-1, 1).to(wide.dtype)
    out = segments.reduce_rows(wide, bags, count, "max" if mode == "max" else "sum")
    if mode == "mean":
        out = out / segments.bincount(bags, count + 1)[:-1, None].clamp(min=1).to(out.dtype)
    return out.to(rows.dtype)


def frozen_slots(addressing: Addressing, ids: Tensor) -> Tensor:
    """The rows that the ids have now, by a binary search of constants."""
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"ids must be integers or text, not {ids.dtype}; convert them first")
    addressing.check_columns(ids.shape)
    keys = unmasked = ids.long()
    if addressing.fields is not None:
        keys = keys ^ _field_masks(addressing)
    known, rows = _sorted(addressing.hasher, "ids"), _sorted(addressing.hasher, "rows")
    at, size = torch.zeros_like(keys), _count(addressing.hasher) + 1
    while size > 1:
        at = torch.where(known[at + size // 2 - 1] < keys, at + size // 2, at)
        size -= size // 2
    slots = torch.where(known[at] == keys, rows[at], -1)
    if addressing._padding is None:
        return slots
    return torch.where(unmasked.eq(addressing._padding), -1, slots)


@constant_to_compilers
def _field_masks(addressing: Addressing) -> Tensor:
    return torch.tensor(addressing._field_masks.tolist())


@constant_to_compilers
def _count(table: SlotTable) -> int:
    return len(table)


@constant_to_compilers
def _sorted(table: SlotTable, name: str) -> Tensor:
    """By id, and then an entry without a row, so that even an empty table has one."""
    exported, last = table.export(), {"ids": 2**63 - 1, "rows": -1}[name]
    return torch.from_numpy(np.append(exported[name][exported["ids"].argsort()], last))
