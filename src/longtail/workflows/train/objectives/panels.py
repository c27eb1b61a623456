"""The panels that `--plot` adds beside the learning curves."""

from typing import TYPE_CHECKING

import numpy as np

from longtail.workflows.train.metrics import PrecisionRecall
from longtail.workflows.train.plot import Panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000
_LONGEST_NAME = 30


def precision_against_recall(
    what: str, split: str, curve: PrecisionRecall, precision: float | None, recall: float | None
) -> Panel:
    """`precision` and `recall` are those of the saved model's decisions."""

    def draw(panel: "Axes") -> None:
        shown = _spread(len(curve.hits))
        hits, taken = curve.hits[shown], curve.taken[shown]
        label = f"average precision {curve.average_precision():.3f}"
        panel.step(hits / curve.positives, hits / taken, color="C2", lw=1.2, label=label)
        panel.axhline(curve.positives / curve.taken[-1], color="grey", ls=":", lw=1, label="chance")
        if precision is not None and recall is not None:
            panel.plot(recall, precision, "o", color="black", ms=5, label="as predicted")
        panel.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
        panel.set_title(f"{what} ({split})", parse_math=False)
        panel.legend(frameon=False, fontsize="small")

    return draw


def predicted_against_true(name: str, split: str, predicted: np.ndarray, true: np.ndarray) -> Panel:
    def draw(panel: "Axes") -> None:
        shown = _spread(len(true))
        panel.plot(true[shown], predicted[shown], ".", color="C2", ms=4, alpha=0.5, mew=0)
        ends = [true[shown].min(), true[shown].max()]
        panel.plot(ends, ends, color="grey", ls=":", lw=1)
        panel.set(xlabel="True", ylabel="Predicted")
        panel.set_title(f"Target {quoted(name)} ({split})", parse_math=False)

    return draw


def quoted(name: str) -> str:
    return repr(name[:_LONGEST_NAME])


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(np.int64)
