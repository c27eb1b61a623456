"""SAGEConv and GraphSAGE for serving. They are called as their torch twins are."""

from typing import Any

import numpy as np

from longtail.graph import Block, Graph, aggregate, sage
from longtail.graph.operators import REDUCTIONS, checked_activation
from longtail.models import features
from longtail.models.features import parameter, project, relu
from longtail.models.layer import Layer, Saved
from longtail.runtime.arrays import view


class SAGEConv(Layer):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        config, has = saved.config, saved.tensors.__contains__
        self.aggr, self.activation = config["aggr"], checked_activation(config["activation"])
        self.normalize = bool(config["normalize"])
        if self.aggr not in REDUCTIONS:
            raise ValueError(f"aggr is {self.aggr!r}")
        self.weight = parameter(saved, "lin_l.weight", None, None)
        inputs, outputs = self.weight.shape
        self.bias = parameter(saved, "lin_l.bias", outputs) if has("lin_l.bias") else None
        self.self_weight, self.projection = None, None
        if has("lin_r.weight"):
            self.self_weight = parameter(saved, "lin_r.weight", outputs, None)
        if has("lin.weight"):
            weight = parameter(saved, "lin.weight", inputs, inputs)
            self.projection = weight, parameter(saved, "lin.bias", inputs)

    def __call__(
        self,
        x: Any,
        edge_index: Any,
        size: tuple[int | None, int | None] | None = None,
        edge_weight: Any = None,
        *,
        gathered: bool = True,
    ) -> np.ndarray:
        """`edge_index` is a Graph, a [2, edges] array, a Block, or a SciPy matrix as `adj_t`."""
        if isinstance(x, tuple | list):
            if isinstance(edge_index, Block):
                raise TypeError("x must be one matrix for a Block; a pair goes with block.graph")
            x, own = x
            x = features.as_matrix(x, "x[0]")
            own = None if own is None else features.as_matrix(own, "x[1]")
        else:
            x = own = features.as_matrix(x, "x")
        if not isinstance(edge_index, Block):
            return self._convolve(as_graph(edge_index, x, own, size), x, own, edge_weight)
        block = edge_index
        if not isinstance(block.graph, Graph):
            raise TypeError("this Block is heterogeneous; use HeteroSAGEConv")
        graph = block.graph if gathered else block.global_graph
        features.check_rows(x, graph.num_sources, gathered)
        x = x if gathered else x[np.asarray(block.sources)]
        return self._convolve(block.graph, x, x[: block.num_destinations], edge_weight)

    def _convolve(self, graph: Graph, x: Any, own: Any, edge_weight: Any) -> np.ndarray:
        if own is None and self.aggr == "gcn":
            raise ValueError("gcn needs the destinations' features, but x[1] is None")
        root = None if own is None else self.self_weight
        is_one_matrix, x = own is x, features.for_weight(x, self.weight, "x")
        if root is None and self.aggr != "gcn":
            own = None
        else:
            own = x if is_one_matrix else own
            own = features.for_weight(own, self.weight if root is None else root, "x[1]")
        if self.projection:
            x = relu(project(x, *self.projection))
        weights = None if edge_weight is None else view(edge_weight, "edge_weight")
        if isinstance(x, np.ndarray) and (own is None or isinstance(own, np.ndarray)):
            return sage(
                graph, x if own is None or own is x else (x, own), self.weight, reduce=self.aggr,
                self_weight=root, bias=self.bias, edge_weights=weights,
                normalize=self.normalize, activation=self.activation,
            )  # fmt: skip

        if own is not None and own.shape[0] != graph.num_destinations:
            raise ValueError(
                f"the graph has {graph.num_destinations} destinations, but their features have "
                f"{own.shape[0]} rows; pass x as a pair (sources, destinations), or pass a Block"
            )
        if self.aggr not in ("max", "min"):  # The others commute with the product.
            products: Any = project(x, self.weight)
            if self.aggr == "gcn" and own is not x:
                products = products, project(own, self.weight)
            out = aggregate(graph, products, reduce=self.aggr, edge_weights=weights)
        elif isinstance(x, np.ndarray):
            out = project(aggregate(graph, x, reduce=self.aggr, edge_weights=weights), self.weight)
        else:
            raise ValueError(f"{self.aggr} needs dense sources; convert x with .toarray()")
        return self._finish(out, own)

    def _finish(self, out: np.ndarray, own: Any) -> np.ndarray:
        """In place, from rows of `aggregate(x) @ weight` and the same nodes' own features."""
        if own is not None and self.self_weight is not None:
            out += project(own, self.self_weight)
        if self.bias is not None:
            out += self.bias
        if self.normalize:
            out /= np.maximum(np.linalg.norm(out, axis=1, keepdims=True), 1e-12)
        return relu(out) if self.activation else out


class GraphSAGE(Layer):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self.activation = checked_activation(saved.config["activation"])
        self.convs = [
            SAGEConv(features.part(saved, f"convs.{index}.", config))
            for index, config in enumerate(saved.config["convs"])
        ]
        if not self.convs:
            raise ValueError("a GraphSAGE has no layers")
        self.updates = []
        widths = [len(self.convs[0].weight)]
        for index, conv in enumerate(self.convs):
            inputs, outputs = conv.weight.shape
            if inputs != widths[-1]:
                raise ValueError(f"convs.{index} takes {inputs} columns, not {widths[-1]}")
            if saved.config["update"] == "mlp":
                weight = parameter(saved, f"updates.{index}.weight", None, outputs)
                outputs = weight.shape[1]
                self.updates.append((weight, parameter(saved, f"updates.{index}.bias", outputs)))
            widths.append(outputs)
        self.in_channels, self.out_channels = widths[0], widths[-1]

    def __call__(
        self, x: Any, edge_index: Any, edge_weight: Any = None, *, gathered: bool = False
    ) -> np.ndarray:
        """`edge_index` is what SAGEConv takes, or a sampler's blocks."""
        x = features.as_matrix(x, "x")
        graphs = [edge_index] if isinstance(edge_index, Block) else edge_index
        if not isinstance(graphs, list | tuple) or not all(isinstance(g, Block) for g in graphs):
            graphs = [as_graph(edge_index, x, x, None)] * len(self.convs)
        elif len(graphs) != len(self.convs):
            raise ValueError(
                f"there are {len(graphs)} blocks for {len(self.convs)} layers; "
                "give the sampler one fan-out for each layer"
            )
        elif edge_weight is not None:
            raise ValueError("edge_weight does not fit blocks; build the Graph with its weights")
        for index, (conv, graph) in enumerate(zip(self.convs, graphs, strict=True)):
            x = conv(x, graph, edge_weight=edge_weight, gathered=gathered or index > 0)
            x = self._update(index, x)
        return x

    def _update(self, index: int, x: np.ndarray) -> np.ndarray:
        """What follows a layer's SAGEConv, row by row."""
        if not self.updates:
            return x
        x = project(x, *self.updates[index])
        return relu(x) if self.activation and index < len(self.convs) - 1 else x


def as_graph(edges: Any, x: Any, own: Any, size: tuple[int | None, int | None] | None) -> Graph:
    sources, destinations = size or (None, None)
    if isinstance(edges, Graph):
        graph = edges
    elif hasattr(edges, "tocoo"):
        graph = Graph.from_sparse(edges, rows="destinations")
    else:
        pairs = view(edges, "edge_index")
        if pairs.ndim != 2 or len(pairs) != 2:
            raise ValueError(
                "edge_index must be a Graph, a Block, a SciPy sparse matrix or an array of the "
                f"shape (2, edges), not {type(edges).__name__} of the shape {pairs.shape}"
            )
        rows = (x if own is None else own).shape[0] if destinations is None else destinations
        graph = Graph.from_edges(pairs[0], pairs[1], num_nodes=(x.shape[0], rows))
    found = graph.num_sources, graph.num_destinations
    if sources not in (None, found[0]) or destinations not in (None, found[1]):
        raise ValueError(f"size is {size}, but there are {found} sources and destinations")
    return graph
