"""What the optimizers share: torch's protocol, and the way from a gradient to a kernel."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from longtail.backends.cpu.update import update_rows
from longtail.embedding.gradients import RowGradient, Unsummed, merge_rows
from longtail.embedding.rules import Rates
from longtail.frontends.torch.embedding import Inbox, as_gradient, inboxes, is_rising, new_table
from longtail.optim import forgetting
from longtail.runtime import devices
from longtail.runtime.arrays import as_floats, as_input, to_tensor
from longtail.runtime.profiling import record


class Step(NamedTuple):
    rule: str
    rates: Rates
    state: tuple[str, ...] = ()  # The names of the rule's tensors.


class RowOptimizer(torch.optim.Optimizer):
    """A parameter's rows lie along its first dimension. A dense gradient touches them all.

    With `store_grad=False`, lookups leave a table's `.grad` alone, and `step` sums each row's
    gradient as it updates the row. That is faster, but nothing else can see the gradient.
    """

    _is_rowwise = False  # Whether the state has one value for each row.

    def __init__(self, params: Any, **defaults: Any) -> None:
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._take_charge()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        for name, default in self.defaults.items():
            _check_option(name, param_group.get(name, default))
        super().add_param_group(param_group)
        self._take_charge()

    def _take_charge(self) -> None:
        forgetting.watch(self)
        held = []
        for group in self.param_groups:
            for parameter in group["params"]:
                if group.setdefault("store_grad", self.defaults["store_grad"]):
                    inboxes.pop(id(parameter), None)
                else:
                    held.append(inboxes.setdefault(id(parameter), Inbox()))
                    _guard_inboxes()
        self._inboxes = held

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        for inbox in self._inboxes:
            inbox.parts.clear()

    def _plan(self, group: dict[str, Any], step: int) -> Step:
        """What to do to a parameter of the group on its `step`, which counts from 1."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if (parameter.grad is not None or _unsummed(parameter)) and parameter.numel():
                        self._update(parameter, group)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # torch has cast the state to its parameter's type, which is too coarse at 16 bits.
        keys = (key for group in state_dict["param_groups"] for key in group["params"])
        parameters = (parameter for group in self.param_groups for parameter in group["params"])
        for key, parameter in zip(keys, parameters, strict=True):
            for name, saved in state_dict["state"].get(key, {}).items():
                if isinstance(saved, Tensor) and name != "step":
                    fresh = new_table(saved.shape, _state_type(parameter), parameter.device)
                    self.state[parameter][name] = fresh.copy_(saved)

    def _update(self, parameter: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        count = int(state.get("step", 0)) + 1
        step = self._plan(group, count)
        tensors = [self._state(parameter, name, group) for name in step.state]
        update = _update_on_device if devices.off_host(parameter) else _update_on_cpu
        update(step, parameter, tensors)
        state["step"] = count

    def _state(self, parameter: Tensor, name: str, group: dict[str, Any]) -> Tensor:
        state, dtype = self.state[parameter], _state_type(parameter)
        shape = parameter.shape[:1] if self._is_rowwise else parameter.shape
        if name not in state:
            fresh = new_table(shape, dtype, parameter.device)
            state[name] = fresh.fill_(forgetting.initial_state(name, group))
        if state[name].shape != shape:
            raise ValueError(
                f"the optimizer's {name!r} has the shape {tuple(state[name].shape)}, not "
                f"{tuple(shape)}; load the state of the same kind of optimizer and parameters"
            )
        state[name] = state[name].to(parameter.device, dtype).contiguous()
        return state[name]


def _unsummed(parameter: Tensor) -> list[Unsummed]:
    inbox = inboxes.get(id(parameter))
    return inbox.parts if inbox else []


@functools.cache
def _guard_inboxes() -> None:
    """One of torch's optimizers would find no gradient, and leave the table untrained."""

    def check(optimizer: torch.optim.Optimizer, *unused: Any) -> None:
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        if inboxes and not isinstance(optimizer, RowOptimizer) and any(map(_unsummed, parameters)):
            raise ValueError(
                f"{type(optimizer).__name__} cannot see the gradient of a table that a longtail "
                "optimizer with store_grad=False also holds; give the table to one of them"
            )

    register_optimizer_step_pre_hook(check)


def _state_type(parameter: Tensor) -> torch.dtype:
    return torch.float64 if parameter.dtype == torch.float64 else torch.float32


def _check_option(name: str, value: Any) -> None:
    if name == "betas" and not (isinstance(value, tuple | list) and len(value) == 2):
        raise TypeError(f"betas must be a pair of numbers, not {value!r}")
    limit = 1 if name == "betas" else math.inf
    for number in value if name == "betas" else [value]:
        if not isinstance(number, numbers.Real | Tensor):
            raise TypeError(f"{name} must be a number, not {number!r}")
        if not 0 <= float(number) < limit:
            raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}")


def _update_on_cpu(step: Step, parameter: Tensor, state: list[Tensor]) -> None:
    values = as_floats(parameter, "a parameter")
    weight = values.reshape(len(values) if values.ndim else 1, -1)
    waiting = _unsummed(parameter)
    if not all(part.fits(weight) for part in waiting):
        raise ValueError("a table has changed its shape or type since backward(); call zero_grad()")
    if waiting and parameter.grad is not None:  # The table has another use too.
        summed = Unsummed.join(waiting).summed(weight.dtype)
        parameter.grad += as_gradient(summed, len(weight), sparse=True)
        waiting.clear()
    gradient: RowGradient | Unsummed
    if waiting:
        gradient = Unsummed.join(waiting)
        size = gradient.slots.size
    else:
        gradient = _touched_rows(parameter, weight)
        size = gradient.rows.size
    with record("update rows", size * weight[0].nbytes * (3 + 2 * len(state))):
        rates = Rates(*map(float, step.rates))
        update_rows(step.rule, rates, weight, gradient, *(s.numpy() for s in state))
    waiting.clear()
    if values.ctypes.data != parameter.data_ptr():  # It is not contiguous, so this is a copy.
        parameter.copy_(to_tensor(values))
    torch.autograd.graph.increment_version(parameter)


def _update_on_device(step: Step, parameter: Tensor, state: list[Tensor]) -> None:
    from longtail.backends.triton.update import update_parameter

    update_parameter(step.rule, step.rates, parameter, _checked_gradient(parameter), state)
    torch.autograd.graph.increment_version(parameter)


def _checked_gradient(parameter: Tensor) -> Tensor:
    gradient = parameter.grad
    assert gradient is not None
    if gradient.shape != parameter.shape:
        raise ValueError(
            f"a parameter has the shape {tuple(parameter.shape)}, but its gradient has "
            f"{tuple(gradient.shape)}; call zero_grad() after resizing a parameter"
        )
    if gradient.is_sparse and gradient._nnz() and gradient.sparse_dim() != 1:
        raise ValueError(
            f"a gradient is sparse in {gradient.sparse_dim()} dimensions, but must list whole "
            "rows; convert it with .to_dense()"
        )
    return gradient


def _touched_rows(parameter: Tensor, weight: np.ndarray) -> RowGradient:
    gradient, (num_rows, dim) = _checked_gradient(parameter), weight.shape
    if not gradient.is_sparse:
        values = as_floats(gradient.to(parameter.dtype), "a gradient")
        return RowGradient(np.arange(num_rows), values.reshape(weight.shape))
    if gradient._nnz() == 0:
        return RowGradient(np.empty(0, np.int64), weight[:0])
    rows = as_input(gradient._indices()[0], "a gradient")
    values = as_floats(gradient._values().to(parameter.dtype), "a gradient").reshape(rows.size, dim)
    # One look costs far less than a sort, and torch neither checks its mark nor always keeps it.
    is_coalesced = is_rising(rows)
    lowest, highest = (rows[0], rows[-1]) if is_coalesced else (rows.min(), rows.max())
    if lowest < 0 or highest >= num_rows:
        raise ValueError(
            f"a sparse gradient names the row {lowest if lowest < 0 else highest}, "
            f"but its parameter has {num_rows} rows"
        )
    return RowGradient(rows, values) if is_coalesced else merge_rows(rows, values, num_rows)
