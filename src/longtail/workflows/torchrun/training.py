"""Training in which every rank takes a share of each step's seed nodes.

A node's sample does not depend on its batch, so the summed gradient is the single process's,
but for dropout and batch norms.
"""

import logging
from typing import Any

import numpy as np
import torch

from longtail.distributed.ranks import Ranks
from longtail.workflows.torchrun.agreement import check_same
from longtail.workflows.train.batches import Batch, Batches
from longtail.workflows.train.checkpoint import Checkpoint
from longtail.workflows.train.history import History
from longtail.workflows.train.learner import Learner
from longtail.workflows.train.problem import Problem

logger = logging.getLogger(__name__)


class RankBatches(Batches):
    def load(self, nodes: np.ndarray, epoch: int) -> Batch:
        ranks = Ranks.of()
        return super().load(np.array_split(nodes, ranks.size)[ranks.rank], epoch)


class RankLearner(Learner):
    """All ranks start from one seed and apply the same gradients, so their weights stay equal."""

    def __init__(self, problem: Problem) -> None:
        self._ranks, settings = Ranks.of(), problem.settings
        limits = {"--epochs": settings.epochs, "--patience": settings.patience}
        check_same(self._ranks, problem.identity | limits)
        logger.info(f"Each step's nodes are split over {self._ranks.size} ranks")
        if not settings.sampled:
            logger.warning("every rank computes the whole graph; pass --sampled to share the work")
        super().__init__(problem)
        # The gradients are views of one tensor, which one message sums.
        parameters = list(self.network.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        self._gradients = torch.zeros(sum(sizes))
        for parameter, gradient in zip(parameters, self._gradients.split(sizes), strict=True):
            parameter.grad = gradient.as_strided(parameter.shape, parameter.stride())
        # A batch norm sees one rank's share of a step, so the ranks average what it has learnt.
        buffers = self.network.named_buffers()
        self._statistics = [values for name, values in buffers if ".running_" in name]

    def step(self, batch: Batch, *place: int) -> np.ndarray:
        self._seed_torch(1, *place, self._ranks.rank)
        self.network.train()
        self._gradients.zero_()
        loss, totals = self._loss(batch)
        loss.backward()
        self._ranks.add_up(torch.from_numpy(totals), self._gradients, *self._statistics)
        for values in self._statistics:
            values.div_(self._ranks.size)
        self._gradients.div_(totals[2])
        self.optimizer.step()
        return totals

    def score(self, batch: Batch) -> np.ndarray:
        totals = super().score(batch)
        self._ranks.add_up(torch.from_numpy(totals))
        return totals


class RankCheckpoint(Checkpoint):
    """Rank 0 writes the file that a single process would, so any number of ranks resumes it."""

    def save(self, *arguments: Any) -> None:
        if Ranks.of().rank == 0:
            super().save(*arguments)

    def resume(self, learner: Learner) -> History:
        ranks = Ranks.of()
        ranks.gather(None)  # After --restart, rank 0 has now removed the file.
        history = super().resume(learner)
        check_same(ranks, {self.path: (len(history.epochs), history.steps)})
        return history

    def remove(self) -> None:
        if Ranks.of().rank == 0:
            super().remove()
