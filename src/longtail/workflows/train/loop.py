"""Epochs, until validation stops improving."""

import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from longtail.io.progress import Report
from longtail.workflows.train.batches import B, Batches
from longtail.workflows.train.checkpoint import Checkpoint
from longtail.workflows.train.history import Epoch, History
from longtail.workflows.train.learner import Learner
from longtail.workflows.train.metrics import check_finite
from longtail.workflows.train.settings import Settings
from longtail.workflows.train.task import Curves

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 2


def fit(
    learner: Learner[Any, B], batches: Batches[B], settings: Settings, checkpoint: Checkpoint,
    report: Report,
) -> History:  # fmt: skip
    """Leaves the learner with the weights of the best epoch.

    A run that was resumed inside `fit_further` has `held_out_metrics`, and keeps its weights.
    """
    epochs, patience = settings.epochs or 1, settings.patience or 0
    history, lines = checkpoint.resume(learner), _Lines(learner.curves)
    if history.held_out_metrics is not None:
        return history
    while not history.is_over(epochs, patience):
        epoch = len(history.epochs)
        for done in _steps(learner, batches, history, checkpoint):
            report("Training", epoch + done, epochs)
        validation = learner.validate(batches)
        check_finite(validation, "the loss", epoch)
        if history.end_epoch(validation):
            history.best_weights = learner.weights()
        lines.log(f"Epoch {epoch + 1}", history.epochs[-1], history.is_over(epochs, patience))
    checkpoint.save(learner, history)  # Scoring a large graph takes a while too.
    learner.set_weights(history.best_weights)
    return history


def fit_further(
    learner: Learner[Any, B], batches: Batches[B], epochs: int, history: History,
    checkpoint: Checkpoint, report: Report,
) -> None:  # fmt: skip
    """Go on after `fit` with no validation, as on data that it held out. The last epoch stands.

    First set `history.held_out_metrics` to what was measured of the best epoch.
    """
    assert history.held_out_metrics is not None
    history.best_weights, lines = {}, _Lines(learner.curves)
    while (epoch := len(history.further_epochs)) < epochs:
        for done in _steps(learner, batches, history, checkpoint):
            report("Training further", epoch + done, epochs)
        history.end_further_epoch()
        name = f"Further epoch {epoch + 1} of {epochs}"
        lines.log(name, history.further_epochs[-1], epoch + 1 == epochs)
    checkpoint.save(learner, history)


def _steps(
    learner: Learner[Any, B], batches: Batches[B], history: History, checkpoint: Checkpoint
) -> Iterator[float]:
    """Take the rest of an epoch's steps. Before each, give the share of them that is done."""
    epoch = len(history.epochs) + len(history.further_epochs)
    steps = batches.training_steps(epoch)
    for items in steps[history.steps :]:
        yield history.steps / len(steps)
        history.totals += learner.step(batches.load(items, epoch), epoch, history.steps)
        history.steps += 1
        check_finite(history.totals, "the loss", epoch)
        if checkpoint.is_due():
            checkpoint.save(learner, history)


class _Lines:
    def __init__(self, curves: Curves) -> None:
        self._metric, self._logged_at = curves.name, -np.inf

    def log(self, name: str, epoch: Epoch, is_last: bool) -> None:
        if not is_last and time.monotonic() - self._logged_at < _SECONDS_BETWEEN_LINES:
            return
        parts = [] if epoch.val_loss is None else [f"loss {epoch.val_loss:.4f}"]
        if (value := epoch.val_metric) is not None:  # It may be in any units.
            parts += [f"{self._metric} {value:{'.4f' if 1e-3 <= (value or 1) < 1e5 else '.3e'}}"]
        validation = f"; validation {', '.join(parts)}" if parts else ""
        logger.info(f"{name}: loss {epoch.train_loss:.4f}{validation}")
        self._logged_at = time.monotonic()
