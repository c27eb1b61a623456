"""The network that learns nodes' labels, and its loss."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from longtail.models.kinds import KINDS
from longtail.nn import GAT, GCN, GIN, GraphSAGE
from longtail.workflows.heads import Head
from longtail.workflows.train.learner import Learner
from longtail.workflows.train.node_batches import Batch
from longtail.workflows.train.objectives.regression import Regression
from longtail.workflows.train.problem import Problem

_Loss = tuple[torch.Tensor, list[float]]  # The sum, and the rest of the totals.

_MODELS = {"sage": GraphSAGE, "gcn": GCN, "gat": GAT, "gin": GIN}
# A sampled step, or a rank's share of one, may have a single node. The saved model works by rows.
_NORMS: dict[Any, Any] = {"batch": {"allow_single_element": True}, "layer": {"mode": "node"}}


class _NodeNetwork(torch.nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        settings = problem.settings
        assert settings.layers is not None
        model_options: dict[str, Any] = {
            "sage": {"aggr": settings.aggr},
            "gat": {"heads": settings.heads},
        }
        outputs, has_head = len(problem.objective.names), settings.output_layer == "linear"
        self.encoder = _MODELS[settings.model](
            problem.features.shape[1], settings.hidden, settings.layers,
            None if has_head else outputs, act=settings.act,
            norm=settings.norm, norm_kwargs=_NORMS.get(settings.norm), jk=settings.jk,
            dropout=settings.dropout or 0.0, input_dropout=settings.input_dropout or 0.0,
            **model_options.get(settings.model, {}),
        )  # fmt: skip
        self.head = torch.nn.Linear(settings.hidden, outputs) if has_head else torch.nn.Identity()
        if (bias := problem.objective.first_bias()) is not None:
            self.head.bias.data = torch.from_numpy(bias)

    def forward(self, batch: Batch) -> torch.Tensor:
        embeddings = self.encoder(batch.x, batch.graph, gathered=batch.gathered)
        return self.head(embeddings if batch.rows is None else embeddings[batch.rows])


class NodeLearner(Learner[Problem, Batch]):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.curves = problem.objective.curves

    def _build(self) -> _NodeNetwork:
        return _NodeNetwork(self._problem)

    def for_serving(self) -> tuple[Any, Head]:
        saved, weights = self.network.encoder._saved(), self.weights()
        arrays = {name: weights[f"encoder.{name}"] for name in saved.tensors}
        if "head.weight" not in weights:  # A saved model always has a head.
            same = np.eye(self.network.encoder.out_channels, dtype=np.float32)
            weights |= {"head.weight": same, "head.bias": np.zeros_like(same[0])}
        head = self._problem.objective.head(weights["head.weight"], weights["head.bias"])
        return KINDS[saved.kind](saved._replace(tensors=arrays)), head

    def _loss(self, batch: Batch) -> tuple[torch.Tensor, np.ndarray]:
        losses = {"classify": self._of_classes, "regress": self._of_numbers}
        loss, totals = losses.get(self._problem.settings.task, self._of_labels)(
            self.network(batch), batch
        )
        return loss, np.array([loss.item(), *totals], np.float64)

    def _of_classes(self, scores: torch.Tensor, batch: Batch) -> _Loss:
        if batch.weights is None:
            loss = functional.cross_entropy(scores, batch.labels, reduction="sum")
        else:
            losses = functional.cross_entropy(scores, batch.labels, reduction="none")
            loss = (losses * batch.weights).sum()
        return loss, [(scores.argmax(dim=1) == batch.labels).sum().item(), len(batch.labels)]

    def _of_numbers(self, scores: torch.Tensor, batch: Batch) -> _Loss:
        objective = self._problem.objective
        assert isinstance(objective, Regression)
        assert batch.weights is not None
        errors = (scores - batch.labels) * batch.weights
        distance = self._download(errors.detach().abs().sum(dim=0)) @ objective.deviation
        return errors.square().sum(), [distance, (batch.weights > 0).sum().item()]

    def _of_labels(self, scores: torch.Tensor, batch: Batch) -> _Loss:
        """Micro F1 is twice the hits, over the positives and the guesses together."""
        assert batch.weights is not None
        loss = functional.binary_cross_entropy_with_logits(
            scores, batch.labels, batch.weights, reduction="sum"
        )
        is_known, has = batch.weights > 0, batch.labels > 0
        is_guessed = (scores >= 0) & is_known
        hits, known, held, guessed = torch.stack(
            [each.sum() for each in (is_guessed & has, is_known, has, is_guessed)]
        ).tolist()
        return loss, [2 * hits, known, held + guessed]
