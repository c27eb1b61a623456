"""Finding a batch's rows in a SlotTable: once under checkpointing, and alike on all replicas."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from longtail.embedding import checks
from longtail.embedding.addressing import spread
from longtail.embedding.operators import Lookup, bounds_of
from longtail.frontends.torch import checkpointing, tools
from longtail.hashing import SlotTable
from longtail.runtime import dispatch
from longtail.runtime.arrays import FLOAT64


@contextmanager
def found_rows(
    lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any, inserts: bool,
    checks_all: bool = True,
) -> Iterator[np.ndarray]:  # fmt: skip
    """The ids' slots. They keep their rows until the block ends.

    Unless it `checks_all`, only the ids are checked.
    """
    addressing, table = lookup.addressing, lookup.addressing.hasher
    on = dispatch.backend_of({"weight": weight})
    keys, present = addressing.table_keys(on, ids)
    if checks_all:
        with table._lock:  # They grow together.
            checks.table(on, weight, table.capacity)
    if checks_all and inserts:  # A call that is refused evicts nobody.
        bounds_of(on, lookup, keys.shape, offsets)
        if sample_weights is not None:
            checks.sample_weights(on, sample_weights, keys.shape, FLOAT64)
    keys = keys[present]
    all_keys, ours = _of_all_ranks(table, keys) if inserts else (keys, slice(None))
    with table._lock:
        if (call := checkpointing.find_first_run(table, keys)) is not None:
            with checkpointing.rewound(table, call, weight):
                yield spread(call.rows.copy(), present)
        else:
            rows = table.insert(all_keys)[0][ours] if inserts else table.lookup(keys)
            checkpointing.record(table, keys, rows)
            yield spread(rows, present)


def _of_all_ranks(table: SlotTable, keys: np.ndarray) -> tuple[np.ndarray, slice]:
    """Replicas share their gradients by row, so each inserts the ids of all, in one order."""
    weights = (p for layer in table._live_observers() for p in layer.parameters())
    if (wrapper := tools.running_ddp(weights)) is None:
        return keys, slice(None)
    if wrapper._join_config.enable:
        raise ValueError(
            "DistributedDataParallel's join cannot stand in for a rank's SlotTable; "
            "give a rank that has run out of data empty batches"
        )
    group = wrapper.process_group
    ours = keys, (len(table), table._occupancy.clock), table._removals
    batches, histories, removals = zip(*_gather(ours, group), strict=True)
    if len(set(removals)) > 1:  # Other calls may still have removed the same ids.
        histories = _gather([zlib.crc32(v.tobytes()) for v in table.export().values()], group)
    if any(history != histories[0] for history in histories):
        raise ValueError(
            "the ranks' SlotTables differ, so DistributedDataParallel would mix the gradients of "
            "different ids; insert through the wrapper, or the same ids on every rank, and remove "
            "the same ids on every rank"
        )
    table._removals = 0
    start = sum(map(len, batches[: group.rank()]))
    return np.concatenate(batches), slice(start, start + len(keys))


def _gather(ours: Any, group: Any) -> Any:
    torch.distributed.all_gather_object(gathered := [None] * group.size(), ours, group)
    return gathered
