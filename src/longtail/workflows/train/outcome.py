"""What a run reports."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from longtail.workflows.train.history import History
from longtail.workflows.train.settings import Settings

_FORMAT, _VERSION = "longtail.train", 1


@dataclass(frozen=True)
class Outcome:
    """`metrics` has a dataclass for each split: a row of the table, and an object in JSON.

    The table shows the fields that are numbers in some row, under the `heading` in their metadata
    or else their name, and in the `format` there if there is one.
    """

    settings: Settings
    history: History
    metrics: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)  # Further keys of the JSON.

    def record(self) -> dict[str, Any]:
        """What a saved model keeps of its training."""
        return {
            "settings": asdict(self.settings),
            "best_epoch": self.history.best_epoch,
            "metrics": {name: asdict(row) for name, row in self.metrics.items()},
            **self.details,
        }

    def to_json(self) -> str:
        epochs = [epoch.record(self.history.curves) for epoch in self.history.epochs]
        document = {"format": _FORMAT, "version": _VERSION, **self.record(), "epochs": epochs}
        return json.dumps(document)
