"""Figures of how well scores tell positives from negatives, which several tasks report."""

from typing import Any, NamedTuple

import numpy as np


class PrecisionRecall(NamedTuple):
    """For each distinct score, descending: what is found by taking all from that one up."""

    scores: np.ndarray
    hits: np.ndarray
    taken: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_positive: np.ndarray) -> "PrecisionRecall":
        ascending, positives = np.sort(scores), np.sort(scores[is_positive])
        firsts = np.flatnonzero(np.r_[True, ascending[1:] != ascending[:-1]][: len(scores)])[::-1]
        hits = len(positives) - positives.searchsorted(ascending[firsts])
        return cls(ascending[firsts], hits, len(scores) - firsts)

    @property
    def positives(self) -> int:
        return int(self.hits[-1]) if self.hits.size else 0

    def average_precision(self) -> float | None:
        """The mean, over the positives, of the precision at each one's score."""
        if not self.positives:
            return None
        return float(np.diff(self.hits, prepend=0) @ (self.hits / self.taken) / self.positives)

    def best_threshold(self) -> float:
        """That of the highest F1. It lies midway between two probabilities, clear of rounding."""
        best = int((self.hits / (self.taken + self.positives)).argmax())
        below = float(self.scores[best + 1]) if best + 1 < len(self.scores) else 0.0
        return (float(self.scores[best]) + below) / 2


def roc_auc(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """The share of pairs in the right order; a tie is half of one."""
    if not positives.size or not negatives.size:
        return None
    negatives = np.sort(negatives)
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.mean() / 2 / negatives.size)


def ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def mean_of(figures: list[float | None]) -> float | None:
    """Of those that exist."""
    known = [figure for figure in figures if figure is not None]
    return ratio(sum(known), len(known))


def check_finite(values: np.ndarray, what: str, epoch: int | None = None) -> None:
    if not (is_finite := np.isfinite(values)).all():
        when = "" if epoch is None else f" in epoch {epoch + 1}"
        raise ValueError(
            f"{what} became {values[~is_finite][0]}{when}; lower --lr, or if the features or "
            "edge weights are large, scale them (--scale columns)"
        )
