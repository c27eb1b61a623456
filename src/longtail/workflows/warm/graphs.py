"""Requests for graph layers and models."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from longtail.graph import Graph, NeighborSampler
from longtail.models.gat import GATConv
from longtail.models.hetero import HeteroSAGEConv
from longtail.models.sage import SAGEConv
from longtail.models.stack import Stack, widths_of
from longtail.runtime.host import LINE_BYTES
from longtail.workflows.warm.requests import Request

# A layer gathers before it multiplies where edges are few, and afterwards where they are many.
_DEGREES = (1, 32)
_FANOUT = 16


def graph_requests(layer: Any, nodes: int) -> Iterator[Request]:
    convs = layer.convs if isinstance(layer, Stack) else [layer]
    width, root_width = _input_widths(convs[0])
    roots = np.zeros((nodes, root_width), np.float32)
    for degree in _DEGREES:
        edges = _edges(nodes, degree)
        ones = np.ones(edges.shape[1], np.float32)
        for weights in (None, ones):
            graph = Graph.from_edges(*edges, num_nodes=nodes, weights=weights)
            for x in _features(nodes, width):
                yield partial(layer, x, graph)
            yield from _sampled(layer, graph, len(convs), width)
            if not isinstance(layer, Stack):
                for few in (nodes, nodes // _FANOUT + 1):
                    yield from _bipartite(layer, edges, weights, width, roots[:few])
        x = next(_features(nodes, width))
        x = (x, roots) if width != root_width else x
        matrix = scipy.sparse.csr_array((ones, (edges[1], edges[0])), (nodes, nodes))
        for form in (edges, edges.astype(np.int32), matrix, matrix.astype(np.float64)):
            yield partial(layer, x, form)
            yield partial(layer, x, form, edge_weight=ones)
        if isinstance(layer, GATConv):
            yield partial(layer, x, edges, return_attention_weights=True)
            if layer.lin_edge is not None:
                attributes = np.zeros((len(ones), len(layer.lin_edge.weight)), np.float32)
                yield partial(layer, x, edges, attributes)


def hetero_requests(layer: HeteroSAGEConv, nodes: int) -> Iterator[Request]:
    widths = {}
    for (source, _, destination), conv in layer.convs.items():
        yield from graph_requests(conv, nodes)
        widths[source], root_width = _input_widths(conv)
        widths.setdefault(destination, root_width)
    x = {kind: np.zeros((nodes, width), np.float32) for kind, width in widths.items()}
    graphs = dict.fromkeys(layer.relations, Graph.from_edges(*_edges(nodes, 1), num_nodes=nodes))
    yield partial(layer, x, graphs)
    sampler = NeighborSampler(graphs, [_FANOUT])
    (block,) = sampler.sample({relation[2]: np.arange(nodes) for relation in graphs})
    yield partial(layer, x, block, gathered=False)


def _input_widths(conv: Any) -> tuple[int, int]:
    """Of the sources' features, and of the destinations'."""
    width = widths_of(conv)[0]
    if isinstance(conv, SAGEConv) and conv.self_weight is not None:
        return width, len(conv.self_weight)
    if isinstance(conv, GATConv) and conv.lin_dst is not None:
        return width, len(conv.lin_dst.weight)
    return width, width


def _edges(nodes: int, degree: int) -> np.ndarray:
    """[2, edges]: random ones, and one from every node to node 0, since hubs have kernels too."""
    scattered = np.random.default_rng(0).integers(nodes, size=(2, nodes * degree))
    return np.concatenate([scattered, [np.arange(nodes), np.zeros(nodes, np.int64)]], axis=1)


def _features(nodes: int, width: int) -> Iterator[Any]:
    """A matrix that starts on a cache line, one that does not, and a sparse one."""
    memory = np.zeros(nodes * width + LINE_BYTES, np.float32)
    aligned = -memory.ctypes.data % LINE_BYTES // memory.itemsize
    for start in (aligned, aligned + 4):
        yield memory[start : start + nodes * width].reshape(nodes, width)
    yield scipy.sparse.eye_array(nodes, width, dtype=np.float32, format="csr")


def _sampled(layer: Any, graph: Graph, hops: int, width: int) -> Iterator[Request]:
    nodes = graph.num_nodes
    for fanout, seeds in ((-1, nodes), (-1, 1), (_FANOUT, nodes // _FANOUT + 1), (2, 1)):
        blocks = NeighborSampler(graph, [fanout] * hops).sample(np.arange(seeds))
        for rows, gathered in ((nodes, False), (len(blocks[0].sources), True)):
            for x in _features(rows, width):
                edges = blocks if isinstance(layer, Stack) else blocks[0]
                yield partial(layer, x, edges, gathered=gathered)


def _bipartite(
    layer: Any, edges: np.ndarray, weights: np.ndarray | None, width: int, roots: np.ndarray
) -> Iterator[Request]:
    size, kept = (int(edges[0].max()) + 1, len(roots)), edges[1] < len(roots)
    weights = None if weights is None else weights[kept]
    graph = Graph.from_edges(*edges[:, kept], num_nodes=size, weights=weights)
    for x in _features(size[0], width):
        yield partial(layer, (x, roots), graph)
