"""The multi-layer GAT model."""

from typing import Any

from longtail.nn.gat_conv import GATConv
from longtail.nn.stack import Activation, Norm, Stack
from longtail.runtime.arrays import whole_number


class GAT(Stack):
    """`num_layers` GATConvs, with `norm`, `act` and dropout between them. Arguments are PyG's.

    With `concat` the `heads` share `hidden_channels`; a layer that gives `out_channels` averages
    them. `dropout` also drops attention weights, and `input_dropout` input features. Other keywords
    go to each GATConv.
    """

    _takes_weights = False

    def _add_layers(
        self, outputs: int | None, act: Activation, norm: Norm, options: dict[str, Any]
    ) -> None:
        if options.pop("v2", False):
            raise ValueError("v2=True has no fused form; use PyG's GAT for GATv2Conv")
        if options.get("edge_dim") is not None:
            raise ValueError("this model takes no edge_dim; use GATConvs, or longtail.pyg.GAT")
        heads = whole_number(options.pop("heads", 1), "heads", 1)
        concat = options.pop("concat", True)
        for index, (inputs, width) in enumerate(self._widths(outputs), start=1):
            joins = concat and (outputs is None or index < self.num_layers)
            if joins and width % heads:
                raise ValueError(
                    f"hidden_channels is {width}, which {heads} heads cannot share evenly; "
                    "give a multiple of heads, or pass concat=False"
                )
            if index > 1 and isinstance(self.in_channels, tuple | list):
                inputs = inputs, inputs  # As in PyG: each layer then has a map for each end.
            width = width // heads if joins else width
            self.convs.append(GATConv(inputs, width, heads, joins, dropout=self.dropout, **options))
