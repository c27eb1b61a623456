"""A loaded model over a whole graph whose nodes are split over the ranks."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from longtail.distributed.neighbors import ShardedAggregator, split_by_edges
from longtail.distributed.ranks import Ranks
from longtail.distributed.routing import route
from longtail.graph import Graph
from longtail.io.progress import Report
from longtail.layers.sage import convolve_in_chunks
from longtail.models import numpy_toolkit
from longtail.models.sage import SAGEConv
from longtail.models.stack import Stack, widths_of
from longtail.runtime.dispatch import host
from longtail.workflows.large_arrays import allocate, chunks
from longtail.workflows.layerwise import (
    NodeBlocks,
    apply_steps_after,
    dense_for,
    row_bytes,
    run_layer_by_layer,
)
from longtail.workflows.torchrun.agreement import check_same

logger = logging.getLogger(__name__)


def embed_on_ranks(
    encoder: Stack, graph: Graph, features: Any, folder: str, report: Report
) -> np.ndarray:
    """As `embed_nodes`, on rank 0. The other ranks get no rows. It is the last exchange."""
    ranks, layers = Ranks.of(), repr(encoder)  # That has the shapes of its tensors.
    sizes = {"the edges": graph.num_edges, "the features": features.shape, "the layers": layers}
    check_same(ranks, sizes)
    bounds = split_by_edges(graph.indptr, ranks.size)
    sages = [conv for conv in encoder.convs if isinstance(conv, SAGEConv)]
    if sages:
        widest = max(conv.weight.shape[_multiplies_first(conv)] for conv in sages)
        neighbors = ShardedAggregator(graph, widest, ranks)
    edges = np.diff(graph.indptr[bounds])
    logger.info(f"Embedding on {ranks.size} ranks, of {edges.min():,} to {edges.max():,} edges")

    def layer(index: int, x: Any) -> np.ndarray:
        if isinstance(conv := encoder.convs[index], SAGEConv):
            x = _convolve(conv, neighbors, x, 0 if index else neighbors.nodes.start)
        else:
            with ranks.task("a layer over blocks"):
                x = _by_blocks(conv, graph, x, index == 0, bounds, ranks, folder)
        return apply_steps_after(encoder, index, x, folder)

    rows = run_layer_by_layer(encoder, features, layer, folder, report)
    return _collect(rows.astype(np.float32, copy=False), bounds, ranks, folder)


def _by_blocks(
    conv: Any, graph: Graph, x: Any, is_whole: bool, bounds: np.ndarray, ranks: Ranks, folder: str
) -> np.ndarray:
    """This rank's rows of the layer's output. `x` has every node's row, or only this rank's."""
    nodes, (inputs, *widths) = range(*bounds[ranks.rank : ranks.rank + 2]), widths_of(conv)
    size = row_bytes(conv, x, max(widths)) if is_whole else 4 * (inputs + max(widths))
    blocks, out = NodeBlocks(graph, size, nodes), allocate(len(nodes), widths[-1], folder)
    rounds = max(ranks.gather(len(blocks)))
    for part, block in blocks:
        rows = x[block.sources] if is_whole else _fetch(x, block.sources, bounds, ranks)
        out[part.start - nodes.start : part.stop - nodes.start] = conv(dense_for(conv, rows), block)
    for _ in range(0 if is_whole else rounds - len(blocks)):  # The others still need its rows.
        _fetch(x, np.empty(0, np.int64), bounds, ranks)
    return out


def _fetch(local_rows: np.ndarray, ids: np.ndarray, bounds: np.ndarray, ranks: Ranks) -> np.ndarray:
    """Those nodes' rows, from the ranks that hold them. Every rank calls."""
    wanted, counts, inverse = route(host(), ids, bounds)
    served, sent, _ = ranks.all_to_all_unsized(wanted, counts)
    rows = torch.from_numpy(np.asarray(local_rows[served.numpy()], np.float32))
    return ranks.all_to_all(rows, sent, counts).numpy()[inverse.numpy()]


def _multiplies_first(conv: SAGEConv) -> bool:
    """Sums commute with the product, so the narrower of its two sides can be what travels."""
    return conv.aggr not in ("max", "min") and conv.weight.shape[1] < conv.weight.shape[0]


def _convolve(conv: SAGEConv, neighbors: ShardedAggregator, x: Any, first: int) -> np.ndarray:
    """This rank's rows of the layer's output. Its input rows are those of `x` from `first` on."""
    count, dtype, is_early = len(neighbors.nodes), conv.weight.dtype, _multiplies_first(conv)
    return convolve_in_chunks(
        numpy_toolkit, conv, lambda part: x[first + part.start : first + part.stop],
        chunks(count, max(conv.weight.shape)),
        np.empty((count, conv.weight.shape[is_early]), dtype),
        lambda sent: neighbors.reduce(sent, conv.aggr),
        None if is_early else np.empty((count, conv.weight.shape[1]), dtype),
    )  # fmt: skip


def _collect(rows: np.ndarray, bounds: np.ndarray, ranks: Ranks, folder: str) -> np.ndarray:
    width = rows.shape[1]
    out = allocate(int(bounds[-1]) if ranks.rank == 0 else 0, width, folder)
    for sender, (first, stop) in enumerate(pairwise(bounds.tolist())):
        for part in chunks(stop - first, width):
            size, sent, received = part.stop - part.start, [0] * ranks.size, [0] * ranks.size
            sent[0], received[sender] = size * (ranks.rank == sender), size * (ranks.rank == 0)
            arrived = ranks.all_to_all(torch.from_numpy(rows[part][: sent[0]]), sent, received)
            out[first + part.start : first + part.stop] = arrived.numpy()
    ranks.gather(None)  # Nobody hangs up before all has arrived.
    ranks.leave()  # Rank 0 may take longer over its files than the others could wait.
    return out
