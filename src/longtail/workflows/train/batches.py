"""What one step reads: the whole graph, or the sampled neighbourhood of some nodes."""

from typing import NamedTuple

import numpy as np
import torch

from longtail.graph import Block, Graph, NeighborSampler
from longtail.nn.features import Features
from longtail.workflows.device import can_stay_on, is_host
from longtail.workflows.train.problem import Problem
from longtail.workflows.train.splits import shuffled
from longtail.workflows.uploads import upload, upload_features

VALIDATION_EPOCH = 2**63  # Validation always sees one sample, so that epochs can be compared.


class Batch(NamedTuple):
    x: Features
    graph: Graph | list[Block]
    gathered: bool  # Whether `x` has only the rows of the first block's sources.
    rows: torch.Tensor | None  # The nodes among the output's rows; None if they are all of them.
    labels: torch.Tensor


class Batches:
    """A batch depends on the seed, the epoch and its nodes alone, so any can be made again."""

    def __init__(self, problem: Problem, folder: str) -> None:
        self._problem, settings, on, x = problem, problem.settings, problem.on, problem.features
        self._sampler, self._graph, self._whole = None, problem.graph, None
        if settings.fanouts:
            self._sampler = NeighborSampler(problem.graph, settings.fanouts, seed=settings.seed)
        else:
            self._graph = problem.graph.to(on.name)
        # Otherwise the host gathers each batch's rows.
        if not self._sampler or (not x.is_lazy and (is_host(on) or can_stay_on(on, x.nbytes))):
            self._whole = upload_features(on, x.whole(folder))

    def training_nodes(self, epoch: int) -> list[np.ndarray]:
        nodes, seed = self._problem.splits["train"], self._problem.settings.seed
        return self._divide(shuffled(nodes, seed, epoch + 1) if self._sampler else nodes)

    def validation_nodes(self) -> list[np.ndarray]:
        return self._divide(self._problem.splits["val"])

    def load(self, nodes: np.ndarray, epoch: int) -> Batch:
        on, x = self._problem.on, self._whole
        labels = upload(on, self._problem.labels[nodes])
        if self._sampler is None:
            assert x is not None
            return Batch(x, self._graph, False, upload(on, nodes), labels)
        blocks = self._sampler.sample(nodes, epoch=epoch)
        blocks = blocks if is_host(on) else [block.to(on.name) for block in blocks]
        if x is not None:
            return Batch(x, blocks, False, None, labels)
        rows = upload_features(on, self._problem.features[blocks[0].sources])
        return Batch(rows, blocks, True, None, labels)

    def _divide(self, nodes: np.ndarray) -> list[np.ndarray]:
        """Into batches of nearly one size: a last one of a few nodes would be a noisy step."""
        if not nodes.size:
            return []
        return np.array_split(nodes, -(-nodes.size // (self._problem.settings.batch_size or 2**62)))
