"""All that goes with a table's rows: gradients that wait, optimizers, and the SlotTable's keys."""

import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from longtail.embedding.gradients import UnsummedGradient
from longtail.frontends.torch.row_values import grown, hand_over, row_states, without_rows
from longtail.frontends.torch.tensors import mark_changed
from longtail.hashing import SlotTable
from longtail.hashing.observers import Handover
from longtail.runtime.concurrency import new_lock
from longtail.runtime.dispatch import uncompiled

_creation_lock = new_lock()


class TableState:
    """Stored on the weight: see `state_of`. With a SlotTable, it uses that table's lock."""

    def __init__(self) -> None:
        self.lock = new_lock()  # Held to hand rows over, to queue a gradient and to take a step.
        self.table: SlotTable | None = None
        self.synced_epoch = 0  # The table's epoch at the last step or load.
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.reloaded: weakref.WeakSet[Optimizer] = weakref.WeakSet()  # Since their last step.
        # The optimizers with `store_grad=False`, and the gradients that wait for their step.
        self.fused_optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.pending: list[UnsummedGradient] = []
        self.is_table = False  # A 16-bit layer's weight is one even with a dense gradient.
        self.was_pending = False  # Whether clipping has moved `pending` to `.grad`, until the step.
        # The rows of a lookup's gradient on a device, until it reaches `.grad`.
        self.incoming_rows: Tensor | None = None
        # The gradient that DistributedDataParallel expects, once it has the weight.
        self.ddp_layout: Literal["sparse", "dense"] | None = None
        self.ddp_wrappers: weakref.WeakSet[Any] = weakref.WeakSet()  # They fix its shape.
        self.former_sizes: set[int] = set()  # The numbers of rows that the weight has outgrown.
        self.sharded_by: weakref.ref[Any] | None = None  # The layer, if this is one rank's rows.

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, ()  # A copy starts afresh. `weights_only` allows this class.

    def join(self, table: SlotTable) -> None:
        if self.table is not table:
            self.table, self.lock, self.synced_epoch = table, table._lock, table._epoch
            watch_optimizers()

    def attach(self, optimizer: Optimizer, is_fused: bool) -> None:
        """The latest optimizer decides where gradients go."""
        with self.lock:
            if not (is_fused and self.fused_optimizers):
                self.fused_optimizers.clear()
                self.pending.clear()
            self._register(optimizer)
            if is_fused:
                self.fused_optimizers.add(optimizer)
                watch_optimizers()

    def apply_handover(self, weight: Tensor, handover: Handover, fresh: Tensor | None) -> None:
        """Clear the rows' gradients and optimizer state, and write `fresh` into them if given."""
        if fresh is not None:
            hand_over(weight.data, handover, fresh)
            mark_changed(weight)  # No lookup's backward pass reads it, but another's may.
        self.pending[:] = [part.without(handover.rows) for part in self.pending]
        if weight.grad is not None:
            hand_over(weight.grad.detach(), Handover(handover.rows), 0)
            if handover.is_removal and weight.grad.is_sparse and not weight.grad.requires_grad:
                weight.grad = without_rows(weight.grad, handover)
        if handover.loaded is not None and self.table is not None:
            self.synced_epoch = self.table._epoch
        for optimizer in list(self.optimizers):
            # A state that was loaded a moment ago belongs to the keys that are loaded now.
            if handover.loaded is None or optimizer not in self.reloaded:
                _hand_over_state(optimizer, weight, handover)

    def begin_step(self, optimizer: Optimizer, weight: Tensor) -> None:
        with self.lock:
            if self._is_behind(optimizer):
                self._catch_up(optimizer, weight)
                self._register(optimizer)
                self.reloaded.discard(optimizer)
            if self.table is not None:
                self.synced_epoch = self.table._epoch
            # Only ours have `store_grad`. Another would find no gradient, and train nothing.
            if self.pending and self.fused_optimizers and "store_grad" not in optimizer.defaults:
                raise ValueError(
                    f"{type(optimizer).__name__} cannot see the gradient of a table that a "
                    "longtail optimizer with store_grad=False also holds; give it to one of them"
                )

    def begin_save(self, optimizer: Optimizer, weight: Tensor) -> None:
        """Catch up, but stay `_is_behind`: its state may belong to keys that are loaded later."""
        with self.lock:
            if self._is_behind(optimizer):
                self._catch_up(optimizer, weight)

    def _is_behind(self, optimizer: Optimizer) -> bool:
        """Whether its state may be from before the table grew, or before ids left it."""
        return optimizer not in self.optimizers or optimizer in self.reloaded

    @torch.inference_mode(False)
    def _catch_up(self, optimizer: Optimizer, weight: Tensor) -> None:
        for part in row_states(optimizer, weight, self.former_sizes):
            part.holder[part.name] = grown(part.values, len(weight), part.initial)
        if self.table is not None:
            _hand_over_state(
                optimizer, weight, Handover(self.table._vacated_since(self.synced_epoch))
            )

    def _register(self, optimizer: Optimizer) -> None:
        self.optimizers.add(optimizer)
        if _after_load not in optimizer._optimizer_load_state_dict_post_hooks.values():
            optimizer.register_load_state_dict_post_hook(_after_load)


def state_of(weight: Tensor) -> TableState:
    if (state := known_state(weight)) is None:
        with _creation_lock:
            state = vars(weight)["_longtail"] = known_state(weight) or TableState()
    return state


def sharded_layer(weight: Any) -> Any:
    """The `ShardedEmbeddingBag` whose weight this is, or None."""
    state = known_state(weight)
    layer = state.sharded_by() if state and state.sharded_by else None
    return layer if layer is not None and layer.weight is weight else None


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def known_state(weight: Any) -> TableState | None:
    state = getattr(weight, "_longtail", None)
    return state if isinstance(state, TableState) else None


def _hand_over_state(optimizer: Optimizer, weight: Tensor, handover: Handover) -> None:
    for part in row_states(optimizer, weight, [len(weight)]):
        hand_over(part.values, handover, part.initial)


@functools.cache
def watch_optimizers() -> None:
    """From now on, a table also learns of torch's own optimizers, each at its first step."""
    register_optimizer_step_pre_hook(_before_step)
    # One may be saved before that, and torch has no such hook for saving.
    for name in ("state_dict", "__getstate__"):
        setattr(Optimizer, name, _catching_up(getattr(Optimizer, name)))


def _catching_up(save: Callable[[Optimizer], Any]) -> Callable[[Optimizer], Any]:
    @uncompiled
    @functools.wraps(save)
    def wrapped(optimizer: Optimizer) -> Any:
        for state, weight in _tables_of(optimizer):
            state.begin_save(optimizer, weight)
        return save(optimizer)

    return wrapped


def _tables_of(optimizer: Optimizer) -> list[tuple[TableState, Tensor]]:
    weights = parameters_of(optimizer)
    return [(state, weight) for weight in weights if (state := known_state(weight)) is not None]


def _before_step(optimizer: Optimizer, *unused: Any) -> None:
    for state, weight in _tables_of(optimizer):
        state.begin_step(optimizer, weight)


def _after_load(optimizer: Optimizer) -> None:
    for state, _ in _tables_of(optimizer):
        with state.lock:
            state.reloaded.add(optimizer)
