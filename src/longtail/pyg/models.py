"""PyG's multi-layer models, on the fused layers."""

from typing import Any

import torch_geometric.nn

from longtail.pyg.layer import Fusing
from longtail.pyg.obstacles import say_once
from longtail.pyg.swapping import swap


class _OnFusedLayers:
    """Comes before PyG's class among the bases."""

    def init_conv(self, *arguments: Any, **options: Any) -> Any:
        swap(conv := super().init_conv(*arguments, **options))  # type: ignore[misc]
        if not isinstance(conv, Fusing):
            say_once(type(self).__name__, f"{type(conv).__name__} has no fused form")
        return conv


class GraphSAGE(_OnFusedLayers, torch_geometric.nn.GraphSAGE):
    """PyG's GraphSAGE, on `longtail.pyg.SAGEConv`. Like PyG's, it ignores `edge_weight`."""


class GCN(_OnFusedLayers, torch_geometric.nn.GCN):
    """PyG's GCN, on `longtail.pyg.GCNConv`."""


class GAT(_OnFusedLayers, torch_geometric.nn.GAT):
    """PyG's GAT, on `longtail.pyg.GATConv`."""


class GIN(_OnFusedLayers, torch_geometric.nn.GIN):
    """PyG's GIN, on `longtail.pyg.GINConv`."""
