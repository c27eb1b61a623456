"""GraphSAGE over typed relations."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from longtail.graph import Block
from longtail.graph.operators import checked_activation
from longtail.graph.sampling import arguments
from longtail.graph.sampling.blocks import Relation
from longtail.models.features import check_rows
from longtail.models.hetero import require_keys
from longtail.models.layer import Saved
from longtail.nn import features
from longtail.nn.features import Features
from longtail.nn.linear import linear, reset, weight_for, weights_to_save
from longtail.nn.sage_conv import SAGEConv

_COMBINERS: dict[str, Any] = {
    "sum": torch.add,
    "mean": torch.add,
    "max": torch.maximum,
    "min": torch.minimum,
}


class HeteroSAGEConv(nn.Module):
    """A SAGEConv for each (source type, name, destination type), combined at each destination.

    `in_channels` is one width, a dict by node type, or -1. `combine` is "sum", "mean", "max" or
    "min", and `activation` follows it. A type that is only ever a source goes through a linear map
    of its own, so the next layer still has it. Other keywords go to each SAGEConv.
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        relations: Iterable[Relation],
        *,
        combine: str = "sum",
        activation: str | None = None,
        **conv_options: Any,
    ) -> None:
        super().__init__()
        self.relations = list(dict.fromkeys(map(arguments.relation, relations)))
        if not self.relations:
            raise ValueError("relations is empty; list each (source type, name, destination type)")
        if combine not in _COMBINERS:
            raise ValueError(f"combine must be one of {', '.join(_COMBINERS)}, not {combine!r}")
        checked_activation(activation)
        self.combine, self.activation = combine, activation
        self.node_types = list(dict.fromkeys(kind for r in self.relations for kind in r[::2]))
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
        self,
        x_dict: Mapping[str, Any],
        edge_index_dict: Mapping[Relation, Any] | Block,
        edge_weight_dict: Mapping[Relation, Tensor] | None = None,
        *,
        gathered: bool = True,
    ) -> dict[str, Tensor]:
        """The new features of every node type, from what SAGEConv takes for each relation.

        With a Block, `x_dict` has rows for its sources, or with `gathered=False` for all nodes.
        """
        require_keys(x_dict, self.node_types, "x_dict")
        x = {k: features.as_features(x_dict[k], f"x_dict[{k!r}]") for k in self.node_types}
        if isinstance(edge_index_dict, Block):
            graphs, own = self._on_block(edge_index_dict, x, gathered)
        else:
            graphs, own = edge_index_dict, x
            require_keys(graphs, self.relations, "edge_index_dict")
        parts: dict[str, list[Tensor]] = {kind: [] for kind in self.node_types}
        for relation in self.relations:
            source, _, destination = relation
            weights = None if edge_weight_dict is None else edge_weight_dict.get(relation)
            conv, pair = self.convs[_key(*relation)], (x[source], own[destination])
            parts[destination].append(conv(pair, graphs[relation], edge_weight=weights))
        return {kind: self._finish(kind, parts[kind], own[kind]) for kind in self.node_types}

    def _saved(self) -> Saved:
        weights, convs = weights_to_save(self), []
        for relation in self.relations:
            conv: Any = self.convs[_key(*relation)]
            convs.append({"relation": relation, "key": _key(*relation), **conv._saved().config})
        config = {
            "combine": self.combine,
            "activation": self.activation,
            "convs": convs,
            "roots": {kind: _key(kind) for kind in self.node_types if _key(kind) in self.roots},
        }
        return Saved("HeteroSAGEConv", config, weights)

    def _on_block(
        self, block: Block, x: dict[str, Features], gathered: bool
    ) -> tuple[Mapping[Relation, Any], dict[str, Features]]:
        graphs = block.graph if gathered else block.global_graph
        require_keys(graphs, self.relations, "the block's graph")
        sizes = {relation[0]: graph.num_sources for relation, graph in graphs.items()}
        own = {}
        for kind, rows in x.items():
            count, name = block.num_destinations[kind], f"x_dict[{kind!r}]"
            if gathered:
                check_rows(rows, len(block.sources[kind]), True, name)
                own[kind] = features.first_rows(rows, count)
                continue
            ids = block.sources[kind][:count]
            least = max(rows.shape[0], int(ids.max()) + 1 if count else 0)
            check_rows(rows, sizes.get(kind, least), False, name)
            own[kind] = features.take_rows(rows, ids)
        return graphs, own

    def _finish(self, kind: str, parts: list[Tensor], own: Features) -> Tensor:
        if parts:
            out = functools.reduce(_COMBINERS[self.combine], parts)
            out = out / len(parts) if self.combine == "mean" else out
        else:
            root: Any = self.roots[_key(kind)]
            weight = weight_for(root, own.shape[1], f"x_dict[{kind!r}]")
            out = features.project(own, weight, root.bias)
        return out.relu() if self.activation else out


def _key(*names: str) -> str:
    """As PyG's HeteroConv names its layers."""
    return f"<{'___'.join(names)}>".replace(".", "#")
