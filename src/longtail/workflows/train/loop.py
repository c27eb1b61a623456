"""Epochs, until validation stops improving."""

import logging
import time

import numpy as np

from longtail.io.progress import Report
from longtail.workflows.train.batches import VALIDATION_EPOCH, Batches
from longtail.workflows.train.checkpoint import Checkpoint
from longtail.workflows.train.history import History
from longtail.workflows.train.learner import Learner
from longtail.workflows.train.metrics import check_finite
from longtail.workflows.train.settings import Settings

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 2


def fit(
    learner: Learner, batches: Batches, settings: Settings, checkpoint: Checkpoint, report: Report
) -> History:
    """Leaves the learner with the weights of the best epoch."""
    epochs, patience = settings.epochs or 1, settings.patience or 0
    history, logged_at = checkpoint.resume(learner), -np.inf
    while not history.is_over(epochs, patience):
        epoch = len(history.epochs)
        steps = batches.training_nodes(epoch)
        for nodes in steps[history.steps :]:
            report("Training", epoch + history.steps / len(steps), epochs)
            history.totals += learner.step(batches.load(nodes, epoch), epoch, history.steps)
            history.steps += 1
            check_finite(history.totals, "the loss", epoch)
            if checkpoint.is_due():
                checkpoint.save(learner, history)
        validation = np.zeros(3)
        for nodes in batches.validation_nodes():
            validation += learner.score(batches.load(nodes, VALIDATION_EPOCH))
        check_finite(validation, "the loss", epoch)
        if history.end_epoch(validation):
            history.best_weights = learner.weights()
        is_last = history.is_over(epochs, patience)
        if is_last or time.monotonic() - logged_at >= _SECONDS_BETWEEN_LINES:
            logger.info(_describe(history))
            logged_at = time.monotonic()
    checkpoint.save(learner, history)  # Scoring a large graph takes a while too.
    learner.set_weights(history.best_weights)
    return history


def _describe(history: History) -> str:
    last = history.epochs[-1]
    line = f"Epoch {len(history.epochs)}: loss {last.train_loss:.4f}"
    if last.val_loss is not None:
        line += f"; validation loss {last.val_loss:.4f}, accuracy {last.val_accuracy:.4f}"
    return line
