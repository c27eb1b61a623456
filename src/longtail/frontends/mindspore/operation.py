"""An operator with its gradient, on NumPy arrays: what PyNative and graph mode both run."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np

from longtail.runtime.arrays import convert

Values = Mapping[str, Any]  # A call's array arguments by name. Its tensors are arrays by now.


class Operation(Protocol):
    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """The arguments that have a gradient. Those in one group share most of its work."""

    def forward(self, values: Values, remembers: bool, /) -> tuple[np.ndarray, Any]:
        """The result and, if it `remembers`, a memo that saves `backward` some work."""

    def backward(
        self, values: Values, out: np.ndarray, memo: Any, gradient: np.ndarray,
        wanted: Collection[str], /,
    ) -> Values:  # fmt: skip
        """`memo` may be None. The result may lack an argument that had no effect."""

    def examples(self, values: Values, placeholders: Collection[str], /) -> Values:
        """Values for those placeholders whose zeros would be refused."""


class Constant:
    """An operation without a gradient."""

    groups: tuple[tuple[str, ...], ...] = ()

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        return {}

    def examples(self, values: Values, placeholders: Collection[str]) -> Values:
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
