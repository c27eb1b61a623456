"""GraphSAGE over typed relations."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from longtail.graph import Block
from longtail.graph.operators import checked_activation
from longtail.graph.sampling import arguments
from longtail.graph.sampling.blocks import Relation
from longtail.layers.hetero import COMBINERS, hetero_conv, node_types_of, require_keys
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.linear import is_plain, linear, reset, weight_for, weights_to_save
from longtail.nn.sage_conv import SAGEConv


class HeteroSAGEConv(nn.Module):
    """A SAGEConv for each (source type, name, destination type), combined at each destination.

    `in_channels` is one width, a dict by node type, or -1. `combine` is "sum", "mean", "max" or
    "min", and `activation` follows it. A type that is only ever a source goes through a linear map
    of its own, so the next layer still has it. Other keywords go to each SAGEConv.
    """

    def __init__(
        self, in_channels: int | Mapping[str, int], out_channels: int,
        relations: Iterable[Relation], *, combine: str = "sum", activation: str | None = None,
        **conv_options: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        self.relations = list(dict.fromkeys(map(arguments.relation, relations)))
        if not self.relations:
            raise ValueError("relations is empty; list each (source type, name, destination type)")
        if combine not in COMBINERS:
            raise ValueError(f"combine must be one of {', '.join(COMBINERS)}, not {combine!r}")
        checked_activation(activation)
        self.combine, self.activation = combine, activation
        self.node_types = node_types_of(self.relations)
        if not isinstance(in_channels, Mapping):
            in_channels = dict.fromkeys(self.node_types, in_channels)
        require_keys(in_channels, self.node_types, "in_channels")
        self.convs, self.roots = nn.ModuleDict(), nn.ModuleDict()
        for relation in self.relations:
            widths = in_channels[relation[0]], in_channels[relation[2]]
            self.convs[_key(*relation)] = SAGEConv(widths, out_channels, **conv_options)
        for kind in self.node_types:
            if all(relation[2] != kind for relation in self.relations):
                bias = conv_options.get("bias", True)
                self.roots[_key(kind)] = linear(in_channels[kind], out_channels, bias)

    def reset_parameters(self) -> None:
        reset(self)

    def forward(
        self, x_dict: Mapping[str, Any], edge_index_dict: Mapping[Relation, Any] | Block,
        edge_weight_dict: Mapping[Relation, Tensor] | None = None, *, gathered: bool = True,
    ) -> dict[str, Tensor]:  # fmt: skip
        """The new features of every node type, from what SAGEConv takes for each relation.

        With a Block, `x_dict` has rows for its sources, or with `gathered=False` for all nodes.
        """
        return hetero_conv(toolkit, self, x_dict, edge_index_dict, edge_weight_dict, gathered)

    def _conv(self, relation: Relation) -> Any:
        return self.convs[_key(*relation)]

    def _root(self, kind: str, width: int) -> Any:
        root: Any = self.roots[_key(kind)]
        return (weight_for(root, width), root.bias) if is_plain(root) else root

    def _saved(self) -> Saved:
        weights, convs = weights_to_save(self), []
        for relation in self.relations:
            conv = self._conv(relation)
            convs.append({"relation": relation, "key": _key(*relation), **conv._saved().config})
        config = {
            "combine": self.combine,
            "activation": self.activation,
            "convs": convs,
            "roots": {kind: _key(kind) for kind in self.node_types if _key(kind) in self.roots},
        }
        return Saved("HeteroSAGEConv", config, weights)


def _key(*names: str) -> str:
    """As PyG's HeteroConv names its layers."""
    return f"<{'___'.join(names)}>".replace(".", "#")
