"""j0, j1 and log10 on tensors."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from mindspore import Tensor

from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Operation, Values
from longtail.runtime.arrays import FLOAT32, convert
from longtail.runtime.dispatch import host
from longtail.special.functions import evaluate
from longtail.special.slopes import slope


def apply(name: str, x: Tensor) -> Tensor:
    return call(_Special(name), {"x": x})


@dataclass
class _Special(Operation):
    name: str

    groups = (("x",),)

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        return evaluate(host(), self.name, values["x"]), None

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        x, factor = (convert(part.reshape(-1), FLOAT32) for part in (values["x"], gradient))
        with np.errstate(all="ignore"):  # The slope of log10 at 0 is infinite, and no fault.
            slopes = slope(self.name, x, functools.partial(evaluate, host()), np.where)
            return {"x": factor * slopes}
