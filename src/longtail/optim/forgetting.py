"""Making optimizers forget rows whose ids were evicted."""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

_optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()


def watch(optimizer: torch.optim.Optimizer, *unused: Any) -> None:
    _optimizers.add(optimizer)


@functools.cache
def watch_all() -> None:
    """From now on, also know torch's own optimizers, each from its first step."""
    register_optimizer_step_pre_hook(watch)


def initial_state(name: str, group: dict[str, Any]) -> float:
    return float(group.get("initial_accumulator_value", 0) if name == "sum" else 0)


def forget_rows(parameter: Tensor, rows: Tensor) -> None:
    """Clear these rows in the gradient gathered so far, and in every optimizer's state."""
    if parameter.grad is not None:
        _fill_rows(parameter.grad, rows, 0)
    for optimizer in list(_optimizers):
        for group in optimizer.param_groups:
            if any(member is parameter for member in group["params"]):
                for name, state in optimizer.state.get(parameter, {}).items():
                    if isinstance(state, Tensor) and state.shape[:1] == parameter.shape[:1]:
                        _fill_rows(state, rows, initial_state(name, group))


def _fill_rows(values: Tensor, rows: Tensor, value: float) -> None:
    if values.is_sparse:
        values._values()[torch.isin(values._indices()[0], rows)] = value
    else:
        values[rows] = value
