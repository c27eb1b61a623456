"""The network, its optimizer, and one step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from longtail.models.sage import GraphSAGE as LoadedGraphSAGE
from longtail.nn import GraphSAGE
from longtail.workflows.node_model import Head
from longtail.workflows.train.batches import Batch
from longtail.workflows.train.metrics import check_finite
from longtail.workflows.train.problem import Problem

Arrays = dict[str, np.ndarray]

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Classifier(torch.nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        settings = problem.settings
        assert settings.layers is not None
        self.encoder = GraphSAGE(
            problem.features.shape[1], settings.hidden, settings.layers, aggr=settings.aggr,
            dropout=settings.dropout or 0.0, input_dropout=settings.input_dropout or 0.0,
        )  # fmt: skip
        self.head = torch.nn.Linear(settings.hidden, len(problem.classes))

    def forward(self, batch: Batch) -> torch.Tensor:
        embeddings = self.encoder(batch.x, batch.graph, gathered=batch.gathered)
        return self.head(embeddings if batch.rows is None else embeddings[batch.rows])


class Learner:
    """`step` and `score` give [sum of losses, nodes classified rightly, nodes], which add up."""

    def __init__(self, problem: Problem) -> None:
        self._problem, settings = problem, problem.settings
        self._seed_torch()
        self.network = Classifier(problem)
        self.optimizer = torch.optim.Adam(
            self.network.parameters(),
            settings.lr,
            weight_decay=settings.weight_decay or 0.0,
            fused=True,
        )

    def step(self, batch: Batch, *place: int) -> np.ndarray:
        """Dropout is keyed on the step's `place` in the run, so there is no stream to save."""
        self._seed_torch(1, *place)
        self.network.train()
        self.optimizer.zero_grad()
        loss, totals = self._loss(batch)
        (loss / len(batch.labels)).backward()
        self.optimizer.step()
        return totals

    @torch.no_grad()
    def score(self, batch: Batch) -> np.ndarray:
        self.network.eval()
        return self._loss(batch)[1]

    def weights(self) -> Arrays:
        """All that is saved comes from here, and a finite loss may have had a NaN gradient."""
        weights = {name: value.numpy().copy() for name, value in self.network.state_dict().items()}
        for name, values in weights.items():
            check_finite(values, name)
        return weights

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.network.load_state_dict({name: torch.tensor(v) for name, v in weights.items()})

    def moments(self) -> Arrays:
        return {
            f"{name}.{key}": self.optimizer.state[parameter][key].numpy()
            for name, parameter in self.network.named_parameters()
            for key in _ADAM_STATE
        }

    def set_moments(self, moments: Mapping[str, np.ndarray]) -> None:
        for name, parameter in self.network.named_parameters():
            state: dict[str, Any] = {k: torch.tensor(moments[f"{name}.{k}"]) for k in _ADAM_STATE}
            if not parameter.shape == state["exp_avg"].shape == state["exp_avg_sq"].shape:
                raise ValueError(f"the moments of {name} have another shape")
            self.optimizer.state[parameter] = state

    def for_serving(self) -> tuple[LoadedGraphSAGE, Head]:
        saved, weights = self.network.encoder._saved(), self.weights()
        arrays = {name: weights[f"encoder.{name}"] for name in saved.tensors}
        head = Head(weights["head.weight"], weights["head.bias"], self._problem.classes)
        return LoadedGraphSAGE(saved._replace(tensors=arrays)), head

    def _loss(self, batch: Batch) -> tuple[torch.Tensor, np.ndarray]:
        scores = self.network(batch)
        loss = functional.cross_entropy(scores, batch.labels, reduction="sum")
        right = (scores.argmax(dim=1) == batch.labels).sum()
        return loss, np.array([loss.item(), right.item(), len(batch.labels)])

    def _seed_torch(self, *place: int) -> None:
        key = np.random.SeedSequence([self._problem.settings.seed, *place]).generate_state(1)
        torch.default_generator.manual_seed(int(key[0]))
