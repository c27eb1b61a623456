"""The multi-layer GCN model."""

from typing import Any

from longtail.nn.gcn_conv import GCNConv
from longtail.nn.stack import Activation, Norm, Stack


class GCN(Stack):
    """`num_layers` GCNConvs, with `norm`, `act` and dropout between them. Arguments are PyG's.

    `input_dropout` drops input features. Other keywords go to each GCNConv.
    """

    def _add_layers(
        self, outputs: int | None, act: Activation, norm: Norm, options: dict[str, Any]
    ) -> None:
        self.convs.extend(GCNConv(*widths, **options) for widths in self._widths(outputs))
