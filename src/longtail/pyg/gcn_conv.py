"""PyG's GCNConv, fused."""

from typing import Any, NamedTuple

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor

from longtail.frontends.torch.conversions import while_unchanged
from longtail.frontends.torch.tools import is_intercepted
from longtail.graph import Graph
from longtail.layers.gcn import describe, gcn_conv
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.linear import weights_to_save
from longtail.pyg.inputs import edges_of, is_edge_list, pair_of
from longtail.pyg.layer import FusedLayer, as_unfused
from longtail.pyg.propagation import with_fused_propagate

__all__ = ["GCNConv"]

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # A checksum reads no floats.


class _Normalized(NamedTuple):
    """The layer, for a graph whose weights are final."""

    lin: Any
    bias: Tensor | None
    normalize: bool = False


class GCNConv(FusedLayer, torch_geometric.nn.GCNConv):
    """PyG's GCNConv, with its arguments and its results, normalised inside the operator."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _unfused = as_unfused(torch_geometric.nn.GCNConv.forward)
    _fused_reductions = frozenset({"sum"})
    _cached_graph = None  # The algebra's cache stays empty, since programs read and clear PyG's.

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._unfused(x, edge_index, edge_weight)
        else:
            return self._fused_or_not(x, edge_index, edge_weight)

    def _fused(self: Any, x: Any, edge_index: Any, edge_weight: Any) -> Tensor:
        if not isinstance(x, Tensor):
            raise ValueError("x is not one tensor")
        pair_of(self, x, may_be_sparse=True)
        is_list, cache = is_edge_list(edge_index), self._cached_edge_index
        if self.cached and self.normalize and cache is None and is_list and not is_intercepted():
            # A checkpoint's second run must save the tensors that its first did.
            options = self.improved, self.add_self_loops, self.flow, x.dtype
            cache = self._cached_edge_index = gcn_norm(
                edge_index, edge_weight, x.shape[-2], *options
            )
        if self.normalize and cache is not None and _is_constant(cache[1], x):
            conv: Any = _Normalized(self.lin, self.bias)
            out = gcn_conv(toolkit, conv, x, self._graph_of_cache(x), None, True)
        elif not self._is_covered(x, edge_index, edge_weight if is_list else None):
            return with_fused_propagate(self, x, edge_index, edge_weight)
        else:
            edges, _ = edges_of(self, edge_index, x, x, None)
            out = gcn_conv(toolkit, self, x, edges, edge_weight if is_list else None, True)
        return self._promoted(out, x, edge_weight) if toolkit.may_cast(x) else out

    def _is_covered(self, x: Tensor, edge_index: Tensor, edge_weight: Any) -> bool:
        if self.normalize and edge_index.layout is torch.sparse_csc:
            raise ValueError("PyG does not normalise a CSC matrix")
        if x.ndim != 2 or (self.normalize and (self.cached or self._cached_edge_index is not None)):
            return False
        if edge_weight is None:
            return True
        if not isinstance(edge_weight, Tensor) or edge_weight.dtype != x.dtype:
            return False
        # A node's last loop alone counts, but PyG gives its gradient to each.
        is_learned = self.add_self_loops and toolkit.needs_gradient(edge_weight)
        return not (is_learned and (is_intercepted() or _repeats_a_loop(edge_index)))

    def _graph_of_cache(self, x: Tensor) -> Graph:
        """It is kept for as long as PyG's cache is there and unchanged."""
        (edge_index, weights), nodes = self._cached_edge_index, x.shape[0]
        if isinstance(edge_index, EdgeIndex):
            edge_index = edge_index.as_tensor()

        def convert() -> Graph:
            (sources, destinations), _ = edges_of(self, edge_index, x, x, None)
            return Graph.from_edges(sources, destinations, num_nodes=nodes, weights=weights)

        bits = weights.view(_INTEGERS[weights.itemsize])
        return while_unchanged([bits, edge_index], (nodes, self.flow, weights.dtype), convert)

    def _promoted(self, out: Tensor, x: Tensor, edge_weight: Tensor | None) -> Tensor:
        """Under autocast PyG's weights have the type of `x`, and its bias keeps its own."""
        is_weighted = self.normalize or edge_weight is not None
        dtype = torch.promote_types(out.dtype, x.dtype) if is_weighted else out.dtype
        return out.to(dtype if self.bias is None else torch.promote_types(dtype, self.bias.dtype))

    def _saved(self) -> Saved:
        self._check_servable()
        return Saved("GCNConv", describe(self), weights_to_save(self, "bias"))


def _is_constant(weights: Tensor | None, x: Tensor) -> bool:
    """Whether PyG's cache can be a Graph, for these features."""
    if weights is None or weights.requires_grad or is_intercepted():
        return False
    return x.ndim == 2 and weights.dtype == x.dtype


def _repeats_a_loop(edge_index: Tensor) -> bool:
    nodes = edge_index[0][edge_index[0] == edge_index[1]]
    return len(nodes) > 1 and len(nodes.unique()) < len(nodes)
