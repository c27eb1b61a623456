"""Reducing over neighbours when each rank holds the rows of one stretch of the nodes.

The sources arrive a chunk at a time, and each chunk's edges add to a running result. So a remote
row travels once, however many edges it has, and no rank holds more than a chunk of them.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from longtail.distributed.ranks import Ranks
from longtail.distributed.routing import route
from longtail.graph import Graph, aggregate
from longtail.runtime.arrays import index_type
from longtail.runtime.dispatch import host

_VALUES_IN_A_CHUNK = 1 << 24

_COMBINERS = {"sum": (np.add, 0), "max": (np.maximum, -np.inf), "min": (np.minimum, np.inf)}


class _Edges(NamedTuple):
    graph: Graph  # From some rows of sources to `targets`.
    targets: np.ndarray  # Those of this rank's nodes that have such edges.


class _Round(NamedTuple):
    served: np.ndarray  # Which of this rank's rows the others want, in the order of the ranks.
    sent: list[int]
    received: list[int]
    edges: _Edges


def split_by_edges(indptr: np.ndarray, num_ranks: int) -> np.ndarray:
    """Rank r has the nodes from [r] to [r + 1]. A node's own row counts as one more edge."""
    work = indptr + np.arange(indptr.size)
    return np.searchsorted(work, [int(work[-1]) * r // num_ranks for r in range(num_ranks + 1)])


class ShardedAggregator:
    """The edges into this rank's `nodes`, for rows of up to `width` values. Every rank calls."""

    def __init__(self, graph: Graph, width: int, ranks: Ranks) -> None:
        self._ranks = ranks
        with ranks.task("the split of a graph"):
            self._plan(graph, width)

    def reduce(self, rows: np.ndarray, reduce: str) -> np.ndarray:
        """`aggregate` for each of `nodes`, given their `rows`."""
        with self._ranks.task("a reduction over neighbours"):
            return self._reduce(rows, reduce)

    def _plan(self, graph: Graph, width: int) -> None:
        ranks = self._ranks
        self.bounds = split_by_edges(graph.indptr, ranks.size)
        first, stop = self.bounds[ranks.rank : ranks.rank + 2].tolist()
        self.nodes, indptr = range(first, stop), graph.indptr[first : stop + 1]
        self.degrees, span = np.diff(indptr), slice(indptr[0], indptr[-1])
        sources, weights = graph.indices[span], graph.weights
        targets = np.repeat(np.arange(stop - first, dtype=index_type(stop - first)), self.degrees)

        def edges(chosen: np.ndarray, columns: np.ndarray, num_sources: int) -> _Edges:
            ends = targets[chosen]
            starts = np.flatnonzero(np.diff(ends, prepend=-1))
            part = Graph.from_csr(
                np.append(starts, ends.size), columns, num_sources=num_sources,
                weights=None if weights is None else weights[span][chosen],
            )  # fmt: skip
            return _Edges(part, ends[starts])

        is_local = (first <= sources) & (sources < stop)
        self._local = edges(is_local, sources[is_local] - first, stop - first)

        remote = np.flatnonzero(~is_local)
        wanted, counts, inverse = route(host(), sources[remote], self.bounds)
        asked = np.array(ranks.gather(counts))  # [who asks, who holds]
        busiest = int(max(asked.sum(0).max(), asked.sum(1).max()))
        num_rounds = -(-busiest * width // _VALUES_IN_A_CHUNK)
        # Wanted row i comes in round i mod num_rounds, so every round asks all owners evenly.
        positions, turns = np.divmod(inverse.numpy(), max(num_rounds, 1))
        order = np.argsort(turns.astype(np.min_scalar_type(num_rounds)), kind="stable")
        cuts = np.searchsorted(turns[order], np.arange(num_rounds + 1))
        owners = np.repeat(np.arange(ranks.size), counts)
        self._rounds = []
        for turn, (begin, end) in enumerate(pairwise(cuts)):
            received = np.bincount(owners[turn::num_rounds], minlength=ranks.size).tolist()
            served, sent, _ = ranks.all_to_all_unsized(wanted[turn::num_rounds], received)
            chosen = order[begin:end]
            part = edges(remote[chosen], positions[chosen], sum(received))
            self._rounds.append(_Round(served.numpy().copy(), sent, received, part))

    def _reduce(self, rows: np.ndarray, reduce: str) -> np.ndarray:
        combine = reduce if reduce in _COMBINERS else "sum"
        join, start = _COMBINERS[combine]
        out = np.full(rows.shape, start, rows.dtype)
        out[self._local.targets] = aggregate(self._local.graph, rows, reduce=combine)
        for served, sent, received, (graph, targets) in self._rounds:
            chunk = self._ranks.all_to_all(
                torch.from_numpy(rows.take(served, axis=0)), sent, received
            )
            part = aggregate(graph, chunk.numpy(), reduce=combine)
            out[targets] = join(part, out[targets], out=part)
        out[self.degrees == 0] = 0
        if reduce == "gcn":
            out += rows
        if reduce != combine:
            out /= np.maximum(self.degrees + (reduce == "gcn"), 1).astype(out.dtype)[:, None]
        return out
