"""The multi-layer GraphSAGE model."""

from typing import Any

import torch
from torch import nn

from longtail.models.layer import Saved
from longtail.nn.linear import linear, reset, weights_to_save
from longtail.nn.sage_conv import SAGEConv
from longtail.nn.stack import Activation, Norm, Stack


class GraphSAGE(Stack):
    """`num_layers` SAGEConvs, with `norm`, `act` and dropout between them. Arguments are PyG's.

    `act="relu"` is fused, unless a norm comes before it. With `update="mlp"` a layer is
    `Linear(act(SAGEConv(x)))`, with `hidden_channels` in the middle. `input_dropout` drops input
    features, or the stored ones of a sparse matrix. Other keywords go to each SAGEConv.
    """

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int,
        out_channels: int | None = None, dropout: float = 0.0, act: Activation = "relu",
        act_first: bool = False, act_kwargs: dict[str, Any] | None = None, norm: Norm = None,
        norm_kwargs: dict[str, Any] | None = None, jk: str | None = None, *,
        update: str = "linear", input_dropout: float = 0.0, **conv_options: Any,
    ) -> None:  # fmt: skip
        if update not in ("linear", "mlp"):
            raise ValueError(f"update must be 'linear' or 'mlp', not {update!r}")
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, dropout, act, act_first,
            act_kwargs, norm, norm_kwargs, jk, input_dropout=input_dropout, update=update,
            **conv_options,
        )  # fmt: skip

    def _add_layers(
        self, outputs: int | None, act: Activation, norm: Norm, options: dict[str, Any]
    ) -> None:
        has_updates, self.updates = options.pop("update") == "mlp", nn.ModuleList()
        is_relu = isinstance(act, str) and self.act is torch.relu
        for index, (inputs, width) in enumerate(self._widths(outputs)):
            if has_updates:
                self.updates.append(linear(self.hidden_channels, width))
                width = self.hidden_channels
            is_next = not self._is_output(index) and (norm is None or self.act_first)
            fused = "relu" if is_relu and (has_updates or is_next) else None
            self.convs.append(SAGEConv(inputs, width, activation=fused, **options))

    def reset_parameters(self) -> None:
        reset(self)
        self._reset("norms", "jk")

    def _is_activated(self, index: int) -> bool:
        return self.convs[index].activation is not None

    def _saved(self) -> Saved:
        """In the form that release 1 reads, wherever that can hold the model."""
        is_relu = self.act in (torch.relu, nn.functional.relu) or type(self.act) is nn.ReLU
        if self.jk_mode or self._has_norms or not (is_relu or self.act is None):
            return super()._saved()
        weights, activation = weights_to_save(self), "relu" if is_relu else None
        convs = [conv._saved().config for conv in self.convs if isinstance(conv, SAGEConv)]
        for config in convs if len(self.updates) else convs[:-1]:
            config["activation"] = activation
        update = "mlp" if len(self.updates) else "linear"
        config = {"activation": activation, "update": update, "convs": convs}
        return Saved("GraphSAGE", config, weights)
