"""--task multilabel: each node has any number of the labels."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from longtail.io.columns import format_names
from longtail.workflows.heads import LabelHead
from longtail.workflows.large_arrays import chunks
from longtail.workflows.train.metrics import PrecisionRecall, mean_of, ratio, roc_auc
from longtail.workflows.train.objectives.objective import (
    EmbeddedSplit,
    Objective,
    Splits,
    balanced,
    is_mostly_missed,
    is_rare,
)
from longtail.workflows.train.objectives.panels import precision_against_recall
from longtail.workflows.train.plot import Panel
from longtail.workflows.train.settings import Settings
from longtail.workflows.train.task import Curves

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _LabelMetrics:
    """Over the nodes for which one label is known. A figure that would divide by 0 is None."""

    nodes: int
    positives: int
    f1: float | None = field(metadata={"heading": "F1"})
    roc_auc: float | None = field(metadata={"heading": "ROC-AUC"})
    average_precision: float | None = field(metadata={"heading": "AP"})
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class _Metrics:
    """Micro F1 pools all labels' decisions. The rest are means of `each` label's figure."""

    nodes: int
    loss: float
    micro_f1: float | None = field(metadata={"heading": "micro F1"})
    macro_f1: float | None = field(metadata={"heading": "macro F1"})
    roc_auc: float | None = field(metadata={"heading": "ROC-AUC"})
    average_precision: float | None = field(metadata={"heading": "mean AP"})
    each: dict[str, _LabelMetrics]


class Multilabel(Objective):
    curves = Curves("micro_f1", "micro F1", "F1", "Binary cross-entropy", has_metric_divisor=True)
    noun = "labels"

    def __init__(
        self, labels: np.ndarray, names: list[str], splits: Splits, settings: Settings
    ) -> None:
        super().__init__(labels, names, splits, settings)
        self._counts = self._count(splits["train"])
        if not (varies := self._counts.all(axis=0)).any():
            raise ValueError(
                f"none of the labels ({format_names(names)}) is 1 for some training nodes and 0 "
                "for others, so there is nothing to learn; --label-column chooses their columns"
            )
        if not varies.all():
            logger.warning(
                f"the label {format_names(self._named(~varies))} does not vary among the training "
                "nodes, so it cannot be learnt"
            )
        self._weights = balanced(self._counts) if settings.class_weights else np.ones((2, 1), "f")

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        """A node goes by its rarest label, so that each split gets its share of those."""
        parts = [labels[chunk] for chunk in chunks(*labels.shape)]
        order = np.sum([(part == 1).sum(axis=0) for part in parts], axis=0).argsort(kind="stable")

        def rarest(part: np.ndarray) -> np.ndarray:
            has = (part == 1)[:, order]
            groups = np.where(has.any(axis=1), has.argmax(axis=1), len(order))
            return np.where(np.isnan(part).all(axis=1), -1, groups)

        return np.concatenate([rarest(part) for part in parts])

    def targets(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = self.labels[nodes]
        has = (labels == 1).astype(np.float32)
        return has, has * self._weights[1] + (labels == 0) * self._weights[0]

    def first_bias(self) -> np.ndarray:
        """Each label's own odds: else the first steps would go to learning that most are rare."""
        negatives, positives = self._counts * self._weights + 0.5
        return np.asarray(np.log(positives / negatives), np.float32)

    def head(self, weight: np.ndarray, bias: np.ndarray) -> LabelHead:
        return LabelHead(weight, bias, self.names, np.full(len(self.names), 0.5))

    def tuned(self, head: LabelHead, validation: EmbeddedSplit) -> LabelHead:
        chances, labels = head.predict(validation.whole(head)), self.labels[validation.nodes]
        thresholds, varies = head.thresholds.copy(), self._count(validation.nodes).all(axis=0)
        for index in np.flatnonzero(varies):
            is_known = ~np.isnan(labels[:, index])
            curve = PrecisionRecall.of(chances[is_known, index], labels[is_known, index] == 1)
            thresholds[index] = curve.best_threshold()
        if not varies.all():
            logger.warning(
                f"the label {format_names(self._named(~varies))} does not vary among the "
                "validation nodes, so its threshold stays 0.5"
            )
        return replace(head, thresholds=thresholds)

    def measure(self, head: LabelHead, split: EmbeddedSplit) -> _Metrics:
        scores, labels = split.whole(head), self.labels[split.nodes]
        each, loss, hits, mentions = [], 0.0, 0, 0
        weights = np.broadcast_to(self._weights, self._counts.shape)
        for index, threshold in enumerate(head.thresholds):
            is_known = ~np.isnan(labels[:, index])
            logits, has = scores[is_known, index], labels[is_known, index] == 1
            losses = (
                np.logaddexp(0, np.where(has, -logits, logits)) * weights[has.view(np.uint8), index]
            )
            loss += float(losses.sum(dtype=np.float64))
            is_guessed = head.predict(logits) >= np.float64(threshold)
            held, guessed, right = (int(m.sum()) for m in (has, is_guessed, has & is_guessed))
            hits, mentions = hits + right, mentions + held + guessed
            each.append(
                _LabelMetrics(
                    nodes=len(has),
                    positives=held,
                    f1=ratio(2 * right, held + guessed),
                    roc_auc=roc_auc(logits[has], logits[~has]),
                    average_precision=PrecisionRecall.of(logits, has).average_precision(),
                    precision=ratio(right, guessed),
                    recall=ratio(right, held),
                )
            )
        return _Metrics(
            split.nodes.size, loss / sum(one.nodes for one in each), ratio(2 * hits, mentions),
            mean_of([one.f1 for one in each]), mean_of([one.roc_auc for one in each]),
            mean_of([one.average_precision for one in each]),
            dict(zip(self.names, each, strict=True)),
        )  # fmt: skip

    def conclude(self, head: LabelHead, metrics: dict[str, _Metrics]) -> dict[str, Any]:
        split = "val" if "val" in metrics else "train"
        found = metrics[split].each.values()
        is_missed = np.array([is_mostly_missed(one.recall, one.positives) for one in found])
        if missed := self._named(is_missed & is_rare(self._counts[1], self._counts.sum(axis=0))):
            self._warn_of_misses(
                f"the model finds under half of the {split} nodes with the rare label "
                + format_names(missed)
            )
        return {"thresholds": dict(zip(self.names, head.thresholds.tolist(), strict=True))}

    def panels(self, head: LabelHead, split: EmbeddedSplit) -> list[Panel]:
        scores, labels = split.whole(head), self.labels[split.nodes]
        is_known, has = ~np.isnan(labels), labels == 1
        if not has.any():
            return []
        is_guessed = head.decide(head.predict(scores)) & is_known
        right = np.count_nonzero(has & is_guessed)
        figures = ratio(right, is_guessed.sum()), ratio(right, has.sum())
        curve = PrecisionRecall.of(scores[is_known], has[is_known])
        return [precision_against_recall("All labels, pooled", split.name, curve, *figures)]

    def _count(self, nodes: np.ndarray) -> np.ndarray:
        """[2, labels]: how many of the nodes lack each, and have it."""
        counts = np.zeros((2, len(self.names)), np.int64)
        for chunk in chunks(len(nodes), len(self.names)):
            labels = self.labels[nodes[chunk]]
            counts += [(labels == value).sum(axis=0) for value in (0, 1)]
        return counts

    def _named(self, is_chosen: Any) -> list[str]:
        return [self.names[index] for index in np.flatnonzero(is_chosen)]
