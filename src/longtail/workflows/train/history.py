"""How far a run has come."""

from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from longtail.workflows.train.task import Curves


@dataclass(frozen=True)
class Epoch:
    """The training loss and metric are those of the steps themselves, with dropout on."""

    train_loss: float
    train_metric: float | None
    val_loss: float | None  # None without validation.
    val_metric: float | None

    @classmethod
    def of(cls, training: np.ndarray, validation: np.ndarray) -> "Epoch":
        loss, metric = _means(training)
        assert loss is not None
        return cls(loss, metric, *_means(validation))

    @classmethod
    def from_record(cls, record: dict[str, Any], curves: Curves) -> "Epoch":
        loss, *rest = (record[key] for key in _keys(curves))
        return cls(float(loss), *(None if value is None else float(value) for value in rest))

    def record(self, curves: Curves) -> dict[str, float | None]:
        return dict(zip(_keys(curves), astuple(self), strict=True))


@dataclass
class History:
    curves: Curves
    totals: np.ndarray  # Of the epoch under way.
    steps: int = 0  # Likewise.
    epochs: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0  # Counted from 1.
    best_weights: dict[str, np.ndarray] = field(default_factory=dict)
    # What the task measured before `fit_further`, as JSON. A checkpoint calls it "findings".
    held_out_metrics: dict[str, Any] | None = None
    further_epochs: list[Epoch] = field(default_factory=list)

    def end_epoch(self, validation: np.ndarray) -> bool:
        """Whether this is the best epoch yet: by validation, or else the latest."""
        best = self._badness(self.epochs[self.best_epoch - 1]) if self.epochs else None
        self.epochs.append(self._close(validation))
        badness = self._badness(self.epochs[-1])
        if badness is None or best is None or badness < best:
            self.best_epoch = len(self.epochs)
        return self.best_epoch == len(self.epochs)

    def end_further_epoch(self) -> None:
        self.further_epochs.append(self._close(self.curves.no_totals()))

    def is_over(self, epochs: int, patience: int) -> bool:
        return len(self.epochs) >= epochs or 0 < patience <= len(self.epochs) - self.best_epoch

    def _close(self, validation: np.ndarray) -> Epoch:
        epoch = Epoch.of(self.totals, validation)
        self.steps, self.totals = 0, self.curves.no_totals()
        return epoch

    def _badness(self, epoch: Epoch) -> float | None:
        if not self.curves.chooses_by_metric:
            return epoch.val_loss
        return None if epoch.val_metric is None else -epoch.val_metric


def _means(totals: np.ndarray) -> tuple[float | None, float | None]:
    loss = float(totals[0] / totals[2]) if totals[2] else None
    return loss, float(totals[1] / totals[-1]) if totals[-1] else None


def _keys(curves: Curves) -> list[str]:
    return [f"{split}_{name}" for split in ("train", "val") for name in ("loss", curves.metric)]
