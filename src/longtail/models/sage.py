"""SAGEConv and GraphSAGE for serving, which are called as torch's are."""

from typing import Any

import numpy as np

from longtail.graph.operators import REDUCTIONS, checked_activation
from longtail.layers import sage
from longtail.models import features
from longtail.models.layer import Layer, Saved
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

    def __call__(
        self, x: Any, edge_index: Any, size: tuple[int | None, int | None] | None = None,
        edge_weight: Any = None, *, gathered: bool = True,
    ) -> np.ndarray:  # fmt: skip
        """`edge_index` is a Graph, a [2, edges] array, a Block, or a SciPy matrix as `adj_t`."""
        weights = None if edge_weight is None else view(edge_weight, "edge_weight")
        return sage.sage_conv(features, self, x, edge_index, size, weights, gathered)

    def _weights(self, width: int, root_width: int | None) -> sage.Weights:
        return sage.Weights(self.weight, self.self_weight, self.bias, self.projection)


class GraphSAGE(Layer):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self.activation = checked_activation(saved.config["activation"])
        self.convs = [
            SAGEConv(saved.conv(f"convs.{index}.", config))
            for index, config in enumerate(saved.config["convs"])
        ]
        if not self.convs:
            raise ValueError("a GraphSAGE has no layers")
        self.updates = []
        widths = [len(self.convs[0].weight)]
        for index, conv in enumerate(self.convs):
            inputs, outputs = conv.weight.shape
            if inputs != widths[-1]:
                raise ValueError(f"convs.{index} takes {inputs} columns, not {widths[-1]}")
            if saved.config["update"] == "mlp":
                weight = saved.parameter(f"updates.{index}.weight", None, outputs)
                outputs = weight.shape[1]
                self.updates.append((weight, saved.parameter(f"updates.{index}.bias", outputs)))
            widths.append(outputs)
        self.in_channels, self.out_channels = widths[0], widths[-1]

    def __call__(
        self, x: Any, edge_index: Any, edge_weight: Any = None, *, gathered: bool = False
    ) -> np.ndarray:
        """`edge_index` is what SAGEConv takes, or a sampler's blocks."""
        x = features.as_features(x, "x")
        count = len(self.convs)
        graphs: Any = sage.blocks_in(edge_index, edge_weight, count)
        graphs = graphs or [sage.as_graph(features, edge_index, x, x, None, None)[0]] * count
        for index, (conv, graph) in enumerate(zip(self.convs, graphs, strict=True)):
            x = conv(x, graph, edge_weight=edge_weight, gathered=gathered or index > 0)
            x = self._update(index, x)
        return x

    def _update(self, index: int, x: np.ndarray) -> np.ndarray:
        update = (lambda x: features.project(x, *self.updates[index])) if self.updates else None
        act = features.relu if self.activation else None
        return sage.after_conv(x, True, act, update, index == len(self.convs) - 1)
