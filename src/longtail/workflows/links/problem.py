"""From what was read to what is trained on. Nothing here needs torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from longtail.graph import Graph
from longtail.io.graphs import GraphData
from longtail.io.node_kinds import DESTINATIONS
from longtail.runtime.backend import Backend
from longtail.runtime.dispatch import host
from longtail.workflows.device import can_stay_on, is_host
from longtail.workflows.links import scoring
from longtail.workflows.links.evaluation import Evaluator
from longtail.workflows.links.footprint import check_links_fit
from longtail.workflows.links.pairs import PairedEdges, is_undirected, listed_edges
from longtail.workflows.links.settings import LinkSettings
from longtail.workflows.links.splits import Split, choose_splits
from longtail.workflows.node_features import NodeFeatures, Scaling, default_scaling, fit_scaling
from longtail.workflows.train.task import checksum, identity_of

# Measured: a node's friends lie closer together than a user's tastes do.
_TEMPERATURE_OF_ONE_KIND, _TEMPERATURE_OF_TWO = 0.125, 0.2
_SOURCES_EACH_EPOCH = 2000
_SCORES_IN_A_FIGURE = 2 * 10**10  # Beyond that many, the figures are of a sample of the sources.


@dataclass(frozen=True)
class LinkProblem:
    """A `Task`."""

    splits: list[Split]
    candidates: np.ndarray  # The nodes that may be destinations.
    temperature: float
    features: NodeFeatures | None
    has_features: np.ndarray
    scaling: Scaling
    settings: LinkSettings
    identity: dict[str, Any]
    on: Backend

    @property
    def num_nodes(self) -> int:
        return len(self.has_features)


def build_link_problem(
    file: str, data: GraphData, settings: LinkSettings, on: Backend
) -> LinkProblem:
    count = len(data.node_ids)
    paired = PairedEdges(listed_edges(file, data), count, is_undirected(data))
    if not paired.num_pairs:
        raise ValueError(f"{file} has only self loops, so there are no links to learn")
    splits, matrix = choose_splits(paired, settings), data.features
    has_features = np.zeros(count, bool) if data.has_features is None else data.has_features
    scale, stored, width = None, 0, 0
    if matrix is not None:
        described = matrix if has_features.all() else matrix[np.flatnonzero(has_features)]
        scale = settings.scale or default_scaling(described, data.feature_encoding)
        width = matrix.shape[1]
        stored = matrix.size if scale != "columns" else count * width
    settings = settings.for_links(count, len(splits[0].visible), stored, scale)
    check_links_fit(on, settings, count, paired.num_pairs, width, stored)
    scaling = fit_scaling(described, scale) if scale else Scaling()
    links = [(e.low, e.high, e.directions, e.weights) for e in (split.visible for split in splits)]
    candidates = data.kinds.nodes(DESTINATIONS) if data.kinds else np.arange(count)
    facts = {
        "the edges": (count, checksum(*links[-1], candidates)),
        "the features": (width, checksum(matrix, has_features)),
        "the split": [checksum(*each) for each in links[:-1]],
    }
    features = None if matrix is None else NodeFeatures(matrix, scaling)
    identity = identity_of(settings, facts)
    temperature = _TEMPERATURE_OF_TWO if data.kinds else _TEMPERATURE_OF_ONE_KIND
    return LinkProblem(
        splits, candidates, temperature, features, has_features, scaling, settings, identity, on
    )


class Stage:
    """The graph as one part of training sees it: with no trace of an edge that is not visible."""

    def __init__(self, problem: LinkProblem, split: Split) -> None:
        self.problem, self.name, self.links, self._held_out = problem, *split
        self.messages: Graph = self.links.messages()
        # Any other node's learned row is still its random first value, and counts as zeros.
        self.has_edges = np.diff(self.messages.indptr) > 0
        size = scoring.vectors_size(problem.num_nodes, problem.settings.hidden, self.messages)
        self._on = problem.on if is_host(problem.on) or can_stay_on(problem.on, size) else host()

    def rows(self, weights: dict[str, np.ndarray]) -> np.ndarray:
        rows = weights["rows"] * self.has_edges[:, None]
        if (features := self.problem.features) is not None:
            nodes = np.flatnonzero(self.problem.has_features)
            rows[nodes] += scoring.project(features, nodes, weights["projection"])
        return np.asarray(rows)

    def vectors(self, weights: dict[str, np.ndarray]) -> np.ndarray:
        layers = self.problem.settings.layers or 1
        return scoring.unit_vectors(self.rows(weights), self.messages, layers, self._on)

    @cached_property
    def quick_evaluator(self) -> Evaluator:
        return self._evaluator(_SOURCES_EACH_EPOCH)

    def full_evaluator(self) -> Evaluator:
        most = _SCORES_IN_A_FIGURE // len(self.problem.candidates)
        return self._evaluator(max(most, _SOURCES_EACH_EPOCH))

    def _evaluator(self, most: int) -> Evaluator:
        assert self._held_out is not None
        problem, settings = self.problem, self.problem.settings
        return Evaluator(
            self.links, self._held_out, problem.candidates, temperature=problem.temperature,
            k=settings.k, seed=settings.seed, most=most, on=self._on,
        )  # fmt: skip
