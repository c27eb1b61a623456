"""The forms that a graph layer's features and edges come in."""

from typing import Any, NamedTuple

from longtail.graph import Block, Graph
from longtail.layers.toolkit import Features, Toolkit, check_rows

Size = tuple[int | None, int | None]

# The keywords of PyG's `MessagePassing`, and the values that change nothing for a matrix `x`.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "flow": ("source_to_target",),
    "node_dim": (-2, 0),
    "decomposed_layers": (1,),
    "aggr_kwargs": (None, {}),
}


class LayerInputs(NamedTuple):
    """A graph and the features of its two ends."""

    graph: Graph
    x: Features
    roots: Features | None  # `x` itself, unless the caller passed a pair.
    edge_weight: Any
    is_block: bool = False  # The destinations are then only the first of the roots.

    def of_destinations(self, kit: Toolkit, rows: Features) -> Features:
        """From a row for each root."""
        return kit.first_rows(rows, self.graph.num_destinations) if self.is_block else rows


def read_inputs(
    kit: Toolkit, x: Any, edges: Any, size: Size | None, edge_weight: Any, gathered: bool
) -> LayerInputs:
    x, roots = sources_and_roots(kit, x, edges)
    if not isinstance(edges, Block):
        graph, edge_weight = as_graph(kit, edges, x, roots, size, edge_weight)
        check_roots(graph, roots)
        return LayerInputs(graph, x, roots, edge_weight)
    if edges._rooted_graph is None:
        raise TypeError("this Block is heterogeneous; pass a pair, and one graph of block.graph")
    check_rows(x, (edges.graph if gathered else edges.global_graph).num_sources, gathered)
    x = x if gathered else kit.take_rows(x, edges.sources)
    return LayerInputs(as_graph(kit, edges.graph, x, x, size, None)[0], x, x, edge_weight, True)


def is_pair(x: Any) -> bool:
    return isinstance(x, (tuple, list)) and not hasattr(x, "shape")


def sources_and_roots(kit: Toolkit, x: Any, edges: Any) -> tuple[Features, Features | None]:
    if not is_pair(x):
        x = kit.as_features(x, "x")
        return x, x
    if isinstance(edges, Block):
        raise TypeError("x must be one matrix for a Block; a pair goes with block.graph")
    x, roots = x
    return kit.as_features(x, "x[0]"), None if roots is None else kit.as_features(roots, "x[1]")


def as_graph(
    kit: Toolkit, edges: Any, x: Features, roots: Features | None, size: Size | None, weights: Any
) -> tuple[Graph, Any]:
    destinations = None if size is None else size[1]
    if not isinstance(edges, Graph):
        sources = x.shape[0]
        if destinations is None:
            destinations = sources if roots is None or roots is x else roots.shape[0]
        edges, weights = kit.as_graph(edges, sources, destinations, weights)
    if size is not None:
        found = edges.num_sources, edges.num_destinations
        if any(n is not None and n != count for n, count in zip(size, found, strict=True)):
            raise ValueError(f"size is {size}, but there are {found} sources and destinations")
    return edges, weights


def check_roots(graph: Graph, roots: Features | None) -> None:
    if roots is not None and roots.shape[0] != graph.num_destinations:
        raise ValueError(
            f"the graph has {graph.num_destinations} destinations, but their features have "
            f"{roots.shape[0]} rows; pass x as a pair (sources, destinations), or pass a Block"
        )


def checked_keywords(layer: str, keywords: dict[str, Any], *reductions: str) -> str:
    """Refuse the keywords of PyG's base class that would change the result. Gives `aggr`."""
    allowed = {**_NEUTRAL, "aggr": ("add", "sum", *reductions)}
    for name, value in keywords.items():
        if name not in allowed:
            raise TypeError(f"{layer} has no argument {name!r}")
        if value not in allowed[name]:
            raise ValueError(
                f"{layer} has no fused form for {name}={value!r}; use "
                f"{' or '.join(map(repr, allowed[name]))}, or longtail.pyg.{layer}"
            )
    return str(keywords.get("aggr", "add"))
