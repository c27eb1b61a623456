"""The GraphSAGE layer, with PyG's arguments and parameter names."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from longtail.frontends.torch.conversions import graph_of_edges, graph_of_matrix
from longtail.frontends.torch.relu import relu_
from longtail.graph import Block, Graph, aggregate, sage
from longtail.graph.operators import REDUCTIONS, checked_activation
from longtail.models.features import check_rows
from longtail.models.layer import Saved
from longtail.nn import features
from longtail.nn.features import Features, SparseRows
from longtail.nn.linear import linear, reset, weight_for, weights_to_save

Size = tuple[int | None, int | None]


class SAGEConv(nn.Module):
    """`activation(normalize(lin_l(aggregate(x)) + lin_r(x)))`, as one fused operator.

    `aggr` is "mean", "sum" (or "add"), "max", "min" or "gcn". `root_weight` is on by default,
    except for "gcn", which averages a node's own row in. `project` first passes the sources through
    `relu(lin(x))`. `in_channels` may be a pair (sources, destinations), and -1 where the first call
    should settle it. `activation` is None or "relu".
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str = "mean",
        normalize: bool = False,
        root_weight: bool | None = None,
        project: bool = False,
        bias: bool = True,
        *,
        activation: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(aggr, str) or aggr not in (*REDUCTIONS, "add"):
            raise ValueError(
                f"aggr {aggr!r} has no fused kernel; use one of {', '.join(REDUCTIONS)}, "
                "or keep PyG's SAGEConv for this layer"
            )
        checked_activation(activation)
        pair = in_channels if isinstance(in_channels, tuple | list) else (in_channels, in_channels)
        sources, destinations = pair
        if project and (sources == -1 or aggr == "gcn"):
            raise ValueError("project=True needs a known in_channels, and an aggr other than gcn")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.aggr, self.normalize, self.project = aggr, normalize, project
        self.root_weight = aggr != "gcn" if root_weight is None else root_weight
        self.activation = activation
        if project:
            self.lin = linear(sources, sources)
        self.lin_l = linear(sources, out_channels, bias)
        if self.root_weight:
            self.lin_r = linear(destinations, out_channels, False)

    def reset_parameters(self) -> None:
        reset(self)

    def extra_repr(self) -> str:
        return f"aggr={self.aggr}, normalize={self.normalize}, activation={self.activation}"

    def forward(
        self,
        x: Any,
        edge_index: Graph | Block | Tensor,
        size: Size | None = None,
        edge_weight: Tensor | None = None,
        *,
        gathered: bool = True,
    ) -> Tensor:
        """`x` is [nodes, in_channels], dense or sparse, or a pair (sources, destinations or None).

        `edge_index` is a Graph, a [2, edges] tensor, a sparse matrix whose rows are destinations,
        or a Block. With a Block, `x` has a row for each of its sources, or with `gathered=False`
        for each node of the whole graph.
        """
        own: Features | None
        if isinstance(x, tuple | list) and not isinstance(x, SparseRows):
            if isinstance(edge_index, Block):
                raise TypeError("x must be one matrix for a Block; a pair goes with block.graph")
            x, own = x
            x = features.as_features(x, "x[0]")
            own = None if own is None else features.as_features(own, "x[1]")
        else:
            x = own = features.as_features(x)
        if isinstance(edge_index, Block):
            graph, x, own = self._on_block(edge_index, x, gathered)
        else:
            graph, edge_weight = _as_graph(edge_index, x, own, size, edge_weight)
        return self._convolve(graph, x, own, edge_weight)

    def _saved(self) -> Saved:
        aggr = "sum" if self.aggr == "add" else self.aggr
        config = {"aggr": aggr, "normalize": bool(self.normalize), "activation": self.activation}
        return Saved("SAGEConv", config, weights_to_save(self))

    def _on_block(
        self, block: Block, x: Features, gathered: bool
    ) -> tuple[Graph, Features, Features]:
        if block._rooted_graph is None:
            raise TypeError("this Block is heterogeneous; use HeteroSAGEConv")
        graph = block._rooted_graph if gathered else block.global_graph
        check_rows(x, graph.num_sources, gathered)
        # Projecting or autocasting the whole graph's features for each batch would be a waste.
        is_fused = isinstance(x, Tensor) and not self.project
        if is_fused and (gathered or not torch.is_autocast_enabled(self.lin_l.weight.device.type)):
            return graph, x, x
        x = x if gathered else features.take_rows(x, block.sources)
        return block.graph, x, features.first_rows(x, block.num_destinations)

    def _convolve(
        self, graph: Graph, x: Features, own: Features | None, edge_weight: Tensor | None
    ) -> Tensor:
        reduce = "sum" if self.aggr == "add" else self.aggr
        if own is None and reduce == "gcn":
            raise ValueError("gcn needs the destinations' features, but x[1] is None")
        weight, bias, root = weight_for(self.lin_l, x.shape[1]), self.lin_l.bias, None
        if self.root_weight and own is not None:
            root = weight_for(self.lin_r, own.shape[1], "x" if own is x else "x[1]")
        elif reduce != "gcn":
            own = None
        if self.project:
            x = features.project(x, self.lin.weight, self.lin.bias).relu()
        if isinstance(x, Tensor) and not isinstance(own, SparseRows):
            # Sources that need a gradient make the backward step large: see `relu_`.
            needs_gradient = x.requires_grad and torch.is_grad_enabled()
            relu_apart = self.activation is not None and needs_gradient and not self.normalize
            out = sage(
                graph, x if own is None or own is x else (x, own), weight.t(), reduce=reduce,
                self_weight=None if root is None else root.t(), bias=bias, edge_weights=edge_weight,
                normalize=self.normalize, activation=None if relu_apart else self.activation,
            )  # fmt: skip
            return relu_(out) if relu_apart else out
        out = _with_sparse_features(graph, x, own, weight, root, reduce, edge_weight)
        out = out if bias is None else out + bias
        out = functional.normalize(out) if self.normalize else out
        return out.relu() if self.activation else out


def _with_sparse_features(
    graph: Graph, x: Features, own: Features | None, weight: Tensor, root: Tensor | None,
    reduce: str, edge_weight: Tensor | None,
) -> Tensor:  # fmt: skip
    """`aggregate(x) @ weight.T + own @ root.T`, multiplying first so that nothing wide is dense."""
    if own is not None and own.shape[0] != graph.num_destinations:
        raise ValueError(
            f"the graph has {graph.num_destinations} destinations, but their features have "
            f"{own.shape[0]} rows; pass x as a pair (sources, destinations), or pass a Block"
        )
    gather = functools.partial(aggregate, graph, reduce=reduce, edge_weights=edge_weight)
    if reduce in ("max", "min"):  # These do not commute with the product.
        if not isinstance(x, Tensor):
            raise ValueError(f"{reduce} needs dense sources; convert x with .to_dense()")
        out = functional.linear(gather(x), weight)
    elif own is x and root is not None:  # One pass over x serves both weights.
        products, roots = features.project(x, torch.cat([weight, root])).chunk(2, dim=1)
        return gather(products.contiguous()) + roots
    elif reduce == "gcn" and own is not None and own is not x:
        out = gather((features.project(x, weight), features.project(own, weight)))
    else:
        out = gather(features.project(x, weight))
    return out if root is None or own is None else out + features.project(own, root)


def _as_graph(
    edges: Any, x: Features, own: Features | None, size: Size | None, weights: Tensor | None
) -> tuple[Graph, Tensor | None]:
    sources, destinations = (None, None) if size is None else size
    if isinstance(edges, Graph):
        graph = edges
    elif not isinstance(edges, Tensor):
        raise TypeError(
            "edge_index must be a Graph, a Block, a (2, edges) tensor or a torch sparse matrix, "
            f"not {type(edges).__name__}; see Graph.from_edges and Graph.from_sparse"
        )
    elif edges.layout == torch.strided:
        rows = (x if own is None else own).shape[0] if destinations is None else destinations
        graph = graph_of_edges(edges, x.shape[0], rows)
    else:
        graph, values = graph_of_matrix(edges, "edge_index")
        # Weights of 1 give the same results, without being read.
        if weights is None and (values.requires_grad or bool((values != 1).any())):
            weights = values
    found = graph.num_sources, graph.num_destinations
    if size is not None and any(
        given is not None and given != count
        for given, count in ((sources, found[0]), (destinations, found[1]))
    ):
        raise ValueError(f"size is {size}, but there are {found} sources and destinations")
    return graph, weights
