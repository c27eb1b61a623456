"""GCN's and GIN's weights for a block, from the degrees of the whole graph."""

import numpy as np

from longtail.graph.adjacency import Adjacency
from longtail.graph.order import EdgeOrder
from longtail.graph.sampling import arguments
from longtail.graph.sampling.blocks import Block
from longtail.graph.sampling.kernels import find_rows, row_tasks, take
from longtail.graph.structure import Graph
from longtail.graph.symmetric import Loops
from longtail.runtime.backend import Segments
from longtail.runtime.dispatch import HOST, host, uncompiled
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.segments.cache import cached


@uncompiled
def normalized_graph(block: Block, loops: Loops | None) -> Graph:
    """A graph shaped as `block.graph`, with loops, whose weighted sum estimates the whole graph's.

    A row's sampled edges stand for all of its edges. With all of them the sum is exact.
    """
    whole, (on, segments, *_) = _whole_graph(block), block.graph._adjacency
    return cached(
        on, segments, ("normalized", loops), lambda: _normalize(block, whole, loops).to(on.name)
    )


@uncompiled
def scaled_graph(block: Block) -> Graph:
    """`block.graph`, weighted so that a row's sum estimates its sum in the whole graph.

    A weighted or temporal sample is no uniform share of that, and stays as it is.
    """
    if block.times is not None or (block._origin is not None and block._origin.is_weighted):
        return block.graph
    whole, (on, segments, *_) = _whole_graph(block), block.graph._adjacency
    scaled = cached(on, segments, "scaled", lambda: _scale(block, whole))
    return block.graph if scaled is None else scaled


def _scale(block: Block, whole: Adjacency) -> Graph | None:
    """None if every edge was drawn."""
    _, segments, _, weights = block.graph.to(HOST)._adjacency
    degrees = find_rows(whole.segments, _ids(block, whole)[: segments.num_rows])[1]
    if (degrees == (drawn := np.diff(segments.indptr))).all():
        return None
    factors = np.repeat(degrees / np.maximum(drawn, 1), drawn)
    same = Segments(segments.indptr, segments.columns, segments.num_sources)
    products = factors if weights is None else factors * weights
    scaled = Adjacency(host(), same, EdgeOrder(segments.num_edges), products)
    return Graph._holding(scaled).to(block.graph.device)


def _ids(block: Block, whole: Adjacency) -> np.ndarray:
    ids = arguments.ids(block.sources, "block.sources", whole.segments.num_rows)
    if not block.graph.num_destinations <= block.graph.num_sources == ids.size:
        raise ValueError(f"block.sources has {ids.size} ids, but block.graph is {block.graph!r}")
    return ids


def _whole_graph(block: Block) -> Adjacency:
    origin = block._origin
    if block._rooted_graph is None:
        cause = "is heterogeneous, and has no one set of nodes"
    elif block.times is not None:
        cause = "was sampled by time, and those degrees count edges of the future"
    elif origin is None or origin.graph is None:
        cause = (
            "was pickled without its graph; sample it in this process or in its loader's workers"
        )
    elif origin.is_weighted:
        cause = "was sampled with weights, which would bias the sum"
    else:
        return origin.graph._on_host
    raise ValueError(
        f"GCN and GIN scale a sample by the whole graph's degrees, but this Block {cause}. "
        "SAGEConv and GATConv need none"
    )


@kernel
def _sum_rows(
    start: int, stop: int, worker: int,
    indptr: Pointer, columns: Pointer, weights: Pointer, replaces: bool,
    loop_weights: Pointer, degrees: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            weight = 1.0 if weights is None else weights[edge]
            if replaces and columns[edge] == row:
                loop_weights[row] = weight
            else:
                total += weight
        degrees[row] = total + loop_weights[row]


def _node_factors(whole: Adjacency, loops: Loops) -> tuple[np.ndarray, np.ndarray]:
    """Each node's 1 / sqrt(degree), and its loop's weight.

    `symmetric.normalized` finds the same, but keeps a copy of every edge.
    """
    segments = whole.segments
    loop_weights, degrees = np.full(segments.num_rows, loops.weight), np.empty(segments.num_rows)
    _sum_rows.run(
        row_tasks(segments.num_rows, segments.num_edges, edge_ns=1), segments.indptr,
        segments.columns, whole.weights, loops.replaces, loop_weights, degrees,
    )  # fmt: skip
    degrees[degrees == 0] = np.inf
    with np.errstate(invalid="ignore"):
        return degrees**-0.5, loop_weights


@kernel
def _weigh(
    start: int, stop: int, worker: int,
    indptr: Pointer, columns: Pointer, weights: Pointer, ids: Pointer, scales: Pointer,
    populations: Pointer, loop_weights: Pointer, has_loops: bool, replaces: bool,
    new_columns: Pointer, new_weights: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        first, end, shift = indptr[row], indptr[row + 1], row * has_loops
        factor = scales[row] * (populations[row] / max(end - first, 1))
        for edge in range(first, end):
            source = columns[edge]
            weight = 1.0 if weights is None else weights[edge]
            if replaces and ids[source] == ids[row]:  # By id, since a seed may have two rows.
                weight = 0.0
            new_columns[edge + shift] = source
            new_weights[edge + shift] = scales[source] * factor * weight
        if has_loops:
            new_columns[end + shift] = row
            new_weights[end + shift] = scales[row] * scales[row] * loop_weights[row]


def _normalize(block: Block, whole: Adjacency, loops: Loops | None) -> Graph:
    _, segments, _, weights = block.graph.to(HOST)._adjacency
    ids = _ids(block, whole)
    rows, has_loops, loops = segments.num_rows, loops is not None, loops or Loops(0.0, False)
    scales, loop_weights = cached(
        host(), whole.segments, ("node factors", loops), lambda: _node_factors(whole, loops)
    )
    size = segments.num_edges + rows * has_loops
    columns, products = np.empty(size, segments.columns.dtype), np.empty(size)
    _weigh.run(
        row_tasks(rows, size, edge_ns=3), segments.indptr, segments.columns, weights, ids,
        take(scales, ids), find_rows(whole.segments, ids[:rows])[1],
        take(loop_weights, ids[:rows]), has_loops, loops.replaces, columns, products,
    )  # fmt: skip
    indptr = segments.indptr + np.arange(rows + 1) * has_loops
    looped = Segments(indptr, columns, segments.num_sources)
    return Graph._holding(Adjacency(host(), looped, EdgeOrder(size), products))
