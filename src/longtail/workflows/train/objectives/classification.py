"""--task classify: one class for each node."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from longtail.io.columns import format_names
from longtail.workflows.heads import ClassHead, log_softmax
from longtail.workflows.train.metrics import PrecisionRecall, check_finite, ratio, roc_auc
from longtail.workflows.train.objectives.objective import (
    EmbeddedSplit,
    Objective,
    Splits,
    balanced,
    is_mostly_missed,
    is_rare,
)
from longtail.workflows.train.objectives.panels import precision_against_recall, quoted
from longtail.workflows.train.plot import Panel
from longtail.workflows.train.settings import Settings
from longtail.workflows.train.task import Curves

logger = logging.getLogger(__name__)

_MANY_CLASSES = 20


@dataclass(frozen=True)
class _Metrics:
    nodes: int
    loss: float
    accuracy: float
    # Over the classes that occur, as a label or as a prediction.
    macro_f1: float = field(metadata={"heading": "macro F1"})
    # With two classes, where both occur.
    roc_auc: float | None = field(metadata={"heading": "ROC-AUC"})
    # Of the rare class, if there is one.
    average_precision: float | None = field(default=None, metadata={"heading": "AP"})
    precision: float | None = None
    recall: float | None = None


class _Predictions(NamedTuple):
    truth: np.ndarray
    predicted: np.ndarray
    losses: np.ndarray
    odds: np.ndarray  # The logarithm of the rare class's, which does not round to certainty.
    chances: np.ndarray  # Its probability.


class Classification(Objective):
    curves, noun = Curves(), "classes"

    def __init__(
        self, labels: np.ndarray, names: list[str], splits: Splits, settings: Settings
    ) -> None:
        super().__init__(labels, names, splits, settings)
        counts = np.bincount(labels[splits["train"]], minlength=len(names))
        _check_classes(counts, names)
        self._weights = balanced(counts) if settings.class_weights else None
        # Of two classes, one always counts as the rare one: the second, if they are level.
        self._rarest = int(np.flatnonzero(counts == counts[counts > 0].min())[-1])
        self._is_rare = is_rare(counts[self._rarest], counts.sum(), int((counts > 0).sum()))
        self._follows_rarest = self._is_rare or len(names) == 2
        if settings.tune_threshold:
            self._check_can_tune()

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        return labels

    def targets(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        labels = self.labels[nodes]
        return labels, None if self._weights is None else self._weights[labels]

    def head(self, weight: np.ndarray, bias: np.ndarray) -> ClassHead:
        return ClassHead(weight, bias, self.names, self._rarest)

    def tuned(self, head: ClassHead, validation: EmbeddedSplit) -> ClassHead:
        predictions = self._predict(head, validation)
        curve = PrecisionRecall.of(predictions.chances, predictions.truth == head.rare)
        return replace(head, threshold=curve.best_threshold())

    def measure(self, head: ClassHead, split: EmbeddedSplit) -> _Metrics:
        return self._metrics(self._predict(head, split), head.rare)

    def _metrics(self, predictions: _Predictions, rare: int) -> _Metrics:
        truth, predicted, losses, odds, _ = predictions
        count, is_positive = len(self.names), truth == rare
        hits = np.bincount(truth[predicted == truth], minlength=count)
        held, guessed = (np.bincount(each, minlength=count) for each in (truth, predicted))
        mentions, sign = held + guessed, 1 if rare else -1
        metrics = _Metrics(
            nodes=truth.size,
            loss=float(losses.mean()),
            accuracy=float(hits.sum() / truth.size),
            macro_f1=float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0])),
            roc_auc=roc_auc(sign * odds[truth == 1], sign * odds[truth == 0])
            if count == 2
            else None,
        )
        if not self._follows_rarest:
            return metrics
        return replace(
            metrics, average_precision=PrecisionRecall.of(odds, is_positive).average_precision(),
            precision=ratio(hits[rare], guessed[rare]), recall=ratio(hits[rare], held[rare]),
        )  # fmt: skip

    def conclude(self, head: ClassHead, metrics: dict[str, _Metrics]) -> dict[str, Any]:
        if not self._follows_rarest:
            return {}
        name, split = self.names[head.rare], "val" if "val" in metrics else "train"
        logger.info(f"AP (average precision), precision and recall are of the class {name!r}")
        if head.threshold is not None:
            logger.info(f"It is predicted from a probability of {head.threshold:.4f} up")
        positives = int((self.labels[self._splits[split]] == head.rare).sum())
        if self._is_rare and is_mostly_missed(recall := metrics[split].recall, positives):
            self._warn_of_misses(
                f"the class {name!r} is rare, and the model finds {recall:.0%} of its {split} nodes"
            )
        return {"rare_class": name, "threshold": head.threshold}

    def panels(self, head: ClassHead, split: EmbeddedSplit) -> list[Panel]:
        if not self._follows_rarest or head.rare not in self.labels[split.nodes]:
            return []
        predictions, what = self._predict(head, split), f"Class {quoted(self.names[head.rare])}"
        found = self._metrics(predictions, head.rare)
        curve = PrecisionRecall.of(predictions.odds, predictions.truth == head.rare)
        return [precision_against_recall(what, split.name, curve, found.precision, found.recall)]

    def _predict(self, head: ClassHead, split: EmbeddedSplit) -> _Predictions:
        truth, weights = self.targets(split.nodes)
        predicted, (losses, odds, chances) = np.empty_like(truth), np.empty((3, truth.size))
        for chunk, scores in split.in_chunks(head):
            logs = log_softmax(scores)
            losses[chunk] = -logs[np.arange(len(logs)), truth[chunk]]
            probabilities = np.exp(logs)
            predicted[chunk], chances[chunk] = (
                head.decide(probabilities),
                probabilities[:, head.rare],
            )
            if self._follows_rarest:
                others = np.delete(logs, head.rare, axis=1)
                odds[chunk] = logs[:, head.rare] - (others - log_softmax(others))[:, 0]
        check_finite(losses, "the trained model's loss")
        return _Predictions(
            truth, predicted, losses if weights is None else losses * weights, odds, chances
        )

    def _check_can_tune(self) -> None:
        if len(self.names) != 2:
            raise ValueError(
                f"--tune-threshold is for two classes or --task multilabel, and there are "
                f"{len(self.names):,} classes; --class-weights helps the rare ones"
            )
        if len(found := np.unique(self.labels[self._splits["val"]])) < 2:
            raise ValueError(
                f"--tune-threshold needs both classes among the validation nodes, and all are "
                f"{self.names[found[0]]!r}; raise --val-share, or give another split"
            )


def _check_classes(counts: np.ndarray, classes: list[str]) -> None:
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"every training node has the label {classes[counts.argmax()]!r}, and two classes are "
            "needed; --label-column chooses the column"
        )
    advice = _other_task(classes)
    if len(classes) > 100 and np.count_nonzero(counts == 1) > 0.9 * counts.sum():
        raise ValueError(
            f"nearly every node has a label of its own ({format_names(classes[:3])}, ...), so "
            "there is nothing to learn; choose the column of classes with --label-column"
            + (f", or {advice}" if advice else "")
        )
    if advice:
        logger.warning(f"the labels are taken as {len(classes):,} classes; {advice}")
    if unseen := [name for name, count in zip(classes, counts, strict=True) if not count]:
        logger.warning(f"no training node has the label {format_names(unseen)}")


def _other_task(classes: list[str]) -> str | None:
    if tags := next((name for name in classes if "|" in name or name[0] + name[-1] == "[]"), None):
        return f"if {tags[:40]!r} is a list of tags, pass --task multilabel"
    if len(classes) <= _MANY_CLASSES:
        return None
    if not all(name.removeprefix("-").isdecimal() for name in classes):
        return None
    # Classes that are numbered run from 0 or 1 with no gap; years, prices and counts do not.
    first, last = int(classes[0]), int(classes[-1])
    if first in (0, 1) and last - first + 1 == len(classes):
        return None
    return f"if these numbers from {first} to {last} are measurements, pass --task regress"
