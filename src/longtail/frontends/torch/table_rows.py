"""Finding a batch's rows in a SlotTable: once under checkpointing, and alike on all replicas."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from longtail.embedding import checks
from longtail.embedding.addressing import spread
from longtail.embedding.operators import ARGUMENTS, Lookup, bounds_of
from longtail.frontends.torch import tools
from longtail.hashing import SlotTable
from longtail.runtime import dispatch
from longtail.runtime.arrays import FLOAT64


@contextmanager
def found_rows(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any, inserts: bool
) -> Iterator[np.ndarray]:
    """The ids' slots. They keep their rows until the block ends.

    Without a `weight`, only the ids are checked.
    """
    addressing, table = lookup.addressing, lookup.addressing.hasher
    on = dispatch.holding(dict(zip(ARGUMENTS, (weight, ids, offsets, sample_weights), strict=True)))
    keys, present = addressing.table_keys(on, ids)
    if weight is not None:
        checks.table(on, weight, table.capacity)
    if weight is not None and inserts:  # A call that is refused evicts nobody.
        bounds_of(on, lookup, keys.shape, offsets)
        if sample_weights is not None:
            checks.sample_weights(on, sample_weights, keys.shape, FLOAT64)
    keys, is_in_backward = keys[present], torch._C._current_graph_task_id() >= 0
    everyones, ours = _of_all_ranks(table, keys) if inserts else (keys, slice(None))
    with table._lock:
        rows = _repeat(table, keys) if is_in_backward else None
        if rows is None:
            rows = table.insert(everyones)[0][ours] if inserts else table.lookup(keys)
            if _may_be_repeated():
                table._calls.append(_Call(_digest(keys), _digest(rows), table._epoch))
        yield spread(rows, present)


@dataclass
class _Call:
    """One that activation checkpointing may run again in the backward pass."""

    keys: int
    rows: int
    epoch: int
    is_repeated: bool = False


def _digest(values: np.ndarray) -> int:
    return values.size << 32 | zlib.crc32(values.data)


def _may_be_repeated() -> bool:
    """One kind of checkpointing hooks saved tensors. The other runs inside an autograd Function."""
    if torch._C._autograd._top_saved_tensors_default_hooks(False) is not None:
        return True
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _repeat(table: SlotTable, keys: np.ndarray) -> np.ndarray | None:
    """The rows that the same call found in the forward pass, with nothing counted twice."""
    digest = _digest(keys)
    if not (calls := [call for call in table._calls if call.keys == digest]):
        return None
    calls = [call for call in calls if not call.is_repeated] or calls[-1:]
    rows = table.lookup(keys)
    rows[table._given_since(calls[-1].epoch, rows)] = -1
    is_lost = any(call.rows != _digest(rows) for call in calls)
    for call in calls if is_lost else calls[-1:]:
        call.is_repeated = True
    if is_lost:
        raise ValueError(
            "activation checkpointing cannot repeat this lookup, because another call has since "
            "evicted or admitted its ids; look them up outside the checkpointed function"
        )
    return rows


def _of_all_ranks(table: SlotTable, keys: np.ndarray) -> tuple[np.ndarray, slice]:
    """Replicas share their gradients by row, so each inserts the ids of all, in one order."""
    weights = (p for layer in table._live_followers() for p in layer.parameters())
    if (wrapper := tools.replicator(weights)) is None:
        return keys, slice(None)
    if wrapper._join_config.enable:
        raise ValueError(
            "DistributedDataParallel's join cannot stand in for a rank's SlotTable; "
            "give a rank that has run out of data empty batches"
        )
    group = wrapper.process_group
    gathered: list[Any] = [None] * group.size()
    torch.distributed.all_gather_object(gathered, (keys, (len(table), table._clock)), group)
    batches, histories = zip(*gathered, strict=True)
    if len(set(histories)) > 1:
        raise ValueError(
            "the ranks' SlotTables differ, so DistributedDataParallel would mix the gradients of "
            "different ids; insert through the wrapper, or the same ids on every rank"
        )
    start = sum(map(len, batches[: group.rank()]))
    return np.concatenate(batches), slice(start, start + len(keys))
