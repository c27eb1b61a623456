"""Edges as pairs of nodes, so that an edge, its reverse and its repeats are one thing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from longtail.graph import Graph
from longtail.io.building import pair_keys
from longtail.io.graphs import GraphData, ListedEdges
from longtail.runtime.arrays import index_type

UP, DOWN = 1, 2  # From the lower node to the higher, and back.
BOTH = UP | DOWN


@dataclass(frozen=True)
class Links:
    """Distinct pairs of two nodes, in ascending order."""

    num_nodes: int
    low: np.ndarray
    high: np.ndarray
    directions: np.ndarray  # uint8: the edges of the pair that are there to predict.
    weights: np.ndarray | None

    def __len__(self) -> int:
        return len(self.low)

    def take(self, pairs: np.ndarray) -> "Links":
        weights = None if self.weights is None else self.weights[pairs]
        ends = self.low[pairs], self.high[pairs]
        return Links(self.num_nodes, *ends, self.directions[pairs], weights)

    def edges(self) -> ListedEdges:
        up, down = self.directions & UP > 0, self.directions & DOWN > 0
        src, dst = np.r_[self.low[up], self.high[down]], np.r_[self.high[up], self.low[down]]
        weights = None if self.weights is None else np.r_[self.weights[up], self.weights[down]]
        return ListedEdges(src, dst, None, weights)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of edges into each node."""
        return np.bincount(self.edges().dst, minlength=self.num_nodes)

    @cached_property
    def known(self) -> Graph:
        """Row v lists the destinations that v has an edge to."""
        src, dst, *_ = self.edges()
        return Graph.from_edges(dst, src, num_nodes=self.num_nodes)

    def messages(self) -> Graph:
        """Every pair both ways. Its weight is divided by the root of each node's total weight."""
        low, high, weights = self.low, self.high, self.weights
        totals = sum(np.bincount(end, weights, self.num_nodes) for end in (low, high))
        factors = (np.where(totals > 0, totals, np.inf) ** -0.5).astype(np.float32)
        shares = (1 if weights is None else weights) * factors[low] * factors[high]  # No overflow.
        return Graph.from_edges(
            low, high, num_nodes=self.num_nodes, weights=shares, undirected=True
        )


class PairedEdges:
    """A list of edges, with the pair that each belongs to. Self loops are left out."""

    def __init__(self, listed: ListedEdges, num_nodes: int, undirected: bool) -> None:
        self.is_listed = listed.src != listed.dst
        src, dst, self.times, self.weights = (
            None if values is None else values[self.is_listed] for values in listed
        )
        assert src is not None
        assert dst is not None
        keys = pair_keys(np.minimum(src, dst), np.maximum(src, dst), num_nodes)
        keys, self.pair = np.unique(keys, return_inverse=True)
        number = index_type(num_nodes)
        self._low, self._high = (end.astype(number) for end in np.divmod(keys, num_nodes))
        self._is_up = None if undirected else src < dst
        self.num_nodes, self.num_pairs = num_nodes, len(keys)

    def merged(self, is_kept: np.ndarray | None = None) -> Links:
        """The pairs of the kept edges. A pair's weight is the mean of those edges' weights."""
        kept = slice(None) if is_kept is None else is_kept
        pair = self.pair[kept]
        copies = np.bincount(pair, minlength=self.num_pairs)
        directions, weights = np.full(self.num_pairs, BOTH, np.uint8), None
        if self._is_up is not None:
            ups = np.bincount(pair[self._is_up[kept]], minlength=self.num_pairs)
            directions[ups == 0], directions[ups == copies] = DOWN, UP
        if self.weights is not None:
            sums = np.bincount(pair, self.weights[kept], self.num_pairs)
            weights = (sums / np.maximum(copies, 1)).astype(np.float32)
        return Links(self.num_nodes, self._low, self._high, directions, weights).take(copies > 0)


def listed_edges(file: str, data: GraphData) -> ListedEdges:
    assert data.listed is not None
    src, dst, _, weights = data.listed
    if weights is not None and weights[at := weights.argmin()] <= 0:
        source, destination = data.node_ids[[src[at], dst[at]]].tolist()
        raise ValueError(
            f"{file}: the edge {source!r} -> {destination!r} has the weight {weights[at]:g}, and "
            "a link's must be above 0; remove such edges, or leave out --weight-column"
        )
    return data.listed


def is_undirected(data: GraphData) -> bool:
    """Whether each edge stands for its reverse too. Between two kinds it never does."""
    return data.directed is False and data.kinds is None
