"""What a run reports."""

import json
from dataclasses import asdict, dataclass

from longtail.workflows.train.history import Epoch
from longtail.workflows.train.metrics import Metrics
from longtail.workflows.train.settings import Settings

_FORMAT, _VERSION = "longtail.train", 1


@dataclass(frozen=True)
class Outcome:
    settings: Settings
    best_epoch: int
    metrics: dict[str, Metrics]  # Of the saved model, for each split that has nodes.
    epochs: list[Epoch]

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(self)})
