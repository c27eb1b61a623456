"""From the ends of edges, as node numbers, to a Graph with the direction that was asked for."""

import logging

import numpy as np
import pyarrow as pa

from longtail.graph import Graph

logger = logging.getLogger(__name__)


def build_graph(
    file: str, src: np.ndarray, dst: np.ndarray, weights: np.ndarray | None, count: int, *,
    undirected: bool, keep_repeats: bool,
) -> Graph:  # fmt: skip
    listed, merge = len(src), undirected and not keep_repeats
    if undirected and keep_repeats:
        src, dst = np.concatenate([src, dst]), np.concatenate([dst, src])
        weights = None if weights is None else np.tile(weights, 2)
    elif undirected and weights is not None:
        # A mean, so that listing an edge in both directions does not double its weight.
        keys = pair_keys(np.minimum(src, dst), np.maximum(src, dst), count)
        _, first, pair, copies = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        src, dst = src[first], dst[first]
        weights = (np.bincount(pair, weights) / copies).astype(np.float32)
    graph = Graph.from_edges(
        src, dst, num_nodes=count, weights=weights, undirected=merge, coalesce=merge
    )
    how = f"{graph.num_edges:,} with their reverses" if undirected else "kept as they are"
    if merge:
        pairs = (graph.num_edges + len(np.unique(src[src == dst]))) // 2
        how += f", after merging {listed - pairs:,} that repeat a pair" if listed > pairs else ""
    logger.info(f"{file}: {count:,} nodes, and {listed:,} edges listed: {how}")
    return graph


def require_symmetry(
    file: str, src: np.ndarray, dst: np.ndarray, nodes: pa.Array, advice: str
) -> None:
    forward, backward = pair_keys(src, dst, len(nodes)), pair_keys(dst, src, len(nodes))
    forward.sort()
    backward.sort()
    differs = forward != backward
    if not differs.any():
        return
    index = differs.argmax()
    a, b = divmod(int(min(forward[index], backward[index])), len(nodes))
    a, b = (a, b) if forward[index] < backward[index] else (b, a)
    raise ValueError(
        f"{file} is not symmetric: the edge {nodes[a].as_py()!r} -> {nodes[b].as_py()!r} has no "
        "reverse to match it. Pass --undirected to add the reverses, or --directed to keep the "
        f"edges as they are{advice}"
    )


def pair_keys(first: np.ndarray, second: np.ndarray, num_nodes: int) -> np.ndarray:
    keys = first.astype(np.uint64)
    keys *= np.uint64(num_nodes)
    return np.add(keys, second, out=keys, dtype=np.uint64, casting="unsafe")
