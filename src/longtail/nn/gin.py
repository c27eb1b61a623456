"""The multi-layer GIN model."""

from typing import Any

from torch import Tensor, nn

from longtail.layers.stack import steps_after
from longtail.nn import steps
from longtail.nn.gin_conv import GINConv
from longtail.nn.linear import linear
from longtail.nn.norms import new_norm
from longtail.nn.stack import Activation, Norm, Stack


class GIN(Stack):
    """`num_layers` GINConvs, with `norm`, `act` and dropout between them. Arguments are PyG's.

    Each has two Linears with `act` between them, and `norm` too if that is a name.
    `input_dropout` drops input features. Other keywords, such as `train_eps`, go to each GINConv.
    """

    _takes_weights = False

    def _add_layers(
        self, outputs: int | None, act: Activation, norm: Norm, options: dict[str, Any]
    ) -> None:
        for inputs, width in self._widths(outputs):
            inner = None if self.norm is None else new_norm(self.norm, width, self.norm_kwargs)
            mlp = MLP(inputs, width, self.act, inner, self.act_first)
            self.convs.append(GINConv(mlp, **options))


class MLP(nn.Module):
    """Two Linears, under the parameter names of PyG's MLP."""

    def __init__(
        self, inputs: int, outputs: int, act: Any, norm: nn.Module | None, act_first: bool
    ) -> None:
        super().__init__()
        self.act, self.act_first = act, act_first
        self.lins = nn.ModuleList([linear(inputs, outputs), linear(outputs, outputs)])
        self.norms = nn.ModuleList([] if norm is None else [norm])

    def reset_parameters(self) -> None:
        steps.reset(self.lins)
        steps.reset(self.norms)

    def forward(self, x: Tensor) -> Tensor:
        for _, step in self._steps():
            x = step(x)
        return x

    def _steps(self) -> list[tuple[str, Any]]:
        act = None if self.act is None else ("act", self.act)
        norm = ("norms.0", self.norms[0]) if len(self.norms) else None
        between = steps_after(act, norm, act_first=self.act_first)
        return [("lins.0", self.lins[0]), *between, ("lins.1", self.lins[1])]
