"""All that goes with a table's rows, in one object that its weight holds."""

import functools
import threading
import weakref
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from longtail.embedding.gradients import Unsummed


class TableState:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Held to evict, to queue a gradient and to take a step.
        self.lookups: weakref.WeakSet[Any] = weakref.WeakSet()  # Those that await a backward pass.
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        # Those of the optimizers with `store_grad=False`, and the gradients that wait for them.
        self.collectors: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.pending: list[Unsummed] = []
        self.is_hooked = False
        self.sharded_by: weakref.ref[Any] | None = None  # The layer, if this is one rank's rows.

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, ()  # A copy starts afresh. `weights_only` allows this class.

    def attach(self, optimizer: Optimizer, collects: bool) -> None:
        """The latest optimizer decides where gradients go."""
        with self.lock:
            if not (collects and self.collectors):
                self.collectors.clear()
                self.pending.clear()
            self.optimizers.add(optimizer)
            if collects:
                self.collectors.add(optimizer)
                watch_optimizers()

    def forget(self, weight: Tensor, rows: np.ndarray, fresh: Tensor) -> None:
        """Give rows to new ids: `fresh` values, no gradient so far, and no optimizer's state."""
        index = torch.from_numpy(rows).to(weight.device, torch.int64)
        with self.lock:
            # Through `.data`: an earlier lookup that awaits its backward pass may hold the table.
            weight.data[index] = fresh
            for lookup in list(self.lookups):
                lookup.forgotten.append(rows)
            self.pending[:] = [part.without(rows) for part in self.pending]
            if weight.grad is not None:
                fill_rows(weight.grad, index, 0)
            for optimizer in list(self.optimizers):
                for group in optimizer.param_groups:
                    if any(member is weight for member in group["params"]):
                        for name, state in optimizer.state.get(weight, {}).items():
                            if isinstance(state, Tensor) and state.shape[:1] == weight.shape[:1]:
                                fill_rows(state, index, initial_state(name, group))


def state_of(weight: Tensor) -> TableState:
    if (state := known_state(weight)) is None:
        state = vars(weight)["_longtail"] = TableState()
    return state


def known_state(weight: Any) -> TableState | None:
    state = getattr(weight, "_longtail", None)
    return state if isinstance(state, TableState) else None


def initial_state(name: str, group: dict[str, Any]) -> float:
    return float(group.get("initial_accumulator_value", 0) if name == "sum" else 0)


def fill_rows(values: Tensor, rows: Tensor, value: float) -> None:
    if values.is_sparse:
        values._values()[torch.isin(values._indices()[0], rows)] = value
    else:
        values[rows] = value


@functools.cache
def watch_optimizers() -> None:
    """From now on, a table also learns of torch's own optimizers, each at its first step."""
    register_optimizer_step_pre_hook(_before_step)


def _before_step(optimizer: Optimizer, *unused: Any) -> None:
    for group in optimizer.param_groups:
        for state in filter(None, map(known_state, group["params"])):
            state.optimizers.add(optimizer)
            # Only ours have `store_grad`. Another would find no gradient, and train nothing.
            if state.pending and state.collectors and "store_grad" not in optimizer.defaults:
                raise ValueError(
                    f"{type(optimizer).__name__} cannot see the gradient of a table that a "
                    "longtail optimizer with store_grad=False also holds; give it to one of them"
                )
