"""The last layer of a model from `longtail train`: from embeddings to predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from longtail.io.prediction_output import write_classes, write_numbers
from longtail.runtime.arrays import as_input
from longtail.runtime.backend import Backend, Dense
from longtail.runtime.dispatch import host
from longtail.workflows.large_arrays import allocate, chunks


@dataclass(frozen=True)
class Head:
    weight: np.ndarray  # [outputs, width], as in torch.
    bias: np.ndarray
    names: list[str]  # Of the classes, labels or targets.

    def scores(self, embeddings: np.ndarray, on: Backend | None = None) -> np.ndarray:
        on = on or host()
        x, weight, bias = map(on.upload, (as_input(embeddings, "x"), self.weight, self.bias))
        return np.asarray(on.download(on.product(x, Dense(weight.T, None, bias), None)))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities, or numbers in the targets' own units."""
        raise NotImplementedError

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict_all(self, embeddings: np.ndarray, folder: str, on: Backend | None) -> np.ndarray:
        out = self._allocate(len(embeddings), folder)
        for chunk in chunks(len(embeddings), max(self.weight.shape)):
            out[chunk] = self.predict(self.scores(embeddings[chunk], on))
        return out

    def write(self, path: str, ids: np.ndarray, predictions: np.ndarray, **how: Any) -> str | None:
        return write_classes(path, ids, predictions, self.names, self.decide, **how)

    def _allocate(self, rows: int, folder: str) -> np.ndarray:
        return allocate(rows, len(self.names), folder)


@dataclass(frozen=True)
class ClassHead(Head):
    """One class a node: the likeliest, or of two, `rare` from a probability of `threshold` up."""

    rare: int = 1
    threshold: float | None = None

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(log_softmax(scores)))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return np.asarray(predictions.argmax(axis=1))
        is_rare = predictions[:, self.rare] >= np.float64(self.threshold)
        return np.where(is_rare, self.rare, 1 - self.rare)


@dataclass(frozen=True)
class LabelHead(Head):
    """A node has each label whose probability reaches its threshold."""

    thresholds: np.ndarray  # float64.

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-np.logaddexp(0, -scores)))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(predictions >= self.thresholds)


@dataclass(frozen=True)
class NumberHead(Head):
    """The scores are standardised. The rest is float64, in which a large offset costs no digits."""

    mean: np.ndarray
    deviation: np.ndarray

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(scores * self.deviation + self.mean)

    def write(self, path: str, ids: np.ndarray, predictions: np.ndarray, **how: Any) -> str | None:
        return write_numbers(path, ids, predictions, self.names, **how)

    def _allocate(self, rows: int, folder: str) -> np.ndarray:
        return allocate(rows, 2 * len(self.names), folder).view(np.float64)


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """Of each row. Importing SciPy's would add 60 ms to every `embed --predict`."""
    scores = scores - scores.max(axis=1, keepdims=True)
    return np.asarray(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))
