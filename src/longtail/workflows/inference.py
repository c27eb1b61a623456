"""A loaded model over a whole graph, by layers, in bounded memory. The CPU needs no torch."""

import functools
from typing import Any

import numpy as np

from longtail.graph import Graph, aggregate
from longtail.io.progress import Report, silent
from longtail.layers.sage import convolve_in_chunks
from longtail.models import numpy_toolkit
from longtail.models.sage import SAGEConv
from longtail.models.stack import Stack, widths_of
from longtail.runtime.backend import Backend
from longtail.workflows import torchrun
from longtail.workflows.device import is_host
from longtail.workflows.large_arrays import allocate, chunks, is_too_large
from longtail.workflows.layerwise import (
    NodeBlocks,
    apply_steps_after,
    dense_for,
    needs_dense,
    row_bytes,
    run_layer_by_layer,
)
from longtail.workflows.node_features import NodeFeatures, Scaling

_VALUES_IN_AN_EDGE = 4  # GCN and GAT keep a copy of the edges, with their loops and weights.


def embed_nodes(
    encoder: Stack, graph: Graph, features: NodeFeatures, folder: str, report: Report = silent,
    on: Backend | None = None,
) -> np.ndarray:  # fmt: skip
    """[nodes, out_channels]. Arrays too large for memory are nameless files in `folder`."""
    if torchrun.has_peers():
        from longtail.workflows.torchrun.inference import embed_on_ranks

        return embed_on_ranks(encoder, graph, features, folder, report)
    if on is not None and not is_host(on):
        from longtail.workflows.device_inference import embed_on_device

        return embed_on_device(on, encoder, graph, features, folder, report)

    def layer(index: int, x: Any) -> np.ndarray:
        conv, x = encoder.convs[index], NodeFeatures(x, Scaling()) if index else x
        convolve = _run_sage if isinstance(conv, SAGEConv) else _run_any
        return apply_steps_after(encoder, index, convolve(conv, graph, x, folder), folder)

    return run_layer_by_layer(encoder, features, layer, folder, report)


def _run_any(conv: Any, graph: Graph, x: NodeFeatures, folder: str) -> np.ndarray:
    """At once if that takes no large array, and otherwise a block at a time."""
    rows, (inputs, *widths) = x.shape[0], widths_of(conv)
    is_copied = x.is_lazy or needs_dense(conv)
    is_large = is_too_large(rows, max(*widths, inputs * is_copied))
    if not is_large and not is_too_large(graph.num_edges, _VALUES_IN_AN_EDGE):
        return conv(x.whole(folder, dense=needs_dense(conv)), graph).astype("f", copy=False)
    out = allocate(rows, widths[-1], folder)
    for nodes, block in NodeBlocks(graph, row_bytes(conv, x, max(widths))):
        out[nodes] = conv(dense_for(conv, x[block.sources]), block)
    return out


def _run_sage(conv: SAGEConv, graph: Graph, x: NodeFeatures, folder: str) -> np.ndarray:
    rows, width = x.shape[0], conv.weight.shape[1]
    if conv.aggr in ("max", "min"):
        return conv(x.whole(folder, dense=needs_dense(conv)), graph).astype("f", copy=False)
    if not x.is_lazy and not is_too_large(rows, width):
        return conv(x.whole(folder), graph).astype("f", copy=False)
    # These reductions commute with the product, so the features are needed only a chunk at a time.
    products, out = allocate(rows, width, folder), allocate(rows, width, folder)
    gather = functools.partial(aggregate, graph, reduce=conv.aggr, out=out)
    parts = chunks(rows, max(x.shape[1], width))
    return convolve_in_chunks(numpy_toolkit, conv, x.__getitem__, parts, products, gather, None)
