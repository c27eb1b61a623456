"""GCNConv."""

from typing import Any, Protocol

from longtail.graph import Block, Graph, checks
from longtail.graph.operators import Inputs, Options, apply
from longtail.graph.sampling.normalized import normalized_graph
from longtail.graph.structure import EdgeList
from longtail.graph.symmetric import Loops, reduction_for
from longtail.layers.inputs import as_graph, is_pair, read_inputs
from longtail.layers.toolkit import Affine, Array, Features, Toolkit, apply_linear, checked_input
from longtail.runtime.dispatch import uncompiled


class Conv(Protocol):
    """PyG's attributes, and one more."""

    improved: bool
    cached: bool
    add_self_loops: bool
    normalize: bool
    lin: Any  # For `Toolkit.unwrap_linear`.
    bias: Array | None
    # The first call's graph and reduction, if `cached`. `reset_parameters` sets it to None.
    _cached_graph: tuple[Graph, str] | None


def checked_loops(add_self_loops: bool | None, normalize: bool) -> bool:
    if add_self_loops and not normalize:
        raise ValueError(
            "add_self_loops=True needs normalize=True; without it, add the loops to the graph"
        )
    return bool(normalize if add_self_loops is None else add_self_loops)


def describe(conv: Conv) -> dict[str, Any]:
    """A layer's options in a saved model."""
    names = "improved", "add_self_loops", "normalize"
    return {name: bool(getattr(conv, name)) for name in names}


def gcn_conv(
    kit: Toolkit, conv: Conv, x: Any, edges: Any, edge_weight: Any, gathered: bool
) -> Array:
    """A sparse matrix gets other loops than its Graph would, so callers pass it as it is."""
    if is_pair(x):
        raise ValueError("GCNConv needs one set of nodes, but x is a pair; use SAGEConv or GATConv")
    if isinstance(edges, Block):
        graph, x, _, _, _ = read_inputs(kit, x, edges, None, None, gathered)
        if conv.normalize:
            graph = _of_block(conv, edges, edge_weight)
        return _convolve(kit, conv, graph, x, edge_weight, "sum")
    x = kit.as_features(x, "x")
    if conv.normalize and conv._cached_graph is not None:
        graph, reduce = conv._cached_graph
        if x.shape[0] != graph.num_sources:
            raise ValueError(
                f"x has {x.shape[0]} rows, but cached=True has kept the first call's graph of "
                f"{graph.num_sources} nodes; for several graphs use cached=False"
            )
        return _convolve(kit, conv, graph, x, None, reduce)
    if (is_matrix := kit.is_matrix(edges)) and edge_weight is not None:
        raise ValueError("edge_weight does not fit a sparse matrix, whose values are the weights")
    graph, edge_weight = as_graph(kit, edges, x, x, None, edge_weight)
    if not conv.normalize:
        return _convolve(kit, conv, graph, x, edge_weight, "sum")
    reduce = reduction_for(_loops(conv, graph, edge_weight, is_matrix))
    if not conv.cached:
        return _convolve(kit, conv, graph, x, edge_weight, reduce)
    if getattr(edge_weight, "requires_grad", False):
        raise ValueError(
            "cached=True keeps the first call's weights as constants, but these require a "
            "gradient; detach them, or use cached=False"
        )
    graph = _constant(graph, edge_weight)
    out = _convolve(kit, conv, graph, x, None, reduce)
    conv._cached_graph = graph, reduce  # Only after the call has succeeded.
    return out


def _loops(conv: Conv, graph: Graph, edge_weight: Any, is_matrix: bool) -> Loops | None:
    """As in PyG, whose `improved` has no effect on a list of edges without weights."""
    if not conv.add_self_loops:
        return None
    is_weighted = is_matrix or edge_weight is not None
    if conv.improved and not is_weighted and not isinstance(graph, EdgeList):
        is_weighted = graph._arrays[-1] is not None
    return Loops(2.0 if conv.improved and is_weighted else 1.0, not is_matrix)


def _of_block(conv: Conv, block: Block, edge_weight: Any) -> Graph:
    if conv.cached:
        raise ValueError("cached=True would reuse the first Block for all; use cached=False")
    if edge_weight is not None:
        raise ValueError(
            "edge_weight does not fit a Block, which is normalised by the whole graph's degrees; "
            "build the Graph with its weights"
        )
    return normalized_graph(block, _loops(conv, block.graph, None, False))


@uncompiled
def _constant(graph: Graph, edge_weight: Any) -> Graph:
    """A Graph that owns its edges and weights, and so keeps its normalisation."""
    if isinstance(graph, EdgeList):
        src, dst = graph._arrays[0]
        return Graph.from_edges(src, dst, num_nodes=graph.num_nodes, weights=edge_weight)
    if edge_weight is None:
        return graph
    adjacency = graph._adjacency
    weights = checks.edge_values(adjacency.on, edge_weight, "edge_weight", adjacency.order[0])
    weights = adjacency.to_stored(weights)
    return Graph.from_csr(
        graph.indptr, graph.indices, num_sources=graph.num_sources, weights=weights
    )


def _convolve(
    kit: Toolkit, conv: Conv, graph: Graph, x: Features, edge_weight: Any, reduce: str
) -> Array:
    def gather(rows: Array) -> Array:
        return apply(graph, Inputs(rows, None, edge_weight), Options(reduce))

    lin, bias = kit.unwrap_linear(conv.lin, x.shape[1]), conv.bias
    if isinstance(lin, Affine) and lin.bias is None and kit.is_dense(x):
        x, narrows = checked_input(kit, x, lin.weight, "x"), lin.narrows(kit)
        if not narrows and kit.needs_gradient(lin.weight):
            # The weight's gradient needs the gathered rows, which the fused kernel does not keep.
            return kit.project(gather(x), lin.weight, bias)
        if not (narrows and kit.needs_gradient(edge_weight)):  # Its dot products would be wide.
            inputs = Inputs(x, None, edge_weight, lin.weight, None, bias)
            return apply(graph, inputs, Options(reduce, False, False, kit.TRANSPOSED))
    out = gather(apply_linear(kit, lin, x, "x"))
    return out if bias is None else kit.accumulate(out, bias)
