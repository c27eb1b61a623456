"""`attention` on tensors."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor

from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Operation, Values
from longtail.graph.attend import Call, Inputs, Options, backward, checked, forward
from longtail.graph.structure import Graph


def apply(graph: Graph, inputs: Inputs, options: Options, seed: Any) -> Tensor:
    if isinstance(seed, Tensor):
        raise TypeError("with MindSpore, seed must be a Python integer, not a tensor")
    return call(_Attention(graph, options, seed), inputs._asdict())


@dataclass
class _Attention(Operation):
    graph: Graph
    options: Options
    seed: int | None

    groups = (Inputs._fields,)

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        return forward(self._checked(values)), None

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        return backward(self._checked(values), gradient, wanted)

    def _checked(self, values: Values) -> Call:
        inputs = Inputs(*map(values.get, Inputs._fields))
        return checked(self.graph._on_host, inputs, self.options, self.seed)
