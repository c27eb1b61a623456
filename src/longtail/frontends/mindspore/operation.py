"""An operator with its gradient, on NumPy arrays: what PyNative and graph mode both run."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from longtail.runtime.arrays import convert

Values = Mapping[str, Any]  # A call's array arguments by name. Its tensors are arrays by now.


class Operation:
    """It has no gradient, unless it sets `groups` and overrides `backward`."""

    # The arguments that have a gradient. Those in one group share most of its work.
    groups: tuple[tuple[str, ...], ...] = ()

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, Any]:
        """The result and, with `for_backward`, a memo that saves `backward` some work."""
        raise NotImplementedError

    def backward(
        self, values: Values, out: np.ndarray, memo: Any, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        """`memo` may be None. The result may lack an argument that had no effect."""
        return {}

    def examples(self, values: Values, placeholders: Collection[str]) -> Values:
        """Values for those placeholders whose zeros would be refused."""
        return {}


def gradients(
    operation: Operation, values: Values, out: np.ndarray, memo: Any, gradient: np.ndarray,
    wanted: Collection[str],
) -> dict[str, np.ndarray]:  # fmt: skip
    """Each in the type and shape of its argument."""
    found = operation.backward(values, out, memo, gradient, wanted)
    return {name: _fitted(found.get(name), values[name]) for name in wanted}


def _fitted(part: np.ndarray | None, like: np.ndarray) -> np.ndarray:
    return np.zeros_like(like) if part is None else convert(part, like.dtype).reshape(like.shape)


def refuse_higher_derivatives() -> None:
    raise ValueError(
        "on MindSpore's tensors longtail has first derivatives in reverse mode only: no gradient "
        "of a gradient, and no mindspore.jvp or jacfwd; use mindspore.grad, vjp or jacrev"
    )
