"""`top_k` over many sources, a batch at a time, with its results written as they come."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from longtail.graph import Graph
from longtail.io.graphs import files_known_early
from longtail.io.id_lists import names_a_file
from longtail.io.parts import input_files
from longtail.io.progress import Report
from longtail.io.rankings import Ranked, check_rankings_output, write_rankings
from longtail.retrieval import top_k
from longtail.runtime.backend import Backend
from longtail.workflows import torchrun
from longtail.workflows.device import check_fits_device, is_host
from longtail.workflows.node_model import check_model_file
from longtail.workflows.ranking.groups import NodeGroup

logger = logging.getLogger(__name__)

# A call passes over every item once, so it should have many queries; its results must stay small.
_MOST_QUERIES, _MOST_RESULTS = 1 << 13, 1 << 21


@dataclass(frozen=True)
class Request:
    """What both commands are asked for."""

    output: str
    k: int
    sources: str | None  # Ids, or a file of them; None for every source.
    guard_formulas: bool
    on: Backend
    report: Report

    @property
    def files(self) -> list[str]:
        return input_files(self.sources) if names_a_file(self.sources) else []

    def check(self, input: str, features: str | None, model: str | None) -> None:
        """Before anything is read."""
        inputs = input, features, model
        if torchrun.has_peers():
            raise ValueError("every rank would write the same table; run this without torchrun")
        if [self.sources, *inputs].count("-") > 1:
            raise ValueError("standard input (-) can be read only once")
        check_rankings_output(self.output, [*files_known_early(*inputs), *self.files])
        if model is not None:
            check_model_file(model)


@dataclass(frozen=True)
class Search:
    sources: NodeGroup
    destinations: NodeGroup
    queries: np.ndarray  # A row for every node, as `items` has.
    items: np.ndarray
    metric: str = "dot"
    known: Graph | None = None  # Row v lists the nodes that v skips, besides itself.


def write_best(search: Search, request: Request, inputs: Sequence[str]) -> None:
    sources, destinations = search.sources, search.destinations
    if not len(sources) or not len(destinations):
        end = "destination" if len(sources) else "source"
        raise ValueError(f"no {end} has a vector to rank by, so nothing was written")
    counts = np.zeros(len(sources), np.int64)
    write_rankings(
        request.output, sources.ids, destinations.ids, _batches(search, request, counts),
        inputs=[*inputs, *request.files], guard_formulas=request.guard_formulas,
    )  # fmt: skip
    if len(short := sources.where(counts < request.k)):
        logger.info(f"{short.describe()} have fewer than {request.k:,} rows: no more were left")
    if request.output != "-":
        served = np.count_nonzero(counts)
        logger.info(f"Wrote {counts.sum():,} rows for {served:,} source(s) to {request.output}")


def _batches(search: Search, request: Request, counts: np.ndarray) -> Iterator[Ranked]:
    """Fills `counts` with each source's number of rows."""
    on, sources, candidates = request.on, search.sources.nodes, search.destinations.nodes
    is_every_node = np.array_equal(candidates, np.arange(len(search.items)))
    items = search.items if is_every_node else search.items[candidates]
    if not is_host(on):
        check_fits_device(on, items.nbytes, f"{len(items):,} vectors", "use narrower ones")
    items = on.upload(items)
    item_of_node = np.full(len(search.items), -1)
    item_of_node[candidates] = np.arange(len(candidates))
    k = min(request.k, len(candidates))
    step = max(1, min(_MOST_QUERIES, _MOST_RESULTS // k))
    for start in range(0, len(sources), step):
        request.report("Ranking", start, len(sources))
        nodes = sources[start : start + step]
        exclude = skipped_items(nodes, search.known, item_of_node, len(candidates))
        found = top_k(
            on.upload(search.queries[nodes]), items, k, metric=search.metric,
            exclude=exclude.to(on.name),
        )  # fmt: skip
        best, scores = map(on.download, found)
        rows, places = np.nonzero(is_found := best >= 0)
        counts[start : start + step] = is_found.sum(axis=1)
        yield Ranked(start + rows, best[is_found], places + 1, scores[is_found])


def skipped_items(
    nodes: np.ndarray, known: Graph | None, item_of_node: np.ndarray, num_items: int
) -> Graph:
    """The `exclude` of `top_k` for these queries. A node that is no item has -1."""
    queries, skipped = skipped_pairs(nodes, known)
    is_item = (items := item_of_node[skipped]) >= 0
    return Graph.from_edges(items[is_item], queries[is_item], num_nodes=(num_items, len(nodes)))


def skipped_pairs(nodes: np.ndarray, known: Graph | None) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a position in `nodes` and a node that it skips."""
    queries = np.arange(len(nodes))
    if known is None:
        return queries, nodes
    starts = known.indptr[nodes]
    sizes = known.indptr[nodes + 1] - starts
    edges = np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    return np.r_[queries, np.repeat(queries, sizes)], np.r_[nodes, known.indices[edges]]
