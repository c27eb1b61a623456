"""GATConv."""

from typing import Any, Protocol

import numpy as np

from longtail.graph import Block, Graph, attend
from longtail.layers import gat_edges
from longtail.layers.inputs import LayerInputs, Size, read_inputs
from longtail.layers.toolkit import (
    Affine,
    Array,
    Features,
    Submodule,
    Toolkit,
    apply_linear,
    checked_input,
)
from longtail.runtime.dispatch import HOST, uncompiled

ATTENTION_VECTORS = ("att_src", "att_dst", "att_edge")


class Conv(Protocol):
    """PyG's attributes. The inner layers are for `Toolkit.unwrap_linear`, or None."""

    heads: int
    out_channels: int
    concat: bool
    negative_slope: float
    dropout: float
    training: bool
    add_self_loops: bool
    fill_value: Any  # A number, an array, or one of `gat_edges.FILLS`.
    lin: Any
    lin_src: Any
    lin_dst: Any
    lin_edge: Any
    res: Any
    att_src: Array  # [1, heads, out_channels]
    att_dst: Array
    att_edge: Array | None
    bias: Array | None


def describe(conv: Conv) -> dict[str, Any]:
    """A layer's options in a saved model."""
    fill = conv.fill_value
    return {
        "concat": bool(conv.concat),
        "negative_slope": float(conv.negative_slope),
        "add_self_loops": bool(conv.add_self_loops),
        "fill_value": fill.tolist() if hasattr(fill, "tolist") else fill,
    }


def gat_conv(
    kit: Toolkit, conv: Conv, x: Any, edges: Any, edge_attr: Any, size: Size | None,
    return_attention_weights: bool | None, gathered: bool,
) -> Any:  # fmt: skip
    """The output, or with `return_attention_weights` (output, (edge_index, weights))."""
    if edge_attr is not None and conv.lin_edge is None:
        edge_attr = None  # As in PyG.
    if kit.is_matrix(edges):
        if return_attention_weights:
            raise ValueError(
                "return_attention_weights does not fit a sparse matrix; pass an edge_index or a "
                "Graph, or use longtail.pyg.GATConv"
            )
        if conv.add_self_loops and edge_attr is None:
            edges = kit.coalesce(edges)  # As PyG does in adding the loops.
    call = read_inputs(kit, x, edges, size, None, gathered)
    if call.is_block and edges._has_repeats and conv.add_self_loops:
        call = call._replace(graph=_with_marked_loops(edges))
    inputs = _messages_and_scores(kit, conv, call)
    share = float(conv.dropout) if conv.training else 0.0
    options = attend.Options(float(conv.negative_slope), share, bool(conv.add_self_loops))
    if edge_attr is None and not return_attention_weights:
        out = attend.apply(call.graph, inputs, options, kit.draw_seed() if share else None)
        return _finish(kit, conv, call, out)

    edge_list = gat_edges.edge_pairs(kit, call.graph, options.self_loops)
    edge_scores = None
    if edge_attr is not None:
        rows = gat_edges.features(kit, call.graph, edge_list, edge_attr, conv.fill_value)
        lin = kit.unwrap_linear(conv.lin_edge, rows.shape[1])
        edge_scores = _scores(kit, conv.att_edge, lin, rows, "edge_attr")
    out, weights = gat_edges.attention(kit, edge_list, inputs, edge_scores, options)
    out = _finish(kit, conv, call, out)
    if not return_attention_weights:
        return out
    return out, gat_edges.without_replaced_loops(edge_list, weights)


@uncompiled
def _with_marked_loops(block: Block) -> Graph:
    """A seed that was drawn twice has two rows. Each must know its loops, to replace them."""
    graph, ids = block.graph.to(HOST), np.asarray(block.sources)
    rows = np.repeat(np.arange(graph.num_destinations), np.diff(graph.indptr))
    columns = np.where(ids[graph.indices] == ids[rows], rows, graph.indices)
    return Graph.from_csr(graph.indptr, columns, num_sources=len(ids)).to(block.graph.device)


def _messages_and_scores(kit: Toolkit, conv: Conv, call: LayerInputs) -> attend.Inputs:
    x, roots, heads, shared = call.x, call.roots, conv.heads, conv.lin
    lin = kit.unwrap_linear(conv.lin_src if shared is None else shared, x.shape[1])
    messages = apply_linear(kit, lin, x, "x")
    if roots is x and shared is not None:
        both = _scores(kit, kit.concatenate([conv.att_src, conv.att_dst]), lin, x, "x", messages)
        of_sources, of_roots = kit.halves(both)
        of_roots = call.of_destinations(kit, of_roots)
    else:
        of_sources = _scores(kit, conv.att_src, lin, x, "x", messages)
        if roots is None:
            of_roots = kit.zeros((call.graph.num_destinations, heads), of_sources)
        else:
            lin = kit.unwrap_linear(conv.lin_dst if shared is None else shared, roots.shape[1])
            of_roots = _scores(kit, conv.att_dst, lin, call.of_destinations(kit, roots), "x[1]")
    messages = messages.reshape(messages.shape[0], heads, conv.out_channels)
    return attend.Inputs(messages, of_sources, of_roots)


def _scores(
    kit: Toolkit, vectors: Array, lin: Affine | Submodule, x: Features, name: str,
    mapped: Array | None = None,
) -> Array:  # fmt: skip
    """[rows, count * heads]: each head of `lin(x)` times [count, heads, width] vectors.

    It is one thin product, of `x` or of `mapped`, which is `lin(x)` if the caller has that.
    """
    count, heads, width = vectors.shape
    is_cheaper = mapped is None or (kit.is_dense(x) and x.shape[1] <= heads * width)
    if is_cheaper and isinstance(lin, Affine) and lin.bias is None:
        weight = lin.weight if kit.TRANSPOSED else lin.weight.T
        folded = (vectors[..., None] * weight.reshape(heads, width, weight.shape[1])).sum(2)
        matrix = folded.reshape(count * heads, weight.shape[1])
        return kit.project_wide(checked_input(kit, x, lin.weight, name), matrix)
    mapped = apply_linear(kit, lin, x, name) if mapped is None else mapped
    blocks = vectors[:, :, None] * kit.eye(heads, vectors)[:, :, None]  # Block diagonal.
    return kit.project_wide(mapped, blocks.reshape(count * heads, heads * width))


def _finish(kit: Toolkit, conv: Conv, call: LayerInputs, out: Array) -> Array:
    """From [destinations, heads, width]. Sums go in place, before any view is taken."""
    heads, width, res, bias = conv.heads, conv.out_channels, conv.res, conv.bias
    if not conv.concat and heads > 1:
        out, heads = out.mean(1), 1
    if res is not None and call.roots is not None:
        roots = call.of_destinations(kit, call.roots)
        added = apply_linear(kit, kit.unwrap_linear(res, roots.shape[1]), roots, "x")
        out = kit.accumulate(out, added.reshape(out.shape))
    if bias is not None:
        out = kit.accumulate(out, bias.reshape(out.shape[1:]))
    return out.reshape(out.shape[0], heads * width)
