"""Learning the nodes' rows: each edge's destination against a softmax over the candidates."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from longtail.nn.toolkit import project
from longtail.optim import AdamW
from longtail.runtime.dispatch import HOST
from longtail.workflows.links.batches import LinkBatch, LinkBatches, NetworkInputs
from longtail.workflows.links.problem import LinkProblem
from longtail.workflows.links.scoring import MIN_NORM, propagate
from longtail.workflows.train.batches import Batches
from longtail.workflows.train.learner import Learner
from longtail.workflows.train.task import Curves

_FIRST_DEVIATION = 0.1


class _LinkNetwork(torch.nn.Module):
    def __init__(self, problem: LinkProblem) -> None:
        super().__init__()
        width, features = problem.settings.hidden, problem.features
        self.rows = _parameter(problem.num_nodes, width, _FIRST_DEVIATION)
        self.projection = None if features is None else _parameter(features.shape[1], width, 0)

    def forward(self, inputs: NetworkInputs) -> torch.Tensor:
        rows: torch.Tensor = self.rows
        if inputs.nodes is not None:
            rows = functional.embedding(inputs.nodes, rows, sparse=True)
        rows = rows * inputs.has_edges
        if inputs.x is not None and self.projection is not None:
            rows = rows + project(inputs.x, self.projection.t()) * inputs.has_features
        return functional.normalize(propagate(rows, inputs.graphs), eps=MIN_NORM)


class LinkLearner(Learner[LinkProblem, LinkBatch]):
    def __init__(self, problem: LinkProblem) -> None:
        self.curves = Curves(
            "recall", f"recall at {problem.settings.k}", "Share of a source's held-out edges",
            has_metric_divisor=True, chooses_by_metric=True,
        )  # fmt: skip
        super().__init__(problem)
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._slowing = range(0)

    def slow_down_over(self, epochs: range) -> None:
        """The step size falls evenly over these, which stills the noise of the sampled pool."""
        self._slowing = epochs

    def step(self, batch: LinkBatch, *place: int) -> np.ndarray:
        left = (self._slowing.stop - place[0]) / len(self._slowing) if self._slowing else 1
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * left
        return super().step(batch, *place)

    def validate(self, batches: Batches[LinkBatch]) -> np.ndarray:
        assert isinstance(batches, LinkBatches)
        if (stage := batches.stage).name != "val":
            return self.curves.no_totals()
        return np.array([0, stage.quick_evaluator.recall(stage.vectors(self.weights())), 0, 1])

    def _build(self) -> torch.nn.Module:
        return _LinkNetwork(self._problem)

    def _make_optimizer(self) -> torch.optim.Optimizer:
        """A sampled step then touches only the rows that it read."""
        settings, projection = self._problem.settings, self.network.projection
        groups: list[dict[str, Any]] = [{"params": [self.network.rows]}]
        if projection is not None:  # Features that are not scaled by row add up to a longer one.
            length = 1 if settings.scale == "rows" else len(projection) ** 0.5
            groups.append({"params": [projection], "lr": settings.lr / length})
        return AdamW(groups, settings.lr, weight_decay=settings.weight_decay or 0.0)

    def _sparse_parameters(self) -> list[torch.nn.Parameter]:
        return [self.network.rows] if self._problem.settings.sampled else []

    def _loss(self, batch: LinkBatch) -> tuple[torch.Tensor, np.ndarray]:
        vectors = self.network(batch.inputs)
        queries = _gather(vectors, batch.sources) / self._problem.temperature
        # One sum serves all of a source's edges. Cosines are bounded, so nothing overflows.
        others = (queries @ _gather(vectors, batch.pool).T).exp_() @ batch.pool_weights[:, None]
        ends = _gather(queries, batch.source_of_edge), _gather(vectors, batch.destinations)
        scores = (ends[0] * ends[1]).sum(dim=1) + batch.priors
        losses = functional.softplus(_gather(others.log(), batch.source_of_edge)[:, 0] - scores)
        loss = (losses * batch.weights).sum()
        return loss, np.array([loss.item(), 0, len(losses), 0])


def _parameter(rows: int, width: int, deviation: float) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.randn(rows, width).mul_(deviation))


def _gather(x: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """On a device the gradient of `index_select` adds in no fixed order."""
    return x.index_select(0, rows) if x.device.type == HOST else functional.embedding(rows, x)
