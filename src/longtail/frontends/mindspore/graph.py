"""`aggregate` and `sage` on tensors."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from longtail.frontends.mindspore import program
from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.compiling import run
from longtail.frontends.mindspore.operation import Operation, Values
from longtail.frontends.mindspore.tensors import check_output
from longtail.graph.gradients import backward
from longtail.graph.operators import Call, Inputs, Options, checked, forward
from longtail.graph.structure import EdgeList, Graph, adjacency_of_edges
from longtail.runtime.dispatch import host

_COPY = ops.Identity()


def apply(graph: Graph, inputs: Inputs, options: Options, out: Any) -> Tensor:
    if out is not None:
        check_output(out)
    arguments = inputs._asdict()
    if isinstance(graph, EdgeList) and graph._adjacency is None:  # Only a compiled graph has them.
        arguments["edge_index"] = graph._arrays[0]
    result = call(_Layer(graph, options), arguments)
    # Relu's gradient reads the result, which a compiled `+=` would overwrite unnoticed.
    is_exposed = options.relu and program.is_placeholder(result)
    return run(_COPY, result.shape, result) if is_exposed else result


@dataclass
class _Layer(Operation):
    graph: Graph
    options: Options

    groups = ("x", "destinations"), ("edge_weights",), ("weight", "self_weight", "bias")

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        return forward(self._checked(values)), None

    def backward(
        self, values: Values, out: np.ndarray, memo: None, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        found = backward(self._checked(values), out, gradient, wanted)
        turned = {"weight", "self_weight"}.intersection(wanted) if self.options.transposed else ()
        return found | {name: found[name].T for name in turned}

    def _checked(self, values: Values) -> Call:
        if "edge_index" in values:
            adjacency = adjacency_of_edges(host(), values["edge_index"], self.graph._sizes[:2])
        else:
            adjacency = self.graph._on_host
        return checked(adjacency, Inputs(*map(values.get, Inputs._fields)), self.options)
