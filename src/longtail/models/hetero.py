"""HeteroSAGEConv for serving."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from longtail.graph import Block
from longtail.graph.operators import checked_activation
from longtail.graph.sampling import arguments
from longtail.graph.sampling.blocks import Relation
from longtail.layers import hetero
from longtail.models import numpy_toolkit
from longtail.models.layer import Layer, Saved, request
from longtail.models.sage import SAGEConv


class HeteroSAGEConv(Layer):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        config = saved.config
        self.combine, self.activation = config["combine"], checked_activation(config["activation"])
        if self.combine not in hetero.COMBINERS:
            raise ValueError(f"combine is {self.combine!r}")
        self.convs = {
            arguments.relation(tuple(conv["relation"])): SAGEConv(
                saved.conv(f"convs.{conv['key']}.", conv)
            )
            for conv in config["convs"]
        }
        if not self.convs:
            raise ValueError("a HeteroSAGEConv has no relations")
        self.relations = list(self.convs)
        self.node_types = hetero.node_types_of(self.relations)
        self.roots = {}
        for kind in set(self.node_types) - {relation[2] for relation in self.relations}:
            name = f"roots.{config['roots'][kind]}"
            weight, bias = saved.parameter(f"{name}.weight", None, None), None
            if f"{name}.bias" in saved.tensors:
                bias = saved.parameter(f"{name}.bias", weight.shape[1])
            self.roots[kind] = weight, bias

    @request
    def __call__(
        self, x_dict: Mapping[str, Any], edge_index_dict: Mapping[Relation, Any] | Block,
        edge_weight_dict: Mapping[Relation, Any] | None = None, *, gathered: bool = True,
    ) -> dict[str, np.ndarray]:  # fmt: skip
        inputs = x_dict, edge_index_dict, edge_weight_dict
        return hetero.hetero_conv(numpy_toolkit, self, *inputs, gathered)

    def _conv(self, relation: Relation) -> SAGEConv:
        return self.convs[relation]

    def _root(self, kind: str, width: int) -> tuple[np.ndarray, np.ndarray | None]:
        return self.roots[kind]
