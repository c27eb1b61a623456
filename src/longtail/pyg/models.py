"""PyG's multi-layer models, on the fused layers."""

from typing import Any

import torch_geometric.nn

from longtail.layers.stack import steps_after
from longtail.models.layer import Saved
from longtail.nn.stack import Stack
from longtail.pyg.fallback import warn_once
from longtail.pyg.layer import FusedLayer, has_library_forward
from longtail.pyg.swapping import swap


class _OnFusedLayers:
    """Comes before PyG's class among the bases."""

    def init_conv(self, *arguments: Any, **options: Any) -> Any:
        swap(conv := super().init_conv(*arguments, **options))  # type: ignore[misc]
        if not isinstance(conv, FusedLayer):
            warn_once(type(self).__name__, f"{type(conv).__name__} has no fused form")
        return conv

    def _saved(self: Any) -> Saved:
        if not has_library_forward(self):
            raise ValueError(
                f"a saved model cannot run this {type(self).__name__}, because it has a forward "
                "of its own; save its parts, such as model.convs"
            )
        return Stack._saved(self)

    def _after(self: Any, index: int) -> list[tuple[str, Any]]:
        """The row-wise steps that follow a layer, for `Stack._saved`."""
        is_output = self.jk_mode is None and index == self.num_layers - 1
        act, norm = ("act", self.act), (f"norms.{index}", self.norms[index])
        return steps_after(act, norm, act_first=self.act_first, is_output=is_output)


class GraphSAGE(_OnFusedLayers, torch_geometric.nn.GraphSAGE):
    """PyG's GraphSAGE, on `longtail.pyg.SAGEConv`. Like PyG's, it ignores `edge_weight`."""


class GCN(_OnFusedLayers, torch_geometric.nn.GCN):
    """PyG's GCN, on `longtail.pyg.GCNConv`."""


class GAT(_OnFusedLayers, torch_geometric.nn.GAT):
    """PyG's GAT, on `longtail.pyg.GATConv`."""


class GIN(_OnFusedLayers, torch_geometric.nn.GIN):
    """PyG's GIN, on `longtail.pyg.GINConv`."""
