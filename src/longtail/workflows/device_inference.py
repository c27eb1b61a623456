"""A loaded model over a whole graph on a GPU or an NPU, whether or not the graph fits there."""

import logging
from typing import Any

import numpy as np

from longtail.graph import Graph
from longtail.io.progress import Report
from longtail.layers.stack import layer_outputs
from longtail.models.gat import GATConv
from longtail.models.gcn import GCNConv
from longtail.models.stack import Stack
from longtail.runtime.backend import Backend
from longtail.workflows import layerwise
from longtail.workflows.device import can_stay_on
from longtail.workflows.device_layers import DeviceLayer
from longtail.workflows.large_arrays import allocate, chunks
from longtail.workflows.node_features import NodeFeatures, Scaling
from longtail.workflows.uploads import upload_features

logger = logging.getLogger(__name__)

_MATRICES_AT_ONCE = 4  # A layer's input and output, and the products of sparse features.


def embed_on_device(
    on: Backend, encoder: Stack, graph: Graph, features: NodeFeatures, folder: str, report: Report
) -> np.ndarray:
    """As `embed_nodes`. The graph, the features and the result are on the host."""
    layers = [DeviceLayer(on, encoder, index) for index in range(len(encoder.convs))]
    if layerwise.needs_dense(encoder.convs[0]):
        features = NodeFeatures(features.whole(folder, dense=True), Scaling())
    if can_stay_on(on, features.nbytes + _working_bytes(encoder, graph)):
        return _all_at_once(on, encoder, layers, graph, features, folder, report)
    logger.info(f"The graph is too large to stay on {on.name}: it goes there a block at a time")

    def by_blocks(index: int, x: Any) -> np.ndarray:
        """The output returns to the host, which gathers the next layer's sources."""
        x = NodeFeatures(x, Scaling()) if index else x
        out = allocate(graph.num_nodes, encoder._widths[index], folder)
        size = layerwise.row_bytes(encoder.convs[index], x, layerwise.widest(encoder, index))
        for nodes, block in layerwise.NodeBlocks(graph, size):
            report("Embedding", index + nodes.start / len(out), len(layers))
            sources = upload_features(on, x[block.sources])
            out[nodes] = on.download(layers[index](sources, block.to(on.name)))
        return out

    return layerwise.run_layer_by_layer(encoder, features, by_blocks, folder, report)


def _working_bytes(encoder: Stack, graph: Graph) -> int:
    width = max(layerwise.widest(encoder, index) for index in range(len(encoder.convs)))
    kept = sum(encoder._widths) if encoder._jk_mode in ("cat", "max") else 0
    copies = 1 + any(isinstance(conv, GCNConv | GATConv) for conv in encoder.convs)  # With loops.
    edges = copies * layerwise.BYTES_IN_AN_EDGE * graph.num_edges
    return edges + 4 * graph.num_nodes * (_MATRICES_AT_ONCE * width + kept)


def _all_at_once(
    on: Backend, encoder: Stack, layers: list[DeviceLayer], graph: Graph, features: NodeFeatures,
    folder: str, report: Report,
) -> np.ndarray:  # fmt: skip
    def layer(index: int, x: Any, graph: Graph) -> Any:
        report("Embedding", index, len(layers))
        return layers[index](x if index else upload_features(on, x.whole(folder)), graph)

    outputs = layer_outputs(layer, features, [graph.to(on.name)] * len(layers), encoder._jk_mode)
    out = allocate(graph.num_nodes, encoder.out_channels, folder)
    for chunk in chunks(len(out), sum(x.shape[1] for x in outputs)):
        out[chunk] = encoder._read_out(*(on.download(x[chunk]) for x in outputs))
    return out
