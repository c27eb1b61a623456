"""GATConv's attention with a weight for each edge and head, for edge features or to return them.

A loop that gives way to a new one leads to a spare destination after the last, so that no shape
depends on the edges' values, which compilers need.
"""

from typing import Any, NamedTuple

from longtail.graph import Graph, aggregate, attend
from longtail.graph.structure import EdgeList
from longtail.layers.toolkit import Array, Toolkit
from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Buffer
from longtail.runtime.dispatch import uncompiled

FILLS = ("add", "sum", "mean", "max", "min")


class EdgePairs(NamedTuple):
    """The graph's edges, and then the new loops."""

    pairs: Array  # [2, edges]: a source and a destination.
    rows: Array  # [edges]: the destination, or the spare one.
    num_loops: int
    num_sources: int
    num_destinations: int

    def graph(self, kit: Toolkit, src: Array, sources: int) -> Graph:
        """With these sources for the first edges."""
        pairs = kit.stack([src, self.rows[: src.shape[0]]])
        return kit.as_graph(pairs, sources, self.num_destinations + 1, None)[0]

    def of_edges(self, kit: Toolkit, count: int) -> Graph:
        """Its sources are the first `count` edges themselves."""
        return self.graph(kit, kit.arange(count, self.rows), count)


def checked_fill(fill_value: Any) -> Any:
    if isinstance(fill_value, str) and fill_value not in FILLS:
        raise ValueError(
            f"fill_value must be a number, a tensor or one of {', '.join(FILLS)}, not "
            f"{fill_value!r}; longtail.pyg.GATConv has the others"
        )
    return fill_value


def edge_pairs(kit: Toolkit, graph: Graph, self_loops: bool) -> EdgePairs:
    sources, destinations = graph.num_sources, graph.num_destinations
    pairs = graph._arrays[0] if isinstance(graph, EdgeList) else _stored_edges(graph)
    pairs = kit.as_indices(pairs)
    if not self_loops:
        return EdgePairs(pairs, pairs[1], 0, sources, destinations)
    # The smaller, without a comparison, whose outcome a tracer would keep.
    count = (sources + destinations - abs(sources - destinations)) // 2
    src, dst, loops = pairs[0], pairs[1], kit.arange(count, pairs)
    rows = kit.concatenate([dst + (src == dst) * (destinations - dst), loops])
    pairs = kit.concatenate([pairs, kit.stack([loops, loops])], 1)
    return EdgePairs(pairs, rows, count, sources, destinations)


@uncompiled
def _stored_edges(graph: Graph) -> Buffer:
    on, segments = graph._adjacency[:2]
    pairs = on.empty((2, segments.num_edges), INT64)
    pairs[0], pairs[1] = segments.columns, on.edge_rows(segments)
    return pairs


def features(
    kit: Toolkit, graph: Graph, edges: EdgePairs, edge_attr: Any, fill_value: Any
) -> Array:
    """A row for each listed edge, from one for each edge as it was given."""
    is_flat = getattr(edge_attr, "ndim", None) == 1
    rows = kit.as_features(edge_attr[:, None] if is_flat else edge_attr, "edge_attr")
    is_list = isinstance(graph, EdgeList)
    num_inputs = graph._arrays[0].shape[1] if is_list else graph._sizes[2]
    if not kit.is_dense(rows) or rows.shape[0] != num_inputs:
        raise ValueError(
            f"edge_attr must be dense with a row for each of the {num_inputs} edges as given, not "
            f"{'' if kit.is_dense(rows) else 'sparse '}of the shape {tuple(rows.shape)}"
        )
    if not is_list:
        inputs, stored = graph._arrays[3:5]
        if stored is not None:
            raise ValueError("edge_attr does not fit a Graph that was built with coalesce=True")
        rows = rows if inputs is None else kit.take_rows(rows, inputs)
    if isinstance(checked_fill(fill_value), str):
        reduce = "sum" if fill_value == "add" else fill_value
        loops = aggregate(edges.of_edges(kit, rows.shape[0]), rows, reduce=reduce)
    else:
        fill = kit.as_values(1.0 if fill_value is None else fill_value, rows)
        loops = kit.zeros((edges.num_loops, rows.shape[1]), rows) + fill
    return kit.concatenate([rows, loops[: edges.num_loops]])


def attention(
    kit: Toolkit, edges: EdgePairs, inputs: attend.Inputs, edge_scores: Array | None,
    options: attend.Options,
) -> tuple[Array, Array]:  # fmt: skip
    """What `attend.apply` gives, and the [edges, heads] weights."""
    x, src, dst = inputs.x, edges.pairs[0], edges.pairs[1]
    graph, of_edges = edges.graph(kit, src, edges.num_sources), edges.of_edges(kit, src.shape[0])
    scores = kit.take_rows(inputs.source_scores, src)
    scores = scores + kit.take_rows(inputs.destination_scores, dst)
    scores = scores if edge_scores is None else scores + edge_scores
    scores = kit.leaky_relu(scores, options.negative_slope)
    highest = aggregate(of_edges, kit.detach(scores), reduce="max")
    weights = kit.exp(scores - kit.take_rows(highest, edges.rows))
    weights = weights / kit.take_rows(aggregate(of_edges, weights, reduce="sum"), edges.rows)
    weights = kit.drop_out(weights, options.dropout) if options.dropout else weights
    parts = [
        aggregate(graph, x[:, head], reduce="sum", edge_weights=weights[:, head])[:-1]
        for head in range(x.shape[1])
    ]
    return kit.stack(parts, 1), weights


def without_replaced_loops(edges: EdgePairs, weights: Array) -> tuple[Array, Array]:
    """The edges and their weights, without the loops that gave way."""
    is_kept = edges.rows != edges.num_destinations
    return edges.pairs[:, is_kept], weights[is_kept]
