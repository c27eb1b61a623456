"""PyG's own `forward` around our aggregation, for calls that the layers' algebra does not cover.

The messages are still never stored.
"""

from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch.tools import is_differentiating
from longtail.graph import aggregate
from longtail.layers.inputs import as_graph
from longtail.nn import toolkit
from longtail.pyg.fallback import reduction_of
from longtail.pyg.inputs import edges_of, is_edge_list
from longtail.pyg.ties import aggregate_sharing_ties


def with_fused_propagate(layer: Any, *arguments: Any) -> Tensor:
    return type(layer)._unfused(_Propagating(layer), *arguments)


class _Propagating:
    """The layer in all but `propagate`."""

    def __init__(self, layer: Any) -> None:
        object.__setattr__(self, "_layer", layer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._layer, name, value)

    def propagate(
        self, edge_index: Tensor, x: Any, size: Any = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        x, roots = (x, x) if isinstance(x, Tensor) else x
        edges, size = edges_of(self._layer, edge_index, x, roots, size)
        by_node, reduce = x.movedim(-2, 0), reduction_of(self._layer)
        rows = by_node.flatten(1)  # A batch of features for one graph is one wide matrix.
        roots = None if roots is None else roots.movedim(-2, 0)
        weights = edge_weight if is_edge_list(edges) else None
        graph, weights = as_graph(toolkit, edges, rows, roots, size, weights)
        if weights is not None:
            rows = rows.to(torch.promote_types(rows.dtype, weights.dtype))
        if shares_ties(reduce, edge_index, x):
            out = aggregate_sharing_ties(graph, rows, reduce)
        else:
            out = aggregate(graph, rows, reduce=reduce, edge_weights=weights)
        return out.view(out.shape[0], *by_node.shape[1:]).movedim(0, -2).contiguous()


def shares_ties(reduce: str, edge_index: Tensor, x: Tensor, is_projected: bool = False) -> bool:
    """With a sparse matrix PyG gives the gradient to the first winner, as our operators do."""
    if reduce not in ("max", "min") or not is_edge_list(edge_index):
        return False
    needs_gradient = (x.requires_grad or is_projected) and torch.is_grad_enabled()
    return needs_gradient or is_differentiating(x)
