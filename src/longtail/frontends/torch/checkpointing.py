"""Repeating a lookup in a SlotTable as it was, for activation checkpointing.

By the backward pass, later calls may have admitted some of its ids and evicted others.
"""

import sys
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from longtail.hashing import SlotTable
from longtail.hashing.observers import Handover
from longtail.runtime.concurrency import uninterrupted

_LATEST_CALLS = 8  # Kept in any case, for a kind of checkpointing whose graph we cannot find.
_top_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # From 2.8 on.


class _FirstRun:
    """A lookup that may be run again, for as long as one of its `holders` lives."""

    def __init__(self, table: SlotTable, keys: np.ndarray, rows: np.ndarray, holders: Any) -> None:
        self.keys, self.rows, self.epoch = _digest(keys), rows.copy(), table._epoch
        self.holders = list(map(weakref.ref, holders))
        self.evicted: list[tuple[Tensor, dict[int, Tensor]]] = []  # Rows, and each weight's values.
        self.is_repeated = self.is_lost = False

    def is_alive(self) -> bool:
        return any(holder() is not None for holder in self.holders)

    def saw_the_same(self, other: "_FirstRun") -> bool:
        return np.array_equal(self.rows, other.rows) and len(self.evicted) == len(other.evicted)

    def before_handover(self, table: SlotTable, handover: Handover) -> None:
        """Keep the values that it saw in the rows that are about to change hands."""
        if self.is_alive() or not self.holders:
            rows = torch.from_numpy(np.intersect1d(self.rows, handover.rows)).long()
            self.is_lost |= len(rows) > 0 and handover.loaded is not None
            if len(rows) and not self.is_lost:
                weights = (w for layer in table._live_observers() for w in layer.parameters())
                self.evicted.append((rows, {w.data_ptr(): w.data[rows] for w in weights}))

    def weight_moved(self, old: int, new: int) -> None:
        """A weight has grown, and so lies at another address."""
        for _, values in self.evicted:
            if old in values:
                values[new] = values.pop(old)


def _digest(values: np.ndarray) -> int:
    return values.size << 32 | zlib.crc32(values.data)


def record(table: SlotTable, keys: np.ndarray, rows: np.ndarray) -> None:
    """One kind of checkpointing hooks saved tensors. The other runs inside an autograd Function."""
    hooks = _top_hooks(False) if _top_hooks else None
    unpackers = hooks[1:] if hooks else () if _top_hooks else tuple(_running_checkpoints())
    is_in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    if unpackers or is_in_function:
        holders = [*_running_functions(), *unpackers]
        runs, new = table._checkpointed_lookups, _FirstRun(table, keys, rows, holders)
        older, latest = runs[:-_LATEST_CALLS], runs[-_LATEST_CALLS:]
        table._checkpointed_lookups = [*filter(_FirstRun.is_alive, older), *latest, new]


def _callers(name: str) -> Iterator[Any]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == name and frame.f_code.co_argcount:
            yield frame


def _running_functions() -> Iterator[Any]:
    for frame in _callers("forward"):
        if isinstance(first := frame.f_locals.get(frame.f_code.co_varnames[0]), FunctionCtx):
            yield first


def _running_checkpoints() -> Iterator[Any]:
    """What torch 2.7's `checkpoint` keeps for its backward pass: that torch hides its hooks."""
    for frame in _callers("checkpoint"):
        if frame.f_globals["__name__"] == "torch.utils.checkpoint" and "gen" in frame.f_locals:
            yield frame.f_locals["gen"].gi_frame.f_locals["new_frame"]


def find_first_run(table: SlotTable, keys: np.ndarray) -> _FirstRun | None:
    """The call that this one repeats, if a backward pass is running it."""
    if torch._C._current_graph_task_id() < 0:
        return None
    digest = _digest(keys)
    calls = [call for call in table._checkpointed_lookups if call.keys == digest]
    # On torch 2.7 the first run may have gone unseen, and a dead one is an earlier step's.
    if not _top_hooks and not any(call.is_alive() or not call.holders for call in calls):
        raise ValueError(
            "on torch 2.7, a backward pass can look ids up in a SlotTable only to repeat a call "
            "under torch.utils.checkpoint.checkpoint; use that, or torch 2.8 or later"
        )
    if not calls:
        return None
    calls = list(filter(_FirstRun.is_alive, calls)) or calls[-1:]
    *others, call = [call for call in calls if not call.is_repeated] or calls[-1:]
    call.is_repeated = True
    if call.is_lost or not all(map(call.saw_the_same, others)):
        raise ValueError(
            "activation checkpointing cannot repeat this lookup: its table was reloaded, or the "
            "same ids were looked up twice with different results; look them up outside the "
            "checkpointed function"
        )
    return call


@contextmanager
def rewound(table: SlotTable, call: _FirstRun, weight: Any) -> Iterator[None]:
    """The table's epoch and the rows that it has evicted since. Hold its lock."""
    address = weight.data_ptr() if isinstance(weight, Tensor) else None
    old = [(rows, values[address]) for rows, values in call.evicted if address in values]
    with uninterrupted():
        epoch, present = table._epoch, [(rows, weight.data[rows]) for rows, _ in old]
        try:
            for rows, values in reversed(old):  # A row's first eviction has the values it saw.
                weight.data[rows] = values
            table._epoch = call.epoch
            yield
        finally:
            table._epoch = epoch
            for rows, values in present:
                weight.data[rows] = values
