"""The multi-layer GraphSAGE model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from longtail.graph import Block, Graph
from longtail.graph.sampling.arguments import integer
from longtail.layers.sage import after_conv, blocks_in
from longtail.layers.toolkit import check_rows
from longtail.models.layer import Saved
from longtail.nn import features
from longtail.nn.linear import linear, reset, weights_to_save
from longtail.nn.sage_conv import SAGEConv


class GraphSAGE(nn.Module):
    """`num_layers` SAGEConvs, with `act` and dropout between them. The arguments are PyG's.

    `act` is "relu", which is fused, None or a function. With `update="mlp"` a layer is
    `Linear(act(SAGEConv(x)))`, with `hidden_channels` in the middle. `input_dropout` drops input
    features, or the stored ones of a sparse matrix. Other keywords go to each SAGEConv.
    """

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int,
        out_channels: int | None = None, dropout: float = 0.0,
        act: str | Callable[[Tensor], Tensor] | None = "relu", *, update: str = "linear",
        input_dropout: float = 0.0, **conv_options: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        if update not in ("linear", "mlp"):
            raise ValueError(f"update must be 'linear' or 'mlp', not {update!r}")
        if not (act in ("relu", None) or callable(act)):
            raise ValueError(f"act must be 'relu', None or a function, not {act!r}")
        for name, share in (("dropout", dropout), ("input_dropout", input_dropout)):
            if not 0 <= share <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {share}")
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.num_layers = integer(num_layers, "num_layers", 1)
        self.dropout, self.input_dropout = dropout, input_dropout
        self.act = torch.relu if isinstance(act, str) else act
        self.convs, self.updates = nn.ModuleList(), nn.ModuleList()
        for layer in range(num_layers):
            inputs = hidden_channels if layer else in_channels
            outputs = self.out_channels if layer == num_layers - 1 else hidden_channels
            if update == "mlp":
                self.updates.append(linear(hidden_channels, outputs))
                outputs = hidden_channels
            fused = (
                "relu" if act == "relu" and (update == "mlp" or layer < num_layers - 1) else None
            )
            self.convs.append(SAGEConv(inputs, outputs, activation=fused, **conv_options))

    def reset_parameters(self) -> None:
        reset(self)

    def forward(
        self, x: Any, edge_index: Graph | Tensor | Sequence[Block],
        edge_weight: Tensor | None = None, *, gathered: bool = False,
    ) -> Tensor:  # fmt: skip
        """`edge_index` is what SAGEConv takes, or a sampler's blocks.

        With blocks, `x` is the whole graph's features, or with `gathered=True` only the rows of
        `blocks[0].sources`. The result has a row for each seed.
        """
        x = features.as_features(x)
        graphs = self._graph_of_each_layer(edge_index, edge_weight)
        if self.training and self.input_dropout:
            if isinstance(graphs[0], Block) and not gathered:
                check_rows(x, graphs[0].global_graph.num_sources, gathered)
                x, gathered = features.take_rows(x, graphs[0].sources), True
            x = features.drop_out(x, self.input_dropout)
        for layer, graph in enumerate(graphs):
            if layer and self.training and self.dropout:
                x = features.drop_out(x, self.dropout)
            x = self._layer(layer, x, graph, edge_weight, gathered or layer > 0)
        return x

    @torch.no_grad()
    def inference(
        self, x: Any, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Every node's output from all its neighbours, without dropout or gradients.

        Each layer runs once over the whole graph, and only its input and output are held.
        """
        for layer, graph in enumerate(self._graph_of_each_layer(edge_index, edge_weight)):
            x = self._layer(layer, x, graph, edge_weight, layer > 0)
        return x

    def _saved(self) -> Saved:
        is_relu = self.act in (torch.relu, nn.functional.relu) or type(self.act) is nn.ReLU
        if self.act is not None and not is_relu:
            raise ValueError(
                f"act is {self.act!r}, and a saved model can run only 'relu' or None; "
                "save model.convs, and apply the function between the loaded layers"
            )
        weights, activation = weights_to_save(self), "relu" if is_relu else None
        convs = [conv._saved().config for conv in self.convs if isinstance(conv, SAGEConv)]
        for config in convs if len(self.updates) else convs[:-1]:
            config["activation"] = activation
        update = "mlp" if len(self.updates) else "linear"
        config = {"activation": activation, "update": update, "convs": convs}
        return Saved("GraphSAGE", config, weights)

    def _graph_of_each_layer(self, edge_index: Any, edge_weight: Tensor | None) -> list[Any]:
        return blocks_in(edge_index, edge_weight, self.num_layers) or [edge_index] * self.num_layers

    def _layer(
        self, layer: int, x: Any, graph: Any, edge_weight: Tensor | None, gathered: bool
    ) -> Tensor:
        conv = self.convs[layer]
        x = conv(x, graph, edge_weight=edge_weight, gathered=gathered)
        update = self.updates[layer] if len(self.updates) else None
        is_last = layer == self.num_layers - 1
        return after_conv(x, conv.activation is not None, self.act, update, is_last)
