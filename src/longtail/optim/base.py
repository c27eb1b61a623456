"""What the optimizers share: torch's protocol, and the way from a gradient to a kernel."""

import contextlib
import math
import numbers
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from longtail.embedding.gradients import RowGradient, UnsummedGradient
from longtail.embedding.update import rounding_key, update
from longtail.frontends.torch.embedding_gradients import drop_gradient
from longtail.frontends.torch.row_values import initial_state
from longtail.frontends.torch.table_state import (
    parameters_of,
    sharded_layer,
    state_of,
)
from longtail.frontends.torch.tensors import mark_changed, new_table, to_tensor
from longtail.optim import resuming, scaling
from longtail.optim.gradients import gradient_of
from longtail.runtime import dispatch
from longtail.runtime.arrays import whole_number
from longtail.runtime.backend import Rates
from longtail.runtime.buffers import as_floats
from longtail.runtime.concurrency import uninterrupted


class Step(NamedTuple):
    rule: str
    rates: Rates
    state: tuple[str, ...] = ()  # The names of the rule's tensors.


class RowOptimizer(torch.optim.Optimizer):
    """A parameter's rows lie along its first dimension. A dense gradient touches them all.

    With `store_grad=False`, lookups leave a table's `.grad` alone, and `step` sums each row's
    gradient as it updates the row. That is faster, but nothing else can see the gradient.
    A 16-bit table is rounded stochastically, with noise that depends on `seed` and the step.
    """

    _is_rowwise = False  # Whether the state has one value for each row.

    def __init__(self, params: Any, **defaults: Any) -> None:
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach_to_parameters()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        for name, default in self.defaults.items():
            _check_option(name, param_group.get(name, default))
        resuming.check_supported(param_group, type(self).__name__)
        super().add_param_group(param_group)
        self._attach_to_parameters()

    def _attach_to_parameters(self) -> None:
        self.defaults.setdefault("seed", 0)  # Release 1 had none.
        for group in self.param_groups:
            group.setdefault("seed", self.defaults["seed"])
            is_fused = not group.setdefault("store_grad", self.defaults["store_grad"])
            for parameter in group["params"]:
                state_of(parameter).attach(self, is_fused)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                with (table := state_of(parameter)).lock:
                    if set_to_none:
                        drop_gradient(parameter)
                    if not group["store_grad"]:
                        table.pending.clear()
                        table.was_pending = False
        super().zero_grad(set_to_none)

    def _plan(self, group: dict[str, Any], step: int) -> Step:
        """What to do to a parameter of the group on its `step`, which counts from 1."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad(), uninterrupted():
            for group in self.param_groups:
                for parameter in group["params"]:
                    with (table := state_of(parameter)).lock:
                        if (parameter.grad is not None or table.pending) and parameter.numel():
                            self._update(parameter, group, table.pending)
                        if table.was_pending:  # A step discards those.
                            drop_gradient(parameter)
                            table.was_pending = False
        return loss

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler asks this at the start of its `step`."""
        scaling.check(parameters_of(self), sys._getframe(1).f_locals.get("self"))
        return False

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also takes the state of torch's optimizer of the same name. A refusal changes nothing."""
        kind, groups = type(self).__name__, list(state_dict["param_groups"])
        for index, (saved, ours) in enumerate(zip(groups, self.param_groups, strict=False)):
            groups[index] = resuming.adapted_group(saved, ours, kind)
        keys = (key for group in groups for key in group["params"])
        pairs = list(zip(parameters_of(self), keys, strict=False))  # torch checks the counts.
        for parameter, key in pairs:
            resuming.check_state(state_dict["state"].get(key, {}), self._state_shape(parameter))
        with uninterrupted(), contextlib.ExitStack() as held:
            for parameter, _ in pairs:
                held.enter_context(state_of(parameter).lock)
            super().load_state_dict(state_dict | {"param_groups": groups})
            for parameter, key in pairs:
                self._copy_state(parameter, state_dict["state"].get(key, {}))

    def _copy_state(self, parameter: Tensor, saved: dict[str, Any]) -> None:
        """torch shares the saved tensors, or casts them to a type that is too coarse at 16 bits."""
        for name, values in saved.items():
            if values is None:
                del self.state[parameter][name]
            elif name == "step":
                self.state[parameter][name] = int(values)
            elif isinstance(values, Tensor):
                fresh = new_table(values.shape, _state_type(parameter), parameter.device)
                self.state[parameter][name] = fresh.copy_(values.to_dense())

    def _state_shape(self, parameter: Tensor) -> tuple[int, ...]:
        return parameter.shape[:1] if self._is_rowwise else parameter.shape

    @dispatch.uncompiled
    def _update(
        self, parameter: Tensor, group: dict[str, Any], pending: list[UnsummedGradient]
    ) -> None:
        if type(parameter) is not torch.nn.Parameter and hasattr(parameter, "device_mesh"):
            raise ValueError(
                "lt.optim cannot update a DTensor, such as FSDP makes; use torch's optimizer"
            )
        state = self.state[parameter]
        count = int(state.get("step", 0)) + 1
        step = self._plan(group, count)
        tensors = [self._state(parameter, name, group) for name in step.state]
        on = dispatch.backend_of({"a parameter": parameter, "its gradient": parameter.grad})
        values = as_floats(on, parameter, "a parameter")
        weight = values.reshape(len(values) if values.ndim else 1, -1)
        gradient = gradient_of(on, parameter, weight, pending)
        shape = weight.shape[:1] if self._is_rowwise else weight.shape
        rates, is_dense = step.rates, isinstance(gradient, RowGradient) and gradient.rows is None
        if parameter.itemsize == 2 and (not is_dense or state_of(parameter).is_table):
            layer = sharded_layer(parameter)
            skipped = layer.local_slots.start * weight.shape[1] if layer else 0
            rates = rates._replace(rounding_key=rounding_key(group["seed"], count, skipped))
        update(
            on, step.rule, rates, weight, gradient, [on.target(t).reshape(shape) for t in tensors]
        )
        pending.clear()
        if not on.overlaps(values, parameter):  # It is not contiguous, so this is a copy.
            parameter.copy_(to_tensor(values))
        mark_changed(parameter)
        state["step"] = count

    def _state(self, parameter: Tensor, name: str, group: dict[str, Any]) -> Tensor:
        state, dtype = self.state[parameter], _state_type(parameter)
        shape = self._state_shape(parameter)
        if name not in state:
            fresh = new_table(shape, dtype, parameter.device)
            state[name] = fresh.fill_(initial_state(name, group))
        resuming.check_state({name: state[name]}, shape)
        state[name] = state[name].to(parameter.device, dtype).contiguous()
        return state[name]


def _state_type(parameter: Tensor) -> torch.dtype:
    return torch.float64 if parameter.dtype == torch.float64 else torch.float32


def _check_option(name: str, value: Any) -> None:
    if name == "seed":
        whole_number(value, name, 0, 2**64 - 1)
    if name == "betas" and not (isinstance(value, tuple | list) and len(value) == 2):
        raise TypeError(f"betas must be a pair of numbers, not {value!r}")
    limit = 1 if name == "betas" else math.inf
    for number in value if name == "betas" else [value]:
        if not isinstance(number, numbers.Real | Tensor):
            raise TypeError(f"{name} must be a number, not {number!r}")
        if not 0 <= float(number) < limit:
            raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}")
