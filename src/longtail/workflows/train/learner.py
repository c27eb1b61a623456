"""The network, its optimizer, and one step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from longtail.models.storage import KINDS
from longtail.nn import GAT, GCN, GIN, GraphSAGE
from longtail.runtime.dispatch import HOST
from longtail.workflows.device import torch_device
from longtail.workflows.node_model import Head
from longtail.workflows.train.batches import Batch
from longtail.workflows.train.metrics import check_finite
from longtail.workflows.train.problem import Problem

Arrays = dict[str, np.ndarray]

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")
_MODELS = {"sage": GraphSAGE, "gcn": GCN, "gat": GAT, "gin": GIN}
# A sampled step, or a rank's share of one, may have a single node. The saved model works by rows.
_NORMS: dict[Any, Any] = {"batch": {"allow_single_element": True}, "layer": {"mode": "node"}}


class Classifier(torch.nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        settings = problem.settings
        assert settings.layers is not None
        own: dict[str, Any] = {"sage": {"aggr": settings.aggr}, "gat": {"heads": settings.heads}}
        self.encoder = _MODELS[settings.model](
            problem.features.shape[1], settings.hidden, settings.layers, act=settings.act,
            norm=settings.norm, norm_kwargs=_NORMS.get(settings.norm), jk=settings.jk,
            dropout=settings.dropout or 0.0, input_dropout=settings.input_dropout or 0.0,
            **own.get(settings.model, {}),
        )  # fmt: skip
        self.head = torch.nn.Linear(settings.hidden, len(problem.classes))

    def forward(self, batch: Batch) -> torch.Tensor:
        embeddings = self.encoder(batch.x, batch.graph, gathered=batch.gathered)
        return self.head(embeddings if batch.rows is None else embeddings[batch.rows])


class Learner:
    """`step` and `score` give [sum of losses, nodes classified rightly, nodes], which add up."""

    def __init__(self, problem: Problem) -> None:
        self._problem, settings = problem, problem.settings
        self._device = torch_device(problem.on)
        self._seed_torch()
        # Drawn on the CPU, so that every device starts from the same weights.
        self.network = Classifier(problem).to(self._device)
        self.optimizer = torch.optim.Adam(
            self.network.parameters(),
            settings.lr,
            weight_decay=settings.weight_decay or 0.0,
            fused=self._device.type != "npu",  # torch itself has no such kernel for an NPU.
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
        weights = {name: self._download(v).copy() for name, v in self.network.state_dict().items()}
        for name, values in weights.items():
            check_finite(values, name)
        return weights

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.network.load_state_dict({name: _on_host(v) for name, v in weights.items()})

    def moments(self) -> Arrays:
        return {
            f"{name}.{key}": self._download(self.optimizer.state[parameter][key])
            for name, parameter in self.network.named_parameters()
            for key in _ADAM_STATE
        }

    def set_moments(self, moments: Mapping[str, np.ndarray]) -> None:
        saved = self.optimizer.state_dict()
        for index, (name, parameter) in enumerate(self.network.named_parameters()):
            state = {key: _on_host(moments[f"{name}.{key}"]) for key in _ADAM_STATE}
            if not parameter.shape == state["exp_avg"].shape == state["exp_avg_sq"].shape:
                raise ValueError(f"the moments of {name} have another shape")
            saved["state"][index] = state
        self.optimizer.load_state_dict(saved)  # It knows which of them belong on the device.

    def for_serving(self) -> tuple[Any, Head]:
        saved, weights = self.network.encoder._saved(), self.weights()
        arrays = {name: weights[f"encoder.{name}"] for name in saved.tensors}
        head = Head(weights["head.weight"], weights["head.bias"], self._problem.classes)
        return KINDS[saved.kind](saved._replace(tensors=arrays)), head

    def _loss(self, batch: Batch) -> tuple[torch.Tensor, np.ndarray]:
        scores = self.network(batch)
        loss = functional.cross_entropy(scores, batch.labels, reduction="sum")
        right = (scores.argmax(dim=1) == batch.labels).sum()
        return loss, np.array([loss.item(), right.item(), len(batch.labels)])

    def _download(self, values: torch.Tensor) -> np.ndarray:
        return np.asarray(self._problem.on.download(values))

    def _seed_torch(self, *place: int) -> None:
        key = np.random.SeedSequence([self._problem.settings.seed, *place]).generate_state(1)
        torch.default_generator.manual_seed(int(key[0]))
        if self._device.type != HOST:  # Dropout there draws from the device's own generator.
            getattr(torch, self._device.type).manual_seed_all(int(key[0]))


def _on_host(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, device=HOST)
