"""GINConv."""

from typing import Any, Protocol

from longtail.graph import aggregate
from longtail.graph.sampling.normalized import scaled_graph
from longtail.layers.inputs import Size, read_inputs
from longtail.layers.toolkit import Affine, Array, Toolkit, apply_linear

REDUCTIONS = ("sum", "mean", "max", "min")


class Conv(Protocol):
    """PyG's attributes."""

    aggr: Any  # "add", or one of `REDUCTIONS`.
    eps: Array  # [1]
    nn: Any  # For `Toolkit.split_first_linear`.


def describe(conv: Conv) -> dict[str, Any]:
    """A layer's options in a saved model, but for `nn`."""
    return {"aggr": "sum" if conv.aggr == "add" else conv.aggr}


def gin_conv(
    kit: Toolkit, conv: Conv, x: Any, edges: Any, size: Size | None, gathered: bool
) -> Array:
    call = read_inputs(kit, x, edges, size, None, gathered)
    x, roots, reduce = call.x, call.roots, "sum" if conv.aggr == "add" else conv.aggr
    if roots is not None and roots.shape[1] != x.shape[1]:
        raise ValueError(
            f"GINConv adds x[0] and x[1], but their widths are {x.shape[1]} and {roots.shape[1]}"
        )
    is_dense = kit.is_dense(x) and (roots is None or kit.is_dense(roots))
    # A sum commutes with the product that `nn` begins with, so the narrower rows are gathered.
    found = kit.split_first_linear(conv.nn, x.shape[1]) if reduce in ("sum", "mean") else None
    (first, rest), bias = found or (None, conv.nn), None
    if first is not None and (not is_dense or _gathers_less(kit, first.weight, x)):
        product, bias, first = Affine(first.weight, None), first.bias, None
        x = apply_linear(kit, product, x, "x")
        if roots is not None:
            roots = x if roots is call.x else apply_linear(kit, product, roots, "x[1]")
    elif is_dense:
        x = kit.cast(x, conv.eps, "x")
        roots = None if roots is None else x if roots is call.x else kit.cast(roots, x, "x[1]")
    else:
        raise ValueError(
            "GINConv takes sparse features only with a sum or a mean, and an nn that begins with "
            "a plain Linear and has no hooks; convert them with .to_dense() or .toarray()"
        )
    graph = scaled_graph(edges) if call.is_block and reduce == "sum" else call.graph
    out = aggregate(graph, x, reduce=reduce, edge_weights=call.edge_weight)
    if roots is not None:
        out = kit.add_scaled(out, call.of_destinations(kit, roots), 1 + conv.eps[0])
    if first is not None:  # `nn` would compute the weight again: a second step of a spectral norm.
        out = apply_linear(kit, first, out, "x")
    return rest(out if bias is None else kit.accumulate(out, bias))


def _gathers_less(kit: Toolkit, weight: Array, x: Array) -> bool:
    """Whether the product should come first. The weight's gradient then crosses the edges too."""
    passes = 2 if kit.needs_gradient(weight) and not kit.needs_gradient(x) else 1
    return passes * weight.shape[0 if kit.TRANSPOSED else 1] < x.shape[1]
