"""How far a run has come."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Epoch:
    """Training figures are those of the steps themselves, with dropout on."""

    train_loss: float
    train_accuracy: float
    val_loss: float | None  # None without validation nodes.
    val_accuracy: float | None


@dataclass
class History:
    epochs: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0  # Counted from 1.
    best_weights: dict[str, np.ndarray] = field(default_factory=dict)
    # Of the epoch under way: the steps taken, and the sum of what they gave.
    steps: int = 0
    totals: np.ndarray = field(default_factory=lambda: np.zeros(3))

    def end_epoch(self, validation: np.ndarray) -> bool:
        """Whether this is the best epoch yet: by validation loss, or else the latest."""
        train = (self.totals[:2] / self.totals[2]).tolist()
        loss, accuracy = (validation[:2] / validation[2]).tolist() if validation[2] else (None,) * 2
        best = self.epochs[self.best_epoch - 1].val_loss if self.epochs else None
        self.epochs.append(Epoch(train[0], train[1], loss, accuracy))
        self.steps, self.totals = 0, np.zeros(3)
        if loss is None or best is None or loss < best:
            self.best_epoch = len(self.epochs)
        return self.best_epoch == len(self.epochs)

    def is_over(self, epochs: int, patience: int) -> bool:
        return len(self.epochs) >= epochs or 0 < patience <= len(self.epochs) - self.best_epoch
