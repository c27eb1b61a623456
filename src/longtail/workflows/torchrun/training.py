"""Training in which every rank takes a share of each step's items. The mixins serve any task.

A node's sample does not depend on its batch, so the summed gradient is the single process's,
but for dropout and batch norms.
"""

import logging
from typing import Any, TypeVar, cast

import numpy as np
import torch

from longtail.distributed.ranks import Ranks
from longtail.workflows.torchrun.agreement import check_same
from longtail.workflows.train.batches import B, Batches
from longtail.workflows.train.checkpoint import Checkpoint
from longtail.workflows.train.history import History
from longtail.workflows.train.learner import Learner, T

logger = logging.getLogger(__name__)

_Class = TypeVar("_Class", bound=type)


def on_ranks(part: _Class) -> _Class:
    """A task's class of `Batches`, `Learner` or `Checkpoint`, under the mixin for its kind."""
    mixins = {Batches: RankBatches, Learner: RankLearner, Checkpoint: _RankCheckpoint}
    (mixin,) = (mixin for base, mixin in mixins.items() if issubclass(part, base))
    return cast(_Class, type(f"Rank{part.__name__}", (mixin, part), {}))


class RankBatches(Batches[B]):
    def load(self, items: np.ndarray, epoch: int) -> B:
        ranks = Ranks.of()
        share = np.array_split(items, ranks.size)[ranks.rank]
        return super().load(share, epoch)  # type: ignore[safe-super]


class RankLearner(Learner[T, B]):
    """All ranks start from one seed and apply the same gradients, so their weights stay equal."""

    def __init__(self, problem: T) -> None:
        self._ranks, settings = Ranks.of(), problem.settings
        limits = {"--epochs": settings.epochs, "--patience": settings.patience}
        check_same(self._ranks, problem.identity | limits)
        logger.info(f"Each step is split over {self._ranks.size} ranks")
        if not settings.sampled:
            logger.warning("every rank computes the whole graph; pass --sampled to share the work")
        super().__init__(problem)
        # The dense gradients are views of one tensor, which one message sums.
        sparse = set(self._sparse_parameters())
        parameters = [each for each in self.network.parameters() if each not in sparse]
        sizes = [parameter.numel() for parameter in parameters]
        self._gradients = torch.zeros(sum(sizes))
        for parameter, gradient in zip(parameters, self._gradients.split(sizes), strict=True):
            parameter.grad = gradient.as_strided(parameter.shape, parameter.stride())
        # A batch norm sees one rank's share of a step, so the ranks average what it has learnt.
        buffers = self.network.named_buffers()
        self._statistics = [values for name, values in buffers if ".running_" in name]

    def score(self, batch: B) -> np.ndarray:
        totals = super().score(batch)
        self._ranks.all_reduce(torch.from_numpy(totals))
        return totals

    def _find_gradients(self, batch: B, place: tuple[int, ...]) -> np.ndarray:
        self._seed_torch(1, *place, self._ranks.rank)
        self._gradients.zero_()
        for table in self._sparse_parameters():
            table.grad = None
        loss, totals = self._loss(batch)
        loss.backward()
        self._ranks.all_reduce(torch.from_numpy(totals), self._gradients, *self._statistics)
        for values in self._statistics:
            values.div_(self._ranks.size)
        self._gradients.div_(totals[2])
        for table in self._sparse_parameters():
            table.grad = self._sum_of_rows(table).div_(totals[2])
        return totals

    def _sum_of_rows(self, table: torch.Tensor) -> torch.Tensor:
        rows, values = torch.empty(0, dtype=torch.int64), table.new_empty(0)
        if table.grad is not None:
            gradient = table.grad.coalesce()
            rows, values = gradient.indices()[0], gradient.values().flatten()
        size = self._ranks.size
        rows, values = (
            self._ranks.all_to_all_unsized(mine.repeat(size), [len(mine)] * size).values
            for mine in (rows, values)
        )
        values = values.view(len(rows), *table.shape[1:])
        summed = torch.sparse_coo_tensor(rows[None], values, table.shape, check_invariants=False)
        return summed.coalesce()


class _RankCheckpoint(Checkpoint):
    """Rank 0 writes the file that a single process would, so any number of ranks resumes it."""

    def save(self, *arguments: Any) -> None:
        if Ranks.of().rank == 0:
            super().save(*arguments)

    def resume(self, learner: Learner[Any, Any]) -> History:
        ranks = Ranks.of()
        ranks.gather(None)  # After --restart, rank 0 has now removed the file.
        history = super().resume(learner)
        place = len(history.epochs), len(history.further_epochs), history.steps
        check_same(ranks, {self.path: place})
        return history

    def remove(self) -> None:
        if Ranks.of().rank == 0:
            super().remove()
