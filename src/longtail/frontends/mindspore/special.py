"""j0, j1 and log10 on tensors."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from mindspore import Tensor

from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Values
from longtail.runtime.arrays import FLOAT32, convert
from longtail.runtime.dispatch import host
from longtail.special.functions import evaluate
from longtail.special.slopes import slope


def apply(name: str, x: Tensor) -> Tensor:
    return call(_Special(name), {"x": x})


class _Special(NamedTuple):
    name: str

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        return (("x",),)

    def forward(self, values: Values, remembers: bool) -> tuple[np.ndarray, None]:
        return evaluate(host(), self.name, values["x"]), None

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        x, factor = (convert(part.reshape(-1), FLOAT32) for part in (values["x"], gradient))
        with np.errstate(all="ignore"):  # The slope of log10 at 0 is infinite, and no fault.
            slopes = slope(self.name, x, functools.partial(evaluate, host()), np.where)
            return {"x": factor * slopes}

    def examples(self, values: Values, placeholders: Collection[str]) -> Values:
        return {}
