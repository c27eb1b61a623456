"""What one step reads: the whole graph, or the sampled neighbourhood of some nodes."""

from typing import Any, NamedTuple

import numpy as np
import torch

from longtail.graph import Block, Graph, NeighborSampler
from longtail.nn.features import Features, SparseRows, as_features
from longtail.workflows.train.problem import Problem
from longtail.workflows.train.splits import shuffled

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
        self._problem, settings = problem, problem.settings
        self._sampler, self._whole = None, None
        if settings.fanouts:
            self._sampler = NeighborSampler(problem.graph, settings.fanouts, seed=settings.seed)
        if not (self._sampler and problem.features.is_lazy):
            self._whole = _for_torch(problem.features.whole(folder))

    def training_nodes(self, epoch: int) -> list[np.ndarray]:
        nodes, seed = self._problem.splits["train"], self._problem.settings.seed
        return self._divide(shuffled(nodes, seed, epoch + 1) if self._sampler else nodes)

    def validation_nodes(self) -> list[np.ndarray]:
        return self._divide(self._problem.splits["val"])

    def load(self, nodes: np.ndarray, epoch: int) -> Batch:
        labels, x = torch.from_numpy(self._problem.labels[nodes]), self._whole
        if self._sampler is None:
            assert x is not None
            return Batch(x, self._problem.graph, False, torch.from_numpy(nodes), labels)
        blocks = self._sampler.sample(nodes, epoch=epoch)
        if x is not None:
            return Batch(x, blocks, False, None, labels)
        rows = _for_torch(self._problem.features[blocks[0].sources])
        return Batch(rows, blocks, True, None, labels)

    def _divide(self, nodes: np.ndarray) -> list[np.ndarray]:
        """Into batches of nearly one size: a last one of a few nodes would be a noisy step."""
        if not nodes.size:
            return []
        return np.array_split(nodes, -(-nodes.size // (self._problem.settings.batch_size or 2**62)))


def _for_torch(matrix: Any) -> Features:
    if isinstance(matrix, np.ndarray):
        return as_features(matrix)
    pattern = Graph.from_csr(matrix.indptr, matrix.indices, num_sources=matrix.shape[1])
    return SparseRows(pattern, torch.from_numpy(matrix.data))
