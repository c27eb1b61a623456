"""`attention` on tensors."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from mindspore import Tensor

from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Values
from longtail.graph.attend import Call, Inputs, Options, backward, checked, forward
from longtail.graph.structure import Graph


def apply(graph: Graph, inputs: Inputs, options: Options, seed: Any) -> Tensor:
    if isinstance(seed, Tensor):
        raise TypeError("with MindSpore, seed must be a Python integer, not a tensor")
    return call(_Attention(graph, options, seed), inputs._asdict())


class _Attention(NamedTuple):
    graph: Graph
    options: Options
    seed: int | None

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        return (Inputs._fields,)

    def forward(self, values: Values, remembers: bool) -> tuple[np.ndarray, None]:
        return forward(self._checked(values)), None

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        return backward(self._checked(values), gradient, wanted)

    def examples(self, values: Values, placeholders: Collection[str]) -> Values:
        return {}

    def _checked(self, values: Values) -> Call:
        inputs = Inputs(*map(values.get, Inputs._fields))
        return checked(self.graph._on_host, inputs, self.options, self.seed)
