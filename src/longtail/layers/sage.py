"""SAGEConv."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from longtail.graph import Block, Graph, aggregate
from longtail.graph.operators import (
    REDUCTIONS,
    Inputs,
    Options,
    apply,
    checked_activation,
    checked_reduction,
)
from longtail.layers.inputs import Size, as_graph, check_roots, sources_and_roots
from longtail.layers.toolkit import (
    Array,
    Features,
    Submodule,
    Toolkit,
    call_submodule,
    check_rows,
    checked_input,
    require_dense,
)
from longtail.runtime.arrays import whole_number


class Weights(NamedTuple):
    weight: Array
    self_weight: Array | None
    bias: Array | None
    projection: tuple[Array, Array] | None  # The weight and bias that the sources pass first.


class Submodules(NamedTuple):
    """In place of `Weights`, when an inner layer has hooks or is no plain Linear."""

    neighbours: Submodule
    roots: Submodule | None
    projection: Submodule | None


class Conv(Protocol):
    aggr: str
    normalize: bool
    activation: str | None

    def _weights(self, width: int, root_width: int | None, /) -> Weights | Submodules:
        """For sources and roots of these widths, which a lazy layer learns here."""


def checked_options(
    in_channels: Any, aggr: Any, root_weight: bool | None, project: bool, activation: Any
) -> tuple[Any, Any]:
    """The widths of a layer's sources, and of its roots if they have a weight, or else None."""
    if not isinstance(aggr, str) or aggr not in (*REDUCTIONS, "add"):
        raise ValueError(
            f"aggr {aggr!r} has no fused kernel; use one of {', '.join(REDUCTIONS)}, "
            "or keep PyG's SAGEConv for this layer"
            + ('; "pool" is "max" with project=True' if aggr == "pool" else "")
        )
    checked_activation(activation)
    pair = in_channels if isinstance(in_channels, tuple | list) else (in_channels, in_channels)
    sources, destinations = pair
    if project and (sources == -1 or aggr == "gcn"):
        raise ValueError("project=True needs a known in_channels, and an aggr other than gcn")
    if not (aggr != "gcn" if root_weight is None else root_weight):
        return sources, None
    return sources, whole_number(destinations, "in_channels", -1)


def describe(conv: Conv) -> dict[str, Any]:
    """A layer's options in a saved model."""
    aggr = "sum" if conv.aggr == "add" else conv.aggr
    return {"aggr": aggr, "normalize": bool(conv.normalize), "activation": conv.activation}


def sage_conv(
    kit: Toolkit, conv: Conv, x: Any, edges: Any, size: Size | None, edge_weight: Any,
    gathered: bool,
) -> Array:  # fmt: skip
    x, roots = sources_and_roots(kit, x, edges)
    width = x.shape[1]
    w = conv._weights(width, width if roots is x else None if roots is None else roots.shape[1])
    if isinstance(edges, Block):
        graph, x, roots = _on_block(kit, edges, x, gathered, w)
    else:
        graph, edge_weight = as_graph(kit, edges, x, roots, size, edge_weight)
    return _convolve(kit, conv, w, graph, x, roots, edge_weight)


def _on_block(
    kit: Toolkit, block: Block, x: Features, gathered: bool, w: Weights | Submodules
) -> tuple[Graph, Features, Features]:
    if block._rooted_graph is None:
        raise TypeError("this Block is heterogeneous; use HeteroSAGEConv")
    graph = block._rooted_graph if gathered else block.global_graph
    check_rows(x, graph.num_sources, gathered)
    # Projecting or casting the whole graph's features for each batch would be a waste.
    must_gather = not gathered and (kit.may_cast(x) or block._has_repeats)
    if kit.is_dense(x) and isinstance(w, Weights) and w.projection is None and not must_gather:
        return graph, x, x
    x = x if gathered else kit.take_rows(x, block.sources)
    return block.graph, x, kit.first_rows(x, block.num_destinations)


def _convolve(
    kit: Toolkit, conv: Conv, w: Weights | Submodules, graph: Graph, x: Features,
    roots: Features | None, edge_weight: Any,
) -> Array:  # fmt: skip
    reduce = checked_reduction("sum" if conv.aggr == "add" else conv.aggr)
    if roots is None and reduce == "gcn":
        raise ValueError("gcn needs the destinations' features, but x[1] is None")
    if isinstance(w, Submodules):
        return _through_submodules(kit, conv, w, graph, x, roots, reduce, edge_weight)
    is_one_matrix, x = roots is x, checked_input(kit, x, w.weight, "x")
    if w.self_weight is None and reduce != "gcn":
        roots = None
    elif roots is not None:
        weight = w.weight if w.self_weight is None else w.self_weight
        rows, name = (x, "x") if is_one_matrix else (roots, "x[1]")
        roots = checked_input(kit, rows, weight, name)
    x = x if w.projection is None else _sources(kit, w, x)
    if kit.is_dense(x) and (roots is x or roots is None or kit.is_dense(roots)):
        parameters = w.weight, None if roots is None else w.self_weight, w.bias
        inputs = Inputs(x, None if roots is x else roots, edge_weight, *parameters)
        relu = conv.activation is not None and checked_activation(conv.activation) == "relu"
        return apply(graph, inputs, Options(reduce, bool(conv.normalize), relu, kit.TRANSPOSED))
    return _with_sparse_features(kit, conv, w, graph, x, roots, reduce, edge_weight)


def _through_submodules(
    kit: Toolkit, conv: Conv, submodules: Submodules, graph: Graph, x: Features,
    roots: Features | None, reduce: str, edge_weight: Any,
) -> Array:  # fmt: skip
    """Unfused, and in PyG's order."""
    sources = require_dense(kit, x)
    if submodules.projection is not None:
        sources = kit.relu(submodules.projection(sources))
    if reduce == "gcn" and roots is not x:
        sources = sources, require_dense(kit, roots)
    out = submodules.neighbours(aggregate(graph, sources, reduce=reduce, edge_weights=edge_weight))
    if submodules.roots is not None:
        check_roots(graph, roots)
        out = kit.add(out, call_submodule(kit, submodules.roots, roots))
    return _activate(kit, conv, out)


def _with_sparse_features(
    kit: Toolkit, conv: Conv, w: Weights, graph: Graph, x: Features, roots: Features | None,
    reduce: str, edge_weight: Any,
) -> Array:  # fmt: skip
    """They are multiplied first, so that nothing wide is dense."""
    check_roots(graph, roots)
    gather = functools.partial(aggregate, graph, reduce=reduce, edge_weights=edge_weight)
    if reduce in ("max", "min"):  # These do not commute with the product.
        if not kit.is_dense(x):
            raise ValueError(
                f"{reduce} needs dense sources; convert x with .to_dense() or .toarray()"
            )
        out = kit.project(gather(x), w.weight, None)
    elif roots is x and w.self_weight is not None:
        products, root_products = kit.project_twice(x, w.weight, w.self_weight)
        out, roots = kit.add(gather(products), root_products), None
    elif reduce == "gcn" and roots is not x:
        out = gather((kit.project(x, w.weight, None), kit.project(roots, w.weight, None)))
    else:
        out = gather(kit.project(x, w.weight, None))
    return _finish(kit, conv, w, out, roots)


def _sources(kit: Toolkit, w: Weights, x: Features) -> Features:
    return x if w.projection is None else kit.relu(kit.project(x, *w.projection))


def _finish(kit: Toolkit, conv: Conv, w: Weights, out: Array, roots: Features | None) -> Array:
    """From rows of `aggregate(x) @ weight`, and the same nodes' own features."""
    if roots is not None and w.self_weight is not None:
        out = kit.add(out, kit.project(roots, w.self_weight, None))
    return _activate(kit, conv, out if w.bias is None else kit.add(out, w.bias))


def _activate(kit: Toolkit, conv: Conv, out: Array) -> Array:
    out = kit.normalize(out) if conv.normalize else out
    return kit.relu(out) if conv.activation else out


def convolve_in_chunks(
    kit: Toolkit, conv: Conv, rows: Callable[[slice], Features], chunks: Iterable[slice],
    messages: Array, gather: Callable[[Array], Array], out: Array | None,
) -> Array:  # fmt: skip
    """The layer, for features that are read a chunk at a time.

    `messages` is room for what each node sends, which `gather` reduces. With an `out` those are
    its inputs, which must be dense. Without one they are its products, which only sums allow.
    """
    chunks, w = list(chunks), conv._weights(0, 0)
    assert isinstance(w, Weights)
    for chunk in chunks:
        sources = _sources(kit, w, checked_input(kit, rows(chunk), w.weight, "x"))
        messages[chunk] = kit.project(sources, w.weight, None) if out is None else _dense(sources)
    reduced = gather(messages)
    del messages
    for chunk in chunks:
        found = reduced[chunk] if out is None else kit.project(reduced[chunk], w.weight, None)
        roots = (
            None if w.self_weight is None else checked_input(kit, rows(chunk), w.self_weight, "x")
        )
        (reduced if out is None else out)[chunk] = _finish(kit, conv, w, found, roots)
    return reduced if out is None else out


def _dense(x: Features) -> Array:
    return x.toarray() if hasattr(x, "toarray") else x
