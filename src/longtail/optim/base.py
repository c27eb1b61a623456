"""What the optimizers share: torch's protocol, and the way from a gradient to a kernel."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from longtail.embedding.gradients import RowGradient, Unsummed
from longtail.embedding.update import touched_rows, update
from longtail.frontends.torch.embedding import as_gradient
from longtail.frontends.torch.table_state import initial_state, state_of
from longtail.frontends.torch.tensors import mark_changed, new_table, to_tensor
from longtail.runtime import dispatch
from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Backend, Buffer, Rates
from longtail.runtime.buffers import as_floats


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
        for group in self.param_groups:
            collects = not group.setdefault("store_grad", self.defaults["store_grad"])
            for parameter in group["params"]:
                state_of(parameter).attach(self, collects)

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        for group in self.param_groups:
            for parameter in () if group["store_grad"] else group["params"]:
                state_of(parameter).pending.clear()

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
                    with (table := state_of(parameter)).lock:
                        if (parameter.grad is not None or table.pending) and parameter.numel():
                            self._update(parameter, group, table.pending)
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

    def _update(self, parameter: Tensor, group: dict[str, Any], pending: list[Unsummed]) -> None:
        state = self.state[parameter]
        count = int(state.get("step", 0)) + 1
        step = self._plan(group, count)
        tensors = [self._state(parameter, name, group) for name in step.state]
        on = dispatch.holding({"a parameter": parameter, "its gradient": parameter.grad})
        values = as_floats(on, parameter, "a parameter")
        weight = values.reshape(len(values) if values.ndim else 1, -1)
        gradient = _gradient(on, parameter, weight, pending)
        shape = weight.shape[:1] if self._is_rowwise else weight.shape
        update(on, *step[:2], weight, gradient, [on.target(t).reshape(shape) for t in tensors])
        pending.clear()
        if not on.overlaps(values, parameter):  # It is not contiguous, so this is a copy.
            parameter.copy_(to_tensor(values))
        mark_changed(parameter)
        state["step"] = count

    def _state(self, parameter: Tensor, name: str, group: dict[str, Any]) -> Tensor:
        state, dtype = self.state[parameter], _state_type(parameter)
        shape = parameter.shape[:1] if self._is_rowwise else parameter.shape
        if name not in state:
            fresh = new_table(shape, dtype, parameter.device)
            state[name] = fresh.fill_(initial_state(name, group))
        if state[name].shape != shape:
            raise ValueError(
                f"the optimizer's {name!r} has the shape {tuple(state[name].shape)}, not "
                f"{tuple(shape)}; load the state of the same kind of optimizer and parameters"
            )
        state[name] = state[name].to(parameter.device, dtype).contiguous()
        return state[name]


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


def _gradient(
    on: Backend, parameter: Tensor, weight: Buffer, pending: list[Unsummed]
) -> RowGradient | Unsummed:
    if not all(on.defers_gradients and part.fits(weight) for part in pending):
        raise ValueError("a table has changed its shape or type since backward(); call zero_grad()")
    if parameter.grad is None:
        return Unsummed.join(pending)
    if pending:  # The table has another use too.
        summed = Unsummed.join(pending).summed(on, on.dtype(weight))
        parameter.grad += as_gradient(summed, len(weight), sparse=True)
        pending.clear()
    gradient, (num_rows, dim) = parameter.grad, weight.shape
    if gradient.shape != parameter.shape:
        raise ValueError(
            f"a parameter has the shape {tuple(parameter.shape)}, but its gradient has "
            f"{tuple(gradient.shape)}; call zero_grad() after resizing a parameter"
        )
    if not gradient.is_sparse:
        values = on.read(gradient.to(parameter.dtype), "a gradient")
        return RowGradient(None, values.reshape(-1, dim))
    if gradient._nnz() == 0:
        return RowGradient(on.empty((0,), INT64), weight[:0])
    if gradient.sparse_dim() != 1:
        raise ValueError(
            f"a gradient is sparse in {gradient.sparse_dim()} dimensions, but must list whole "
            "rows; convert it with .to_dense()"
        )
    # torch neither checks a sparse tensor's rows and its mark, nor always keeps the mark.
    values = on.read(gradient._values().to(parameter.dtype), "a gradient").reshape(-1, dim)
    return touched_rows(on, on.read(gradient._indices()[0], "a gradient"), values, num_rows)
