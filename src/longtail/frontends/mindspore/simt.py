"""A simt function on tensors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Operation, Values
from longtail.runtime.arrays import FLOAT32, convert
from longtail.runtime.dispatch import host
from longtail.simt import binding
from longtail.simt.compiled import Function


def apply(function: Function, args: Sequence[Any], out: Any) -> Any:
    if out is not None:  # Reading or writing refuses what would lose a gradient.
        function._evaluate(host(), args, out)
        return out
    return call(_Elementwise(function), dict(zip(function._names, args, strict=True)))


@dataclass
class _Elementwise(Operation):
    function: Function

    def __post_init__(self) -> None:
        self.groups = tuple((name,) for name in self.function._names)

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        return self.function._evaluate(host(), [values[n] for n in self.function._names]), None

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        names, found = self.function._names, {}
        args = binding.read(host(), names, [values[name] for name in names])
        plan = self.function._plan_for(host(), args)
        for index, parameter in enumerate(plan.routine.parameters):
            if parameter.name in wanted and parameter.type.kind == out.dtype.kind == "f":
                with np.errstate(all="ignore"):  # An infinite slope is no fault.
                    part = convert(gradient, FLOAT32) * plan.derivative(index).run(host(), args)
                    found[parameter.name] = _summed(np.asarray(part), values[parameter.name].shape)
        return found


def _summed(part: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Over the dimensions along which an argument of that shape was broadcast."""
    sizes = (1,) * (part.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(sizes) if size != part.shape[axis])
    # NumPy adds rows one by one, which in float32 would lose the small ones.
    return np.asarray(part.sum(axes, np.float64), FLOAT32) if axes else part
