"""`top_k` on tensors. An operation has one result, so one searches and two more part its result."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor

from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Operation, Values
from longtail.graph.structure import Graph
from longtail.retrieval.gradients import INPUTS, backward
from longtail.retrieval.operators import forward
from longtail.runtime.arrays import FLOAT64, INT64, accumulator


def top_k(
    queries: Any, items: Any, k: int, metric: str, exclude: Graph | None
) -> tuple[Tensor, Tensor]:
    inputs = {"queries": queries, "items": items}
    found = {"found": call(_Search(k, metric, exclude), inputs)}
    return call(_Indices(), found), call(_Scores(metric), inputs | found)


class _Search(Operation):
    """[2, queries, k] integers: the indices, and the bits of the scores as float64."""

    def __init__(self, k: int, metric: str, exclude: Graph | None) -> None:
        self.options = k, metric, None if exclude is None else exclude._on_host[:2]

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        indices, scores = forward(values["queries"], values["items"], *self.options)
        return np.stack([indices, scores.astype(FLOAT64).view(INT64)]), None


class _Indices(Operation):
    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        return values["found"][0].copy(), None  # The backward pass reads the original.


@dataclass
class _Scores(Operation):
    metric: str

    groups = ("queries",), ("items",)

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        dtype = accumulator(np.asarray(values["items"]).dtype)
        return values["found"][1].view(FLOAT64).astype(dtype), None

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        queries, items = map(values.get, INPUTS)
        return backward(queries, items, self.metric, values["found"][0], gradient, wanted)
