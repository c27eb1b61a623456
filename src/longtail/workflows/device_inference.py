"""A loaded GraphSAGE over a whole graph on a GPU or an NPU, whether or not the graph fits there."""

import logging
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from longtail.graph import Block, Graph, NeighborSampler
from longtail.io.progress import Report
from longtail.layers.sage import Weights, after_conv, sage_conv
from longtail.models.sage import GraphSAGE
from longtail.nn import features as kit
from longtail.runtime.backend import Backend
from longtail.workflows.device import can_stay_on
from longtail.workflows.large_arrays import allocate, chunks
from longtail.workflows.node_features import NodeFeatures, Scaling
from longtail.workflows.uploads import upload, upload_features

logger = logging.getLogger(__name__)

_BYTES_IN_A_BLOCK = 1 << 28
_MATRICES_AT_ONCE = 4  # A layer's input and output, and the products of sparse features.
_BYTES_IN_AN_EDGE = 24  # Its source, its weight and its place in the input, at their widest.


class _Layer:
    """One of the encoder's layers with its weights on the device, in float32 and torch's order."""

    def __init__(self, on: Backend, encoder: GraphSAGE, index: int) -> None:
        def moved(values: np.ndarray) -> Tensor:
            return upload(on, np.ascontiguousarray(values.T, np.float32))

        conv = encoder.convs[index]
        self.aggr, self.normalize, self.activation = conv.aggr, conv.normalize, conv.activation
        own, bias = (None if v is None else moved(v) for v in (conv.self_weight, conv.bias))
        projection = conv.projection and (moved(conv.projection[0]), moved(conv.projection[1]))
        self._parameters = Weights(moved(conv.weight), own, bias, projection)
        self._update = list(map(moved, encoder.updates[index])) if encoder.updates else []
        self._act = kit.relu if encoder.activation else None
        self._is_last = index == len(encoder.convs) - 1
        self.width = len(self._update[0] if self._update else self._parameters.weight)
        # The projected sources are dense, even where the features are not.
        self.widest = max(self.width, conv.weight.shape[1], len(projection[0]) if projection else 0)

    def __call__(self, x: kit.Features, graph: Graph | Block) -> Tensor:
        update = (lambda x: kit.project(x, *self._update)) if self._update else None
        x = sage_conv(kit, self, x, graph, None, None, True)
        return after_conv(x, True, self._act, update, self._is_last)

    def _weights(self, width: int, root_width: int | None) -> Weights:
        return self._parameters


def embed_on_device(
    on: Backend, encoder: GraphSAGE, graph: Graph, features: NodeFeatures, folder: str,
    report: Report,
) -> np.ndarray:  # fmt: skip
    """As `embed_nodes`. The graph, the features and the result are on the host."""
    layers = [_Layer(on, encoder, index) for index in range(len(encoder.convs))]
    if encoder.convs[0].aggr in ("max", "min") and encoder.convs[0].projection is None:
        features = NodeFeatures(features.whole(folder, dense=True), Scaling())
    rows = _MATRICES_AT_ONCE * 4 * graph.num_nodes * max(layer.widest for layer in layers)
    if can_stay_on(on, features.nbytes + _BYTES_IN_AN_EDGE * graph.num_edges + rows):
        return _all_at_once(on, layers, graph, features, folder, report)
    logger.info(f"The graph is too large to stay on {on.name}: it goes there a block at a time")
    return _by_blocks(on, layers, graph, features, folder, report)


def _all_at_once(
    on: Backend, layers: list[_Layer], graph: Graph, features: NodeFeatures, folder: str,
    report: Report,
) -> np.ndarray:  # fmt: skip
    graph, x = graph.to(on.name), upload_features(on, features.whole(folder))
    for index, layer in enumerate(layers):
        report("Embedding", index, len(layers))
        x = layer(x, graph)
    out = allocate(graph.num_nodes, layers[-1].width, folder)
    for chunk in chunks(*out.shape):
        out[chunk] = on.download(x[chunk])
    return out


def _by_blocks(
    on: Backend, layers: list[_Layer], graph: Graph, x: NodeFeatures, folder: str, report: Report
) -> np.ndarray:
    """Each layer's output returns to the host, which gathers the next one's sources."""
    all_neighbours, count = NeighborSampler(graph, [-1]), graph.num_nodes
    for index, layer in enumerate(layers):
        out = allocate(count, layer.width, folder)
        row_bytes = x.nbytes // count + 4 * layer.widest + _BYTES_IN_AN_EDGE
        for nodes in _ranges(graph, _BYTES_IN_A_BLOCK // row_bytes):
            report("Embedding", index + nodes.start / count, len(layers))
            (block,) = all_neighbours.sample(np.arange(nodes.start, nodes.stop))
            sources = upload_features(on, x[block.sources])
            out[nodes] = on.download(layer(sources, block.to(on.name)))
        x = NodeFeatures(out, Scaling())
    return out


def _ranges(graph: Graph, most_sources: int) -> Iterator[slice]:
    """Consecutive nodes that read at most so many rows. A hub that reads more is on its own."""
    rows_before, start = graph.indptr + np.arange(graph.num_nodes + 1), 0
    while start < graph.num_nodes:
        stop = int(rows_before.searchsorted(rows_before[start] + most_sources, "right")) - 1
        yield slice(start, stop := max(stop, start + 1))
        start = stop
