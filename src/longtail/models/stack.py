"""The multi-layer models for serving, which are called as torch's are."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from longtail.graph import Block
from longtail.layers import stack
from longtail.layers.inputs import as_graph
from longtail.models import numpy_toolkit, steps
from longtail.models.gat import GATConv
from longtail.models.gcn import GCNConv
from longtail.models.gin import GINConv
from longtail.models.layer import Layer, Saved, request


class Stack(Layer):
    """Graph layers of the given `kinds`, each followed by steps that work row by row."""

    def __init__(self, saved: Saved, kinds: Mapping[str, Callable[[Saved], Any]]) -> None:
        super().__init__(saved)
        self._kinds, self._config = kinds, self._as_stack(saved.config)
        self._jk_mode, layers = self._config["jk"], self._config["layers"]
        if self._jk_mode not in (None, "last", "cat", "max"):
            raise ValueError(f"jk is {self._jk_mode!r}")
        if not layers:
            raise ValueError(f"a {saved.kind} has no layers")
        self.convs = [
            kinds[layer["kind"]](saved.conv(f"convs.{index}.", layer["config"], layer["kind"]))
            for index, layer in enumerate(layers)
        ]
        self._after = [steps.load(saved, layer["after"], "") for layer in layers]
        self._output = steps.load(saved, self._config["output"], "")

        self.in_channels = width = widths_of(self.convs[0])[0]
        self._widths = []  # Of each layer's output, after its steps.
        for index, (conv, after) in enumerate(zip(self.convs, self._after, strict=True)):
            inputs, *_, outputs = widths_of(conv)
            if inputs != width:
                raise ValueError(f"convs.{index} takes {inputs} columns, not {width}")
            self._widths.append(width := _width_after(after, outputs, f"convs.{index}"))
        if self._jk_mode == "max" and len(set(self._widths)) > 1:
            raise ValueError(f"jk is 'max', but the layers' widths are {self._widths}")
        width = sum(self._widths) if self._jk_mode == "cat" else width
        self.out_channels = _width_after(self._output, width, "the layers")

    def _as_stack(self, config: dict[str, Any]) -> dict[str, Any]:
        return config

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._kinds)  # The steps are closures.

    @request
    def __call__(
        self, x: Any, edge_index: Any, edge_weight: Any = None, *, gathered: bool = False
    ) -> np.ndarray:
        """`edge_index` is what the layers take, or a sampler's blocks."""
        x, count = numpy_toolkit.as_features(x, "x"), len(self.convs)
        graphs = stack.graph_of_each_layer(edge_index, edge_weight, count)
        # These give a matrix other loops than its Graph.
        has_loops = any(isinstance(conv, GCNConv | GATConv) for conv in self.convs)
        if not isinstance(graphs[0], Block) and not (
            has_loops and numpy_toolkit.is_matrix(edge_index)
        ):
            graphs = [as_graph(numpy_toolkit, edge_index, x, x, None, None)[0]] * count
        takes_weights = not any(isinstance(conv, GATConv | GINConv) for conv in self.convs)
        weights = stack.weight_keywords(edge_weight, takes_weights)

        def layer(index: int, x: Any, graph: Any) -> np.ndarray:
            x = self.convs[index](x, graph, **weights, gathered=gathered or index > 0)
            return self._after[index](x)

        return self._read_out(*stack.layer_outputs(layer, x, graphs, self._jk_mode))

    def _read_out(self, *outputs: np.ndarray) -> np.ndarray:
        return self._output(stack.joined(numpy_toolkit, self._jk_mode, list(outputs)))


def widths_of(conv: Any) -> tuple[int, ...]:
    """Of the rows that a loaded layer takes, those that it makes on the way, and its output."""
    if isinstance(conv, GCNConv):
        return conv.in_channels, conv.out_channels
    if isinstance(conv, GATConv):
        inputs, heads = (conv.lin or conv.lin_src).weight.shape
        return inputs, heads, heads if conv.concat else conv.out_channels
    if isinstance(conv, GINConv):
        if conv.nn.inputs is None:
            raise ValueError("a GINConv has no Linear")
        return conv.nn.inputs, conv.nn.outputs
    inputs, outputs = conv.weight.shape
    # The projected sources are dense, even where the features are not.
    return (inputs, inputs, outputs) if conv.projection else (inputs, outputs)


def _width_after(following: steps.Steps, width: int, name: str) -> int:
    if following.inputs not in (None, width):
        raise ValueError(f"what follows {name} takes {following.inputs} columns, not {width}")
    return width if following.outputs is None else following.outputs
