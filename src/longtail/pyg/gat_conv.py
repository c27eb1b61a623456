"""PyG's GATConv, fused."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from longtail.layers.gat import ATTENTION_VECTORS, describe, gat_conv
from longtail.layers.gat_edges import FILLS
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.linear import unwrap_linear, weights_to_save
from longtail.pyg.inputs import edges_of, is_edge_list, pair_of
from longtail.pyg.layer import FusedLayer, as_unfused

__all__ = ["GATConv"]


class GATConv(FusedLayer, torch_geometric.nn.GATConv):
    """PyG's GATConv, with its arguments and its results, on `lt.attention`."""

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    _unfused = as_unfused(torch_geometric.nn.GATConv.forward)
    _fused_reductions = frozenset({"sum"})
    _reads_values = False

    def forward(
        self, x: Tensor | OptPairTensor, edge_index: Adj, edge_attr: OptTensor = None,
        size: Size = None, return_attention_weights: bool | None = None,
    ) -> Any:  # fmt: skip
        if torch.jit.is_scripting():
            return self._unfused(x, edge_index, edge_attr, size, return_attention_weights)
        else:
            return self._fused_or_not(x, edge_index, edge_attr, size, return_attention_weights)

    def _fused(
        self, x: Any, edge_index: Any, edge_attr: Any, size: Size, wants_weights: Any
    ) -> Tensor:
        if edge_attr is not None and self.lin_edge is not None:
            raise ValueError("the call has edge features")
        if wants_weights:
            raise ValueError("the call asks for the attention weights")
        sources, roots = pair_of(self, x, may_be_sparse=True)
        if self.add_self_loops:
            _check_loops(edge_index, roots, size)
        edges, size = edges_of(self, edge_index, sources, roots, size)
        if roots is not None and hasattr(self._modules.get("res"), "_hook"):
            unwrap_linear(self.res, roots.shape[1])  # PyG draws this lazy weight before the others.
        out = toolkit.as_non_view(gat_conv(toolkit, self, x, edges, None, size, None, True))
        if toolkit.may_cast(sources):  # PyG's attention has the type of its parameters.
            return out.to(torch.promote_types(out.dtype, self.att_src.dtype))
        return out

    def _saved(self) -> Saved:
        self._check_servable()
        tensors = weights_to_save(self, *ATTENTION_VECTORS, "bias")
        config = describe(self)
        if isinstance(fill := config["fill_value"], str) and fill not in FILLS:
            if self.lin_edge is not None:
                raise ValueError(
                    f"a saved model has no fill_value={fill!r}; use a number, a tensor or one of "
                    f"{', '.join(FILLS)}"
                )
            config["fill_value"] = None  # Only edge features need it.
        return Saved("GATConv", config, tensors)


def _check_loops(edge_index: Any, roots: Tensor | None, size: Any) -> None:
    """PyG counts the nodes that get a loop from `size` or the features, and we from the graph."""
    if not is_edge_list(edge_index):
        if edge_index.layout is torch.sparse_csc:
            raise ValueError("PyG adds no loops to a CSC matrix")
    elif size is not None and (size[0] is None or size[1] is None):
        raise ValueError("size has a None")
    elif isinstance(edge_index, EdgeIndex) and (roots is None or size is not None):
        raise ValueError("an EdgeIndex comes with a size, or without the destinations' features")
