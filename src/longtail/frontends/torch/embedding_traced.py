"""A lookup under one of torch's tools: which operators it becomes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.operators import Lookup
from longtail.frontends.torch import embedding_operators as operators
from longtail.frontends.torch import tools
from longtail.frontends.torch.decompositions import embedding as decomposed
from longtail.frontends.torch.table_rows import found_rows
from longtail.frontends.torch.table_state import known_state
from longtail.frontends.torch.tensors import as_tensor, to_tensor
from longtail.hashing import SlotTable
from longtail.runtime.dispatch import host


def tensor_of(ids: Any, fields: Any) -> Tensor | None:
    """The ids as one tensor, if they are one or a dict of them."""
    if isinstance(ids, Mapping) and fields is not None:
        columns = [ids.get(name) for name in fields]
        if all(isinstance(column, Tensor) for column in columns):
            is_alike = all(column.dtype == columns[0].dtype for column in columns)  # type: ignore[union-attr]
            return torch.stack([c if is_alike else _widened(c) for c in columns], -1)  # type: ignore[misc]
    if tools.is_dynamo_compiling() and type(ids) is np.ndarray:  # It traces only those of numbers.
        return torch.from_numpy(ids)
    return ids if isinstance(ids, Tensor) else None


def _widened(ids: Any) -> Tensor:
    return ids if ids.is_floating_point() else ids.long()  # The lookup refuses floats.


def look_up(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any, inserts: bool
) -> Tensor:
    addressing, ready = lookup.addressing, lookup.replace(addressing=READY_SLOTS)
    weight, offsets, factors = as_tensor(weight), as_tensor(offsets), as_tensor(sample_weights)
    is_differentiating = tools.is_differentiating(weight, factors)
    if inserts:
        _refuse_insertion(addressing.hasher, weight, is_differentiating)
    if addressing.has_table and tools.is_mapped(weight):
        raise ValueError(
            "torch.vmap over the weights of several layers would give them all one layer's "
            "SlotTable; call them in turn"
        )
    if (values := tensor_of(ids, addressing.fields)) is None:  # Text and lists are constants.
        if not addressing.has_table:
            slots = addressing.slots(host(), ids, weight.shape[0])
            return look_up(ready, weight, to_tensor(slots.copy()), offsets, factors, False)
        with found_rows(lookup, weight, ids, None, None, inserts, checks_all=False) as slots:
            return look_up(ready, weight, to_tensor(slots), offsets, factors, False)
    state, is_exported = known_state(weight), tools.exporter() is not None
    if addressing.has_table and is_exported:
        slots = decomposed.frozen_slots(addressing, values)
        return look_up(ready, weight, slots, offsets, factors, False)

    table = addressing.hasher if addressing.has_table else None
    if addressing.hasher is None and state is not None and not is_exported:
        table = state.table
    is_dense = state is not None and state.ddp_layout == "dense"
    lookup = lookup.replace(sparse=lookup.sparse and weight.is_leaf and not is_dense)
    if is_differentiating:
        fixed = weight.detach(), values, offsets, None if factors is None else factors.detach()
        out, slots, bounds = _call(lookup, table, inserts, *fixed)
        mode = lookup.mode or "sum"
        return decomposed.pool_slots(weight, slots.long(), bounds, factors, mode).view(out.shape)
    if not reads_evictable_rows(lookup, table, factors):
        return _call(lookup, table, inserts, weight, values, offsets, factors)[0]
    rows, slots, _ = _call(lookup.replace(mode=None), table, inserts, weight, values, None, None)
    places = torch.where(slots < 0, -1, torch.arange(slots.shape[0])).view(values.shape)
    return look_up(ready, rows.flatten(0, -2), places, offsets, factors, False)


def reads_evictable_rows(lookup: Lookup, table: SlotTable | None, factors: Any) -> bool:
    """Whether the backward pass needs rows that may be another id's by then, and so a copy."""
    if table is None or table.evict is None or not torch.is_grad_enabled():
        return False
    return lookup.mode == "max" or getattr(factors, "requires_grad", False)


def _call(lookup: Lookup, table: SlotTable | None, inserts: bool, *tensors: Any) -> Any:
    addressing, mode = lookup.addressing, lookup.mode or operators.ROWS
    options = addressing.rule, mode, lookup.include_last_offset, lookup.sparse
    if table is None:
        return operators.look_up(*tensors, *options)
    state = table._token, not addressing.has_table, inserts, None
    return operators.look_up_in_table(*tensors, *options, *state)[:3]


def _refuse_insertion(table: SlotTable, weight: Tensor, is_differentiating: bool) -> None:
    tool = tools.exporter()
    if not tools.is_compiling() and tools.is_transformed():
        tool = "torch.func or torch.vmap"
    elif is_differentiating and table.evict and weight.requires_grad and torch.is_grad_enabled():
        tool = "forward-mode differentiation"
    if tool is not None:
        raise ValueError(
            f"{tool} cannot insert ids into a SlotTable, as a layer in training mode does; "
            "call .eval() first"
        )
