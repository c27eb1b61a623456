"""What one step reads: some edges, a pool of other destinations, and the graph around them."""

from typing import NamedTuple

import numpy as np
import torch

from longtail.graph import Graph, NeighborSampler
from longtail.graph.sampling.normalized import scaled_graph
from longtail.nn.toolkit import Features
from longtail.workflows.links import scoring
from longtail.workflows.links.problem import Stage
from longtail.workflows.train.batches import Batches, split_into_steps
from longtail.workflows.train.splits import shuffled
from longtail.workflows.uploads import upload, upload_features

_POOL_STREAM = 0x9001


class NetworkInputs(NamedTuple):
    """What gives the vectors of a step's nodes."""

    nodes: torch.Tensor | None  # Whose rows the first graph reads; None if it reads them all.
    has_edges: torch.Tensor  # [nodes, 1], as is `has_features`.
    x: Features | None
    has_features: torch.Tensor
    graphs: list[Graph]


class LinkBatch(NamedTuple):
    """Nodes are numbered as the last graph's destinations."""

    inputs: NetworkInputs
    sources: torch.Tensor  # Distinct.
    source_of_edge: torch.Tensor  # A position in `sources`.
    destinations: torch.Tensor  # Of each edge.
    priors: torch.Tensor  # Of each edge's destination.
    weights: torch.Tensor  # Of each edge's loss.
    pool: torch.Tensor
    pool_weights: torch.Tensor  # With these, a sum over the pool estimates one over all candidates.


class LinkBatches(Batches[LinkBatch]):
    """An item is a pair's number plus its step's times the number of pairs.

    So a rank's share of a step draws the same pool and the same neighbours as the whole step.
    """

    def __init__(self, stage: Stage, folder: str) -> None:
        self.stage, problem, links = stage, stage.problem, stage.links
        self._on, self._settings, self._priors = problem.on, problem.settings, scoring.prior(links)
        # A source with many edges would drown the others, but the figures count each once.
        src, *_, weights = links.edges()
        degrees = np.bincount(src, minlength=links.num_nodes)
        self._emphasis = degrees.clip(1) ** -0.5
        self._emphasis /= (self._emphasis[src] * (1 if weights is None else weights)).mean()
        self._pool_size = self._settings.pool_size(len(links), int(np.count_nonzero(degrees)))
        is_known = (stage.has_edges | problem.has_features)[problem.candidates]
        self._candidates = problem.candidates[is_known]
        self._odds = np.sqrt(1 + links.popularity[self._candidates])
        self._bounds = self._odds.cumsum()
        self._sampler, self._whole = None, None
        if fanouts := self._settings.fanouts:
            self._sampler = NeighborSampler(stage.messages, fanouts, seed=self._settings.seed)
        else:
            x = None if problem.features is None else problem.features.whole(folder)
            graphs = [stage.messages.to(self._on.name)] * (self._settings.layers or 1)
            self._whole = self._inputs(None, x, graphs)

    def training_steps(self, epoch: int) -> list[np.ndarray]:
        count, settings = len(self.stage.links), self._settings
        pairs = shuffled(np.arange(count), settings.seed, epoch + 1)
        steps = split_into_steps(pairs, settings.pairs_in_a_step(count))
        for number, step in enumerate(steps):
            step += number * count
        return steps

    def validation_steps(self) -> list[np.ndarray]:
        """None: the learner ranks every candidate instead."""
        return []

    def load(self, items: np.ndarray, epoch: int) -> LinkBatch:
        steps, pairs = np.divmod(items, len(self.stage.links))
        place = (self._settings.seed, _POOL_STREAM, epoch, int(steps[0]) if len(steps) else 0)
        draws = np.random.PCG64(place).random_raw(self._pool_size + 1)
        src, dst, _, weights = self.stage.links.take(pairs).edges()
        pool, pool_weights = self._pool(draws[1:])
        weights = self._emphasis[src] * (1 if weights is None else weights)
        priors, (sources, source_of_edge) = self._priors[dst], np.unique(src, return_inverse=True)
        if (inputs := self._whole) is None:
            seeds = np.unique(np.r_[sources, dst, pool])
            sources, dst, pool = (seeds.searchsorted(nodes) for nodes in (sources, dst, pool))
            inputs = self._sampled(seeds, int(draws[0]) >> 1)
        on = self._on
        return LinkBatch(
            inputs, upload(on, sources.astype(np.int64)), upload(on, source_of_edge),
            upload(on, dst.astype(np.int64)), upload(on, priors),
            upload(on, weights.astype(np.float32)), upload(on, pool),
            upload(on, pool_weights.astype(np.float32)),
        )  # fmt: skip

    def _pool(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One candidate from each of as many equal parts of the odds, which favour popular ones."""
        part = self._bounds[-1] / len(draws)
        points = (np.arange(len(draws)) + (draws >> 11) / 2**53) * part
        drawn, copies = np.unique(
            self._bounds[:-1].searchsorted(points, "right"), return_counts=True
        )
        pool = self._candidates[drawn]
        return pool, np.exp(self._priors[pool]) * copies * part / self._odds[drawn]

    def _sampled(self, seeds: np.ndarray, key: int) -> NetworkInputs:
        assert self._sampler is not None
        blocks, features = self._sampler.sample(seeds, epoch=key), self.stage.problem.features
        nodes = blocks[0].sources.astype(np.int64)
        graphs = [scaled_graph(block).to(self._on.name) for block in blocks]
        return self._inputs(nodes, None if features is None else features[nodes], graphs)

    def _inputs(self, nodes: np.ndarray | None, x: object, graphs: list[Graph]) -> NetworkInputs:
        on, rows = self._on, slice(None) if nodes is None else nodes
        has_edges, has_features = (
            upload(on, has[rows, None].astype(np.float32))
            for has in (self.stage.has_edges, self.stage.problem.has_features)
        )
        return NetworkInputs(
            None if nodes is None else upload(on, nodes), has_edges,
            None if x is None else upload_features(on, x), has_features, graphs,
        )  # fmt: skip
