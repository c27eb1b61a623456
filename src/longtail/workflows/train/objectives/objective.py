"""What the tasks on nodes have in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from longtail.runtime.backend import Backend
from longtail.workflows.heads import Head
from longtail.workflows.large_arrays import chunks
from longtail.workflows.train.metrics import check_finite
from longtail.workflows.train.plot import Panel
from longtail.workflows.train.settings import Settings
from longtail.workflows.train.task import Curves

logger = logging.getLogger(__name__)

Splits = dict[str, np.ndarray]

_TOO_FEW_TO_TELL = 5


class EmbeddedSplit(NamedTuple):
    """The nodes of a split, and the way to their scores."""

    name: str
    nodes: np.ndarray
    embeddings: np.ndarray  # Of the whole graph.
    on: Backend | None = None

    def in_chunks(self, head: Head) -> Iterator[tuple[slice, np.ndarray]]:
        for chunk in chunks(self.nodes.size, max(head.weight.shape)):
            scores = head.scores(self.embeddings[self.nodes[chunk]], self.on)
            check_finite(scores, "the trained model's loss")
            yield chunk, scores

    def whole(self, head: Head) -> np.ndarray:
        return np.concatenate([scores for _, scores in self.in_chunks(head)])


class Objective(ABC):
    """`labels` and `names` are `GraphData`'s. Making one refuses labels that teach nothing."""

    curves: Curves
    noun: str  # For `names`, in the plural.

    def __init__(
        self, labels: np.ndarray, names: list[str], splits: Splits, settings: Settings
    ) -> None:
        self.labels, self.names, self._splits, self._settings = labels, names, splits, settings
        if settings.tune_threshold and not splits["val"].size:
            raise ValueError("--tune-threshold needs validation nodes; raise --val-share")

    @staticmethod
    @abstractmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        """Each node's group, which a drawn split divides like the others; -1 for no label."""

    @abstractmethod
    def targets(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """What the network should give, and each loss's weight: 0 for a gap, None for all 1."""

    def first_bias(self) -> np.ndarray | None:
        return None

    @abstractmethod
    def head(self, weight: np.ndarray, bias: np.ndarray) -> Any: ...

    def tuned(self, head: Any, validation: EmbeddedSplit) -> Any:
        """The head with the thresholds that are best for these nodes."""
        raise NotImplementedError

    @abstractmethod
    def measure(self, head: Any, split: EmbeddedSplit) -> Any:
        """A row of `Outcome.metrics`."""

    def conclude(self, head: Any, metrics: dict[str, Any]) -> dict[str, Any]:
        """Say what the table does not, and give `Outcome.details`."""
        return {}

    @abstractmethod
    def panels(self, head: Any, split: EmbeddedSplit) -> list[Panel]: ...

    def _warn_of_misses(self, what: str) -> None:
        """Unless the flags that would help were given."""
        if self._settings.class_weights or self._settings.tune_threshold:
            return
        can_tune = self._splits["val"].size and (self.labels.ndim == 2 or len(self.names) == 2)
        flags = "--tune-threshold or --class-weights" if can_tune else "--class-weights"
        logger.warning(f"{what}; {flags} finds more, at the cost of more false alarms")


def is_rare(count: Any, among: Any, classes: int = 2) -> Any:
    """With under half of an even share."""
    return 2 * classes * count < among


def is_mostly_missed(recall: float | None, positives: int) -> bool:
    return recall is not None and recall < 0.5 and positives >= _TOO_FEW_TO_TELL


def balanced(counts: np.ndarray) -> np.ndarray:
    """Weights under which the classes along axis 0 count alike, and the mean weight is 1."""
    even = counts.sum(axis=0) / np.maximum(np.count_nonzero(counts, axis=0), 1)
    return np.where(counts > 0, even / np.maximum(counts, 1), 1).astype(np.float32)
