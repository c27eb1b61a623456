"""PyG's SAGEConv, fused."""

from typing import Any, NamedTuple

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, Size

from longtail.layers.sage import Submodules, Weights, describe, sage_conv
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.linear import weights_to_save
from longtail.nn.sage_conv import SAGEConv as NativeSAGEConv
from longtail.pyg.fallback import reduction_of
from longtail.pyg.inputs import edges_of, pair_of
from longtail.pyg.layer import FusedLayer, as_unfused
from longtail.pyg.propagation import shares_ties, with_fused_propagate

__all__ = ["SAGEConv"]


class _Conv(NamedTuple):
    """The layer as the algebra wants it. A user's subclass may have an `activation` of its own."""

    layer: Any
    aggr: str
    normalize: bool
    activation: None = None

    def _weights(self, width: int, root_width: int | None) -> Weights | Submodules:
        return NativeSAGEConv._weights(self.layer, width, root_width)


class SAGEConv(FusedLayer, torch_geometric.nn.SAGEConv):
    """PyG's SAGEConv, with its arguments and its results, as one fused operator."""

    # propagate_type: (x: OptPairTensor)
    _unfused = as_unfused(torch_geometric.nn.SAGEConv.forward)

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._unfused(x, edge_index, size)
        else:
            return self._fused_or_not(x, edge_index, size)

    def _fused(self, x: Any, edge_index: Any, size: Size) -> Tensor:
        (sources, roots), reduce = pair_of(self, x), reduction_of(self)
        if (
            sources.ndim != 2
            or (roots is not None and roots.ndim != 2)
            or shares_ties(reduce, edge_index, sources, self.project)
            or (self.normalize and toolkit.may_cast(sources))  # Autocast may widen the norm.
            or (self.root_weight and self._has_root_bias())
        ):
            return with_fused_propagate(self, x, edge_index, size)
        edges, size = edges_of(self, edge_index, sources, roots, size)
        conv: Any = _Conv(self, reduce, self.normalize)
        return sage_conv(toolkit, conv, x, edges, size, None, True)

    def _has_root_bias(self) -> bool:
        """Only a `lin_r` that a user has put in can."""
        return self._modules["lin_r"]._parameters.get("bias") is not None

    def _saved(self) -> Saved:
        self._check_servable()
        if self.root_weight and self._has_root_bias():
            raise ValueError("a saved model has no bias in lin_r; add it to that of lin_l")
        conv: Any = _Conv(self, reduction_of(self), self.normalize)
        return Saved("SAGEConv", describe(conv), weights_to_save(self))
