"""PyG's GINConv, fused."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, Size

from longtail.layers.gin import gin_conv
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.gin_conv import GINConv as NativeGINConv
from longtail.pyg.fallback import reduction_of
from longtail.pyg.inputs import edges_of, names_its_aggregator, pair_of
from longtail.pyg.layer import FusedLayer, as_unfused
from longtail.pyg.propagation import shares_ties, with_fused_propagate

__all__ = ["GINConv"]


class GINConv(FusedLayer, torch_geometric.nn.GINConv):
    """PyG's GINConv, with its arguments and its results, without a row for each edge."""

    # propagate_type: (x: OptPairTensor)
    _unfused = as_unfused(torch_geometric.nn.GINConv.forward)

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._unfused(x, edge_index, size)
        else:
            return self._fused_or_not(x, edge_index, size)

    def _fused(self, x: Any, edge_index: Any, size: Size) -> Tensor:
        sources, roots = pair_of(self, x)
        if (
            (sources.ndim, sources.dtype) != (2, self.eps.dtype)
            or (roots is not None and (roots.ndim, roots.dtype) != (2, sources.dtype))
            or not names_its_aggregator(self)
            or shares_ties(self.aggr, edge_index, sources)
        ):
            return with_fused_propagate(self, x, edge_index, size)
        edges, size = edges_of(self, edge_index, sources, roots, size)
        return gin_conv(toolkit, self, x, edges, size, True)

    def _saved(self) -> Saved:
        self._check_servable()
        saved = NativeGINConv._saved(self)
        saved.config["aggr"] = reduction_of(self)
        return saved
