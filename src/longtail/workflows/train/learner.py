"""A network, its optimizer, and one step. A task adds the network and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from longtail.runtime.dispatch import HOST
from longtail.workflows.device import torch_device
from longtail.workflows.train.batches import VALIDATION_EPOCH, B, Batches
from longtail.workflows.train.metrics import check_finite
from longtail.workflows.train.task import Curves, Task

_Arrays = dict[str, np.ndarray]
T = TypeVar("T", bound=Task)

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Learner(ABC, Generic[T, B]):
    """`step`, `score` and `validate` give totals, as `Curves` defines them."""

    curves: Curves

    def __init__(self, problem: T) -> None:
        self._problem, self._device = problem, torch_device(problem.on)
        self._seed_torch()
        # Drawn on the CPU, so that every device starts from the same weights.
        self.network: Any = self._build().to(self._device)
        self.optimizer = self._make_optimizer()

    @abstractmethod
    def _build(self) -> torch.nn.Module: ...

    @abstractmethod
    def _loss(self, batch: B) -> tuple[torch.Tensor, np.ndarray]:
        """The sum of the batch's losses, and its totals in float64."""

    def _make_optimizer(self) -> torch.optim.Optimizer:
        settings = self._problem.settings
        return torch.optim.Adam(
            self.network.parameters(),
            settings.lr,
            weight_decay=settings.weight_decay or 0.0,
            fused=self._device.type != "npu",  # torch itself has no such kernel for an NPU.
        )

    def _sparse_parameters(self) -> list[torch.nn.Parameter]:
        """Those with sparse gradients, of which ranks exchange only the rows that they have."""
        return []

    def step(self, batch: B, *place: int) -> np.ndarray:
        """Dropout is keyed on the step's `place` in the run, so there is no stream to save."""
        self.network.train()
        totals = self._find_gradients(batch, place)
        self.optimizer.step()
        return totals

    @torch.no_grad()
    def score(self, batch: B) -> np.ndarray:
        self.network.eval()
        return self._loss(batch)[1]

    def validate(self, batches: Batches[B]) -> np.ndarray:
        """Ranks share out each `load` and add up each `score`; all do whatever else is here."""
        totals = self.curves.no_totals()
        for items in batches.validation_steps():
            totals += self.score(batches.load(items, VALIDATION_EPOCH))
        return totals

    def weights(self) -> _Arrays:
        """All that is saved comes from here, and a finite loss may have had a NaN gradient."""
        weights = {name: self._download(v).copy() for name, v in self.network.state_dict().items()}
        for name, values in weights.items():
            check_finite(values, name)
        return weights

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.network.load_state_dict({name: _on_host(v) for name, v in weights.items()})

    def moments(self) -> _Arrays:
        return {
            f"{name}.{key}": self._download(value) if torch.is_tensor(value) else np.array(value)
            for name, parameter in self._named_parameters()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }

    def set_moments(self, moments: Mapping[str, np.ndarray]) -> None:
        saved = self.optimizer.state_dict()
        for index, (name, parameter) in enumerate(self._named_parameters()):
            if state := _state_of(name, moments):
                if isinstance(self.optimizer, torch.optim.Adam):
                    _check_adam_state(name, parameter, state)
                saved["state"][index] = state
        self.optimizer.load_state_dict(saved)  # It knows which of them belong on the device.

    def _find_gradients(self, batch: B, place: tuple[int, ...]) -> np.ndarray:
        """Those of the mean loss."""
        self._seed_torch(1, *place)
        self.optimizer.zero_grad()
        loss, totals = self._loss(batch)
        (loss / int(totals[2])).backward()
        return totals

    def _named_parameters(self) -> Iterator[tuple[str, Any]]:
        """In the optimizer's order."""
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        return ((names[p], p) for group in self.optimizer.param_groups for p in group["params"])

    def _download(self, values: torch.Tensor) -> np.ndarray:
        return np.asarray(self._problem.on.download(values))

    def _seed_torch(self, *place: int) -> None:
        key = np.random.SeedSequence([self._problem.settings.seed, *place]).generate_state(1)
        torch.default_generator.manual_seed(int(key[0]))
        if self._device.type != HOST:  # Dropout there draws from the device's own generator.
            getattr(torch, self._device.type).manual_seed_all(int(key[0]))


def _state_of(parameter: str, moments: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Optimizers of sparse rows count their steps in a Python integer."""
    return {
        name.rpartition(".")[2]: int(v) if v.dtype.kind == "i" and not v.ndim else _on_host(v)
        for name, v in moments.items()
        if name.rpartition(".")[0] == parameter
    }


def _check_adam_state(name: str, parameter: torch.Tensor, state: dict[str, Any]) -> None:
    _, mean, square = (state[key] for key in _ADAM_STATE)
    if not parameter.shape == mean.shape == square.shape:
        raise ValueError(f"the moments of {name} have another shape")


def _on_host(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, device=HOST)
