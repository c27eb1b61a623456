"""How well a model classifies some nodes."""

from dataclasses import dataclass

import numpy as np

from longtail.runtime.backend import Backend
from longtail.workflows.large_arrays import chunks
from longtail.workflows.node_model import Head


@dataclass(frozen=True)
class Metrics:
    nodes: int
    loss: float
    accuracy: float
    macro_f1: float  # Over the classes that occur, as a label or as a prediction.
    roc_auc: float | None  # With two classes, where both occur.


def check_finite(values: np.ndarray, what: str, epoch: int | None = None) -> None:
    if not (is_finite := np.isfinite(values)).all():
        when = "" if epoch is None else f" in epoch {epoch + 1}"
        raise ValueError(
            f"{what} became {values[~is_finite][0]}{when}; lower --lr, or if the features or "
            "edge weights are large, scale them (--scale columns)"
        )


def measure(
    head: Head, embeddings: np.ndarray, labels: np.ndarray, nodes: np.ndarray,
    on: Backend | None = None,
) -> Metrics:  # fmt: skip
    truth, count = labels[nodes], len(head.classes)
    guesses, losses, margins = np.empty_like(truth), np.empty(nodes.size), np.empty(nodes.size)
    for chunk in chunks(nodes.size, max(head.weight.shape)):
        scores = head.log_probabilities(embeddings[nodes[chunk]], on)
        guesses[chunk], margins[chunk] = scores.argmax(axis=1), scores[:, 1] - scores[:, 0]
        losses[chunk] = -scores[np.arange(len(scores)), truth[chunk]]
    check_finite(losses, "the trained model's loss")
    hits = np.bincount(truth[guesses == truth], minlength=count)
    mentions = np.bincount(truth, minlength=count) + np.bincount(guesses, minlength=count)
    return Metrics(
        nodes=nodes.size,
        loss=float(losses.mean()),
        accuracy=float(hits.sum() / nodes.size),
        macro_f1=float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0])),
        roc_auc=_roc_auc(margins[truth == 1], margins[truth == 0]) if count == 2 else None,
    )


def _roc_auc(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """The share of pairs in the right order; a tie is half of one."""
    if not positives.size or not negatives.size:
        return None
    negatives = np.sort(negatives)
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.mean() / 2 / negatives.size)
