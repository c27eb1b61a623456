"""A GraphSAGE over a whole graph whose nodes are split over the ranks."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from longtail.distributed.neighbors import Neighbors
from longtail.distributed.ranks import Ranks
from longtail.graph import Graph
from longtail.io.progress import Report
from longtail.layers.sage import convolve_in_chunks
from longtail.models import features as kit
from longtail.models.sage import GraphSAGE, SAGEConv
from longtail.workflows.large_arrays import allocate, chunks
from longtail.workflows.torchrun.agreement import check_same

logger = logging.getLogger(__name__)


def embed_on_ranks(
    encoder: GraphSAGE, graph: Graph, features: Any, folder: str, report: Report
) -> np.ndarray:
    """As `embed_nodes`, on rank 0. The other ranks get no rows. It is the last exchange."""
    ranks = Ranks.of()
    shapes = [conv.weight.shape for conv in encoder.convs]
    sizes = {"the edges": graph.num_edges, "the features": features.shape, "the layers": shapes}
    check_same(ranks, sizes)
    widest = max(conv.weight.shape[_multiplies_first(conv)] for conv in encoder.convs)
    neighbors = Neighbors(graph, widest, ranks)
    edges = np.diff(graph.indptr[neighbors.bounds])
    logger.info(f"Embedding on {ranks.size} ranks, of {edges.min():,} to {edges.max():,} edges")
    x, first = features, neighbors.nodes.start
    for index, conv in enumerate(encoder.convs):
        report("Embedding", index, len(encoder.convs))
        x, first = encoder._update(index, _convolve(conv, neighbors, x, first)), 0
    return _collect(x.astype(np.float32, copy=False), neighbors.bounds, ranks, folder)


def _multiplies_first(conv: SAGEConv) -> bool:
    """Sums commute with the product, so the narrower of its two sides can be what travels."""
    return conv.aggr not in ("max", "min") and conv.weight.shape[1] < conv.weight.shape[0]


def _convolve(conv: SAGEConv, neighbors: Neighbors, x: Any, first: int) -> np.ndarray:
    """This rank's rows of the layer's output. Its input rows are those of `x` from `first` on."""
    count, dtype, is_early = len(neighbors.nodes), conv.weight.dtype, _multiplies_first(conv)
    return convolve_in_chunks(
        kit, conv, lambda part: x[first + part.start : first + part.stop],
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
            arrived = ranks.swap(torch.from_numpy(rows[part][: sent[0]]), sent, received)
            out[first + part.start : first + part.stop] = arrived.numpy()
    ranks.gather(None)  # Nobody hangs up before all has arrived.
    ranks.leave()  # Rank 0 may take longer over its files than the others could wait.
    return out
