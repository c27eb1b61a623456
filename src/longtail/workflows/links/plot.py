"""The panel that `train --task links --plot` adds to the learning curves."""

from typing import TYPE_CHECKING

import numpy as np

from longtail.workflows.links.evaluation import LinkMetrics
from longtail.workflows.train.plot import Panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def against_popularity(metrics: dict[str, LinkMetrics], k: int) -> list[Panel]:
    """For the last split, if any edges were held out."""
    names = {"recall": f"Recall at {k}", "ndcg": f"NDCG at {k}", "auc": "AUC"}

    def draw(panel: "Axes") -> None:
        split, row = [*metrics.items()][-1]
        places = np.arange(len(names))
        for shift, prefix, label, color in (
            (-0.2, "", "model", "C2"), (0.2, "popularity_", "popularity", "lightgrey"),
        ):  # fmt: skip
            values = np.array([getattr(row, prefix + name) for name in names], float)
            panel.bar_label(
                panel.bar(places + shift, values, 0.4, color=color, label=label), fmt="%.3f"
            )
        panel.set_xticks(places, names.values())
        panel.set(title=f"Held-out edges: {split}", ylim=(0, 1.08))
        panel.legend(loc="upper left", frameon=False)

    return [draw] if metrics else []
