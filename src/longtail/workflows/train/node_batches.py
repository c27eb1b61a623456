"""What one step reads: the whole graph, or the sampled neighbourhood of some nodes."""

from typing import NamedTuple

import numpy as np
import torch

from longtail.graph import Block, Graph, NeighborSampler
from longtail.nn.toolkit import Features
from longtail.workflows.device import can_stay_on, is_host
from longtail.workflows.train.batches import Batches, split_into_steps
from longtail.workflows.train.problem import Problem
from longtail.workflows.train.splits import shuffled
from longtail.workflows.uploads import upload, upload_features


class Batch(NamedTuple):
    x: Features
    graph: Graph | list[Block]
    gathered: bool  # Whether `x` has only the rows of the first block's sources.
    rows: torch.Tensor | None  # The nodes among the output's rows; None if they are all of them.
    labels: torch.Tensor
    weights: torch.Tensor | None  # Of each label's loss.


class NodeBatches(Batches[Batch]):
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

    def training_steps(self, epoch: int) -> list[np.ndarray]:
        nodes, settings = self._problem.splits["train"], self._problem.settings
        nodes = shuffled(nodes, settings.seed, epoch + 1) if self._sampler else nodes
        return split_into_steps(nodes, settings.batch_size)

    def validation_steps(self) -> list[np.ndarray]:
        return split_into_steps(self._problem.splits["val"], self._problem.settings.batch_size)

    def load(self, nodes: np.ndarray, epoch: int) -> Batch:
        on, x = self._problem.on, self._whole
        labels, weights = self._problem.objective.targets(nodes)
        targets = upload(on, labels), None if weights is None else upload(on, weights)
        if self._sampler is None:
            assert x is not None
            return Batch(x, self._graph, False, upload(on, nodes), *targets)
        blocks = self._sampler.sample(nodes, epoch=epoch)
        blocks = blocks if is_host(on) else [block.to(on.name) for block in blocks]
        if x is not None:
            return Batch(x, blocks, False, None, *targets)
        rows = upload_features(on, self._problem.features[blocks[0].sources])
        return Batch(rows, blocks, True, None, *targets)
