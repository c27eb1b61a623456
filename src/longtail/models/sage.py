"""SAGEConv and GraphSAGE for serving, which are called as torch's are."""

from typing import Any

import numpy as np

from longtail.graph.operators import REDUCTIONS, checked_activation
from longtail.layers import sage
from longtail.layers.stack import steps_after
from longtail.models import numpy_toolkit
from longtail.models.layer import Layer, Saved, request
from longtail.models.stack import Stack
from longtail.runtime.arrays import view


class SAGEConv(Layer):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        config, has = saved.config, saved.tensors.__contains__
        self.aggr, self.activation = config["aggr"], checked_activation(config["activation"])
        self.normalize = bool(config["normalize"])
        if self.aggr not in REDUCTIONS:
            raise ValueError(f"aggr is {self.aggr!r}")
        self.weight = saved.parameter("lin_l.weight", None, None)
        inputs, outputs = self.weight.shape
        self.bias = saved.parameter("lin_l.bias", outputs) if has("lin_l.bias") else None
        self.self_weight, self.projection = None, None
        if has("lin_r.weight"):
            self.self_weight = saved.parameter("lin_r.weight", outputs, None)
        if has("lin.weight"):
            weight = saved.parameter("lin.weight", inputs, inputs)
            self.projection = weight, saved.parameter("lin.bias", inputs)

    @request
    def __call__(
        self, x: Any, edge_index: Any, size: tuple[int | None, int | None] | None = None,
        edge_weight: Any = None, *, gathered: bool = True,
    ) -> np.ndarray:  # fmt: skip
        """`edge_index` is a Graph, a [2, edges] array, a Block, or a SciPy matrix as `adj_t`."""
        weights = None if edge_weight is None else view(edge_weight, "edge_weight")
        return sage.sage_conv(numpy_toolkit, self, x, edge_index, size, weights, gathered)

    def _weights(self, width: int, root_width: int | None) -> sage.Weights:
        return sage.Weights(self.weight, self.self_weight, self.bias, self.projection)


class GraphSAGE(Stack):
    """The form of release 1, which has only ReLU between its layers."""

    def __init__(self, saved: Saved) -> None:
        self.activation = checked_activation(saved.config["activation"])
        super().__init__(saved, {"SAGEConv": SAGEConv})
        has_updates = saved.config["update"] == "mlp"
        self.updates: list[Any] = [after.steps[0] for after in self._after if has_updates]
        for index, (weight, _) in enumerate(self.updates):
            saved.floats(f"updates.{index}.bias", weight.shape[1])

    def _as_stack(self, config: dict[str, Any]) -> dict[str, Any]:
        act = {"op": "relu", "arguments": [], "path": ".act"} if self.activation else None
        layers, has_updates = [], config["update"] == "mlp"
        for index, conv in enumerate(config["convs"]):
            update = {"op": "linear", "path": f".updates.{index}"} if has_updates else None
            is_last = index == len(config["convs"]) - 1
            after = steps_after(act, None, update, is_activated=True, is_output=is_last)
            layers.append({"kind": "SAGEConv", "config": conv, "after": after})
        return {"layers": layers, "jk": None, "output": []}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For a pickle of release 1."""
        GraphSAGE.__init__(self, state["_source"])
