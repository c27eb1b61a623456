"""--task regress: one or more numbers for each node."""

from dataclasses import dataclass, field

import numpy as np

from longtail.io.targets import codes_of
from longtail.workflows.heads import NumberHead
from longtail.workflows.train.metrics import mean_of, ratio
from longtail.workflows.train.objectives.objective import EmbeddedSplit, Objective, Splits
from longtail.workflows.train.objectives.panels import predicted_against_true
from longtail.workflows.train.plot import Panel
from longtail.workflows.train.settings import Settings
from longtail.workflows.train.task import Curves

_MOST_PANELS = 3
_IN_ANY_UNITS = "#.5g"
_MOST_DEVIATIONS = 1e15  # The squares of more would overflow float32 as they are summed.


@dataclass(frozen=True)
class _TargetMetrics:
    """Over several targets, the errors and R² are the means of `each` one's."""

    nodes: int
    loss: float | None  # The mean squared error, in the training targets' standard deviations.
    rmse: float | None = field(metadata={"heading": "RMSE", "format": _IN_ANY_UNITS})
    mae: float | None = field(metadata={"heading": "MAE", "format": _IN_ANY_UNITS})
    r2: float | None = field(metadata={"heading": "R2"})  # None if the target does not vary.


@dataclass(frozen=True)
class _Metrics(_TargetMetrics):
    each: dict[str, _TargetMetrics]


class Regression(Objective):
    curves = Curves(
        "mae", "mean absolute error", "In the targets' units", "Squared error, standardised"
    )
    noun = "targets"

    def __init__(
        self, labels: np.ndarray, names: list[str], splits: Splits, settings: Settings
    ) -> None:
        super().__init__(labels, names, splits, settings)
        self.mean, self.deviation = np.empty((2, len(names)))
        for index, name in enumerate(names):
            values = labels[splits["train"], index]
            if not (values := values[~np.isnan(values)]).size or not np.ptp(values):
                fault = f"is {values[0]:g} for every" if values.size else "is given for no"
                raise ValueError(
                    f"the target {name!r} {fault} training node, so there is nothing to learn; "
                    "--label-column chooses the targets"
                )
            self.mean[index], spread = values.mean(), np.ptp(values)
            self.deviation[index] = ((values - values[0]) / spread).std() * spread  # No underflow.
            held = labels[splits["val"], index]
            far = held[np.abs(held - self.mean[index]) > _MOST_DEVIATIONS * self.deviation[index]]
            if far.size:
                raise ValueError(
                    f"the target {name!r} is {float(far[0])!r} for a validation node, but from "
                    f"{values.min():g} to {values.max():g} for the training nodes; if that marks "
                    "a gap, pass it as --missing-label"
                )

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        return codes_of(labels)

    def targets(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = (self.labels[nodes] - self.mean) / self.deviation
        is_known = ~np.isnan(values)
        return np.where(is_known, values, 0).astype(np.float32), is_known.astype(np.float32)

    def head(self, weight: np.ndarray, bias: np.ndarray) -> NumberHead:
        return NumberHead(weight, bias, self.names, self.mean, self.deviation)

    def measure(self, head: NumberHead, split: EmbeddedSplit) -> _Metrics:
        each = [
            _measure(predicted, true, deviation)
            for (predicted, true), deviation in zip(
                self._pairs(head, split), self.deviation, strict=True
            )
        ]
        loss = ratio(
            sum((one.loss or 0) * one.nodes for one in each), sum(one.nodes for one in each)
        )
        means = (mean_of([getattr(one, name) for one in each]) for name in ("rmse", "mae", "r2"))
        rmse, mae, r2 = means
        return _Metrics(
            split.nodes.size, loss, rmse, mae, r2, dict(zip(self.names, each, strict=True))
        )

    def panels(self, head: NumberHead, split: EmbeddedSplit) -> list[Panel]:
        pairs = zip(self.names, self._pairs(head, split), strict=True)
        panels = [predicted_against_true(name, split.name, *p) for name, p in pairs if p[1].size]
        return panels[:_MOST_PANELS]

    def _pairs(self, head: NumberHead, split: EmbeddedSplit) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each target's predicted and true values, where it is known."""
        columns = zip(head.predict(split.whole(head)).T, self.labels[split.nodes].T, strict=True)
        return [(predicted[~np.isnan(true)], true[~np.isnan(true)]) for predicted, true in columns]


def _measure(predicted: np.ndarray, true: np.ndarray, deviation: float) -> _TargetMetrics:
    if not true.size:
        return _TargetMetrics(0, None, None, None, None)
    errors = (predicted - true) / deviation
    loss = float(np.mean(errors**2))
    unexplained = ratio(loss, ((true - true[0]) / deviation).var())
    return _TargetMetrics(
        true.size, loss, rmse=float(np.sqrt(loss) * deviation),
        mae=float(np.abs(errors).mean() * deviation),
        r2=None if unexplained is None else 1 - unexplained,
    )  # fmt: skip
