"""One relation's edges as a sampler draws them: uniformly, by weight or by time."""

from typing import Any, NamedTuple

import numpy as np

from longtail.graph.sampling import kernels, ranking
from longtail.graph.sampling.kernels import Visible, take
from longtail.graph.sampling.numbering import GroupNumbering, Numbering
from longtail.graph.structure import Graph
from longtail.hashing.algorithms.fmix import GOLDEN
from longtail.runtime.backend import Segments
from longtail.runtime.profiling import add_bytes
from longtail.segments.cache import cached

_STRIDE = np.uint64(GOLDEN).astype(np.int64)


class Frontier(NamedTuple):
    """The nodes whose edges a hop draws."""

    nodes: np.ndarray
    groups: Any = None  # Of a GroupNumbering. A node has another sample in each.
    times: Any = None


class _Drawn(NamedTuple):
    indptr: np.ndarray
    positions: np.ndarray  # Among the graph's stored edges.
    ids: np.ndarray  # Of their sources,
    places: np.ndarray  # and those nodes' places in the sample.


class Neighborhoods:
    """Draws are uniform until a `rank_by_` method sorts each row by a value of its edges."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._takes_last = graph, False
        # If ranked: the rows in another order, where each edge is stored, and values in that order.
        self._ranked: Segments | None = None
        self._positions: Any = None
        self._times: Any = None
        self._weights: Any = None
        self._sums: Any = None

    def rank_by_time(self, times: np.ndarray, takes_last: bool) -> None:
        indptr = self.graph._on_host.segments.indptr
        self._rank(indptr, ranking.sort_rows(indptr, times))
        self._times, self._takes_last = times, takes_last

    def rank_by_weight(self, weights: np.ndarray, name: str) -> None:
        indptr = self.graph._on_host.segments.indptr
        positions = ranking.sort_rows(indptr, weights)
        if not (is_drawn := weights > 0).all():
            indptr = kernels.pointers(is_drawn)[indptr]
            positions, weights = positions[is_drawn], weights[is_drawn]
        self._rank(indptr, positions)
        self._weights, self._sums = weights, ranking.running_sums(indptr, weights)
        if self._sums.max(initial=0) == np.inf:
            node = np.searchsorted(indptr, self._sums.argmax(), "right") - 1
            raise ValueError(f"{name} adds up to infinity at node {node}; scale it down")

    def _rank(self, indptr: np.ndarray, positions: np.ndarray) -> None:
        stored, self._positions = self.graph._on_host.segments, positions
        self._ranked = Segments(indptr, take(stored.columns, positions), stored.num_sources)

    @property
    def _segments(self) -> Segments:
        return self._ranked or self.graph._on_host.segments

    def without(self, seeds: np.ndarray, sources: np.ndarray, rows: np.ndarray) -> Visible:
        """The seeds' edges, but for any from `sources[i]` to `seeds[rows[i]]`. Not by time."""
        visible = kernels.visible_edges(self._segments, seeds, sources, rows)
        if self._weights is None:
            return visible
        weights = take(self._weights, visible.positions)
        return visible._replace(sums=ranking.running_sums(visible.indptr, weights))

    def expand(
        self, frontier: Frontier, sources: Numbering | GroupNumbering, fanout: int, replace: bool,
        key: np.uint64, visible: Visible | None = None,
    ) -> _Drawn:  # fmt: skip
        """Draws the edges into each node, and adds their sources to the sample."""
        indptr, positions = self._choose(frontier, fanout, replace, key, visible)
        ids = take(self._segments.columns, positions)
        groups = None if frontier.groups is None else frontier.groups.repeat(np.diff(indptr))
        add_bytes(2 * indptr.nbytes + 2 * positions.nbytes + 4 * ids.nbytes)
        if self._positions is not None:
            positions = take(self._positions, positions)
        return _Drawn(indptr, positions, ids, sources.add(ids, groups))

    def _choose(
        self, frontier: Frontier, fanout: int, replace: bool, key: np.uint64,
        visible: Visible | None,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        nodes, groups, times = frontier
        starts, degrees = kernels.find_rows(self._segments, nodes)
        seeds = 0 if visible is None else visible.indptr.size - 1
        if visible is not None:
            starts[:seeds], degrees[:seeds] = visible.indptr[:-1], np.diff(visible.indptr)
        if self._times is not None:
            ranking.keep_past(self._times, starts, times, degrees)
            if self._takes_last and fanout >= 0:
                older = np.maximum(degrees - fanout, 0)
                starts, degrees = starts + older, degrees - older
        bias: tuple[Any, ...] = ()
        if (sums := self._sums) is not None:
            bias = ranking.choose_by_weight, sums, seeds, sums if visible is None else visible.sums
        streams = nodes if groups is None else nodes + groups * _STRIDE
        indptr, positions = kernels.choose(streams, starts, degrees, fanout, replace, key, *bias)
        if visible is not None:
            positions[: indptr[seeds]] = visible.positions[positions[: indptr[seeds]]]
        return indptr, positions

    def graph_weights(self, positions: np.ndarray) -> np.ndarray | None:
        weights = self.graph._on_host.weights
        return None if weights is None else take(weights, positions)

    def edge_ids(self, positions: np.ndarray) -> np.ndarray:
        """The input edge that each stored edge is, or reverses. Of merged ones, the first."""
        on, segments, order, _ = self.graph._on_host
        ids = order.inputs
        if order.stored is not None:
            ids = cached(on, segments, "first inputs", lambda: _firsts(segments.num_edges, *order))
        return (positions if ids is None else take(ids, positions)).astype(np.int64, copy=False)


def _firsts(num_stored: int, num_inputs: int, inputs: Any, stored: Any) -> np.ndarray:
    firsts = np.full(num_stored, num_inputs, inputs.dtype)
    np.minimum.at(firsts, stored, inputs)
    return firsts
