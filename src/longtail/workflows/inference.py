"""A loaded GraphSAGE over a whole graph, by layers, in bounded memory. The CPU needs no torch."""

import functools
from typing import Any

import numpy as np

from longtail.graph import Graph, aggregate
from longtail.io.progress import Report, silent
from longtail.layers.sage import convolve_in_chunks
from longtail.models import features as kit
from longtail.models.sage import GraphSAGE, SAGEConv
from longtail.runtime.backend import Backend
from longtail.workflows import torchrun
from longtail.workflows.device import is_host
from longtail.workflows.large_arrays import allocate, chunks, is_too_large
from longtail.workflows.node_features import NodeFeatures, Scaling


def embed_nodes(
    encoder: GraphSAGE, graph: Graph, features: NodeFeatures, folder: str, report: Report = silent,
    on: Backend | None = None,
) -> np.ndarray:  # fmt: skip
    """[nodes, out_channels]. Arrays too large for memory are nameless files in `folder`."""
    if torchrun.has_peers():
        from longtail.workflows.torchrun.inference import embed_on_ranks

        return embed_on_ranks(encoder, graph, features, folder, report)
    if on is not None and not is_host(on):
        from longtail.workflows.device_inference import embed_on_device

        return embed_on_device(on, encoder, graph, features, folder, report)
    x: Any = features
    for index, conv in enumerate(encoder.convs):
        report("Embedding", index, len(encoder.convs))
        x = _convolve(conv, graph, features if index == 0 else NodeFeatures(x, Scaling()), folder)
        if encoder.updates:
            hidden, x = x, allocate(len(x), len(encoder.updates[index][1]), folder)
            for chunk in chunks(*hidden.shape):
                x[chunk] = encoder._update(index, np.asarray(hidden[chunk], conv.weight.dtype))
    return x


def _convolve(conv: SAGEConv, graph: Graph, x: NodeFeatures, folder: str) -> np.ndarray:
    rows, width = x.shape[0], conv.weight.shape[1]
    if conv.aggr in ("max", "min"):
        return conv(x.whole(folder, dense=conv.projection is None), graph).astype("f", copy=False)
    if not x.is_lazy and not is_too_large(rows, width):
        return conv(x.whole(folder), graph).astype("f", copy=False)
    # These reductions commute with the product, so the features are needed only a chunk at a time.
    products, out = allocate(rows, width, folder), allocate(rows, width, folder)
    gather = functools.partial(aggregate, graph, reduce=conv.aggr, out=out)
    parts = chunks(rows, max(x.shape[1], width))
    return convolve_in_chunks(kit, conv, x.__getitem__, parts, products, gather, None)
