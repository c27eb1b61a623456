"""HeteroSAGEConv for serving."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from longtail.graph import Block
from longtail.graph.operators import checked_activation
from longtail.graph.sampling import arguments
from longtail.graph.sampling.blocks import Relation
from longtail.models import features
from longtail.models.layer import Layer, Saved
from longtail.models.sage import SAGEConv

_COMBINERS: dict[str, Any] = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


class HeteroSAGEConv(Layer):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        config = saved.config
        self.combine, self.activation = config["combine"], checked_activation(config["activation"])
        if self.combine not in _COMBINERS:
            raise ValueError(f"combine is {self.combine!r}")
        self.convs = {
            arguments.relation(tuple(conv["relation"])): SAGEConv(
                features.part(saved, f"convs.{conv['key']}.", conv)
            )
            for conv in config["convs"]
        }
        if not self.convs:
            raise ValueError("a HeteroSAGEConv has no relations")
        self.relations = list(self.convs)
        self.node_types = list(dict.fromkeys(kind for r in self.relations for kind in r[::2]))
        self.roots = {}
        for kind in set(self.node_types) - {relation[2] for relation in self.relations}:
            name = f"roots.{config['roots'][kind]}"
            weight, bias = features.parameter(saved, f"{name}.weight", None, None), None
            if f"{name}.bias" in saved.tensors:
                bias = features.parameter(saved, f"{name}.bias", weight.shape[1])
            self.roots[kind] = weight, bias

    def __call__(
        self,
        x_dict: Mapping[str, Any],
        edge_index_dict: Mapping[Relation, Any] | Block,
        edge_weight_dict: Mapping[Relation, Any] | None = None,
        *,
        gathered: bool = True,
    ) -> dict[str, np.ndarray]:
        require_keys(x_dict, self.node_types, "x_dict")
        x = own = {k: features.as_matrix(x_dict[k], f"x_dict[{k!r}]") for k in self.node_types}
        graphs = edge_index_dict.graph if isinstance(edge_index_dict, Block) else edge_index_dict
        require_keys(graphs, self.relations, "edge_index_dict")
        if isinstance(block := edge_index_dict, Block):
            x = {kind: _source_rows(block, kind, rows, gathered) for kind, rows in x.items()}
            own = {kind: rows[: block.num_destinations[kind]] for kind, rows in x.items()}
        parts: dict[str, list[np.ndarray]] = {kind: [] for kind in self.node_types}
        for relation, conv in self.convs.items():
            source, _, destination = relation
            weights = None if edge_weight_dict is None else edge_weight_dict.get(relation)
            pair = x[source], own[destination]
            parts[destination].append(conv(pair, graphs[relation], edge_weight=weights))
        return {kind: self._finish(kind, parts[kind], own[kind]) for kind in self.node_types}

    def _finish(self, kind: str, parts: list[np.ndarray], own: Any) -> np.ndarray:
        if parts:
            out = functools.reduce(_COMBINERS[self.combine], parts)
            out = out / len(parts) if self.combine == "mean" else out
        else:
            weight, bias = self.roots[kind]
            own = features.for_weight(own, weight, f"x_dict[{kind!r}]")
            out = features.project(own, weight, bias)
        return features.relu(out) if self.activation else out


def _source_rows(block: Block, kind: str, x: Any, gathered: bool) -> Any:
    ids = np.asarray(block.sources[kind])
    sizes = {relation[0]: graph.num_sources for relation, graph in block.global_graph.items()}
    whole = sizes.get(kind, max(x.shape[0], int(ids.max(initial=-1)) + 1))
    features.check_rows(x, len(ids) if gathered else whole, gathered, f"x_dict[{kind!r}]")
    return x if gathered else x[ids]


def require_keys(given: Any, wanted: list[Any], name: str) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} must be a dict with the keys {wanted}, not {type(given).__name__}")
    for key in wanted:
        if key not in given:
            raise ValueError(f"{name} lacks {key!r}; it has {list(given)}")
