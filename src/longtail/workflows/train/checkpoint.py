"""A run on disk, so that a killed one resumes. It is a saved model, so it has a checksum."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from longtail.hashing.ids import whole_number
from longtail.models import load_model, save_model
from longtail.workflows.device import is_device_full
from longtail.workflows.train.history import Epoch, History

if TYPE_CHECKING:
    from longtail.workflows.train.learner import Learner

logger = logging.getLogger(__name__)

SUFFIX = ".checkpoint"
_FORMAT = "longtail.checkpoint"
# Version 1 means these choices. Any other is version 2, which release 1 will not resume as its own.
_FIRST_CHOICES = {"--model": "sage", "--heads": None, "--norm": None, "--jk": None, "--act": "relu"}


def rules_of_run(output: str) -> int | None:
    """The `RULES` under which the unfinished run began, if there is one."""
    with suppress(AttributeError, KeyError, OSError, ValueError):  # `resume` says what is wrong.
        return int(load_model(output + SUFFIX).metadata["identity"].get("rules", 1))
    return None


class Checkpoint:
    def __init__(self, output: str, identity: dict[str, Any], seconds: float) -> None:
        self.path, self._identity, self._seconds = output + SUFFIX, identity, seconds
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds

    def save(self, learner: "Learner", history: History) -> None:
        parts = {
            "weights": learner.weights(),
            "moments": learner.moments(),
            "best": history.best_weights,
        }
        metadata = {
            "format": _FORMAT,
            "version": 1 if _FIRST_CHOICES.items() <= self._identity.items() else 2,
            "identity": self._identity,
            "epochs": [asdict(epoch) for epoch in history.epochs],
            "best_epoch": history.best_epoch,
            "steps": history.steps,
            "totals": history.totals,
        }
        save_model(parts, self.path, metadata=metadata)
        self._saved_at = time.monotonic()

    def resume(self, learner: "Learner") -> History:
        """An empty history if there is no checkpoint."""
        if not os.path.exists(self.path):
            return History()
        try:
            history = self._restore(learner)
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            if is_device_full(error):  # The checkpoint is sound, and must not be discarded.
                raise
            raise ValueError(
                f"cannot resume: {error}. Pass --restart to discard the checkpoint, "
                "or name another output"
            ) from error
        steps = f" and {history.steps:,} steps" if history.steps else ""
        logger.info(f"Resuming from {self.path}, after {len(history.epochs):,} epochs{steps}")
        return history

    def remove(self) -> None:
        if os.path.exists(self.path):
            os.remove(self.path)

    def _restore(self, learner: "Learner") -> History:
        saved = load_model(self.path)
        metadata = saved.metadata
        if metadata.get("format") != _FORMAT:
            raise ValueError(f"{self.path} is not a checkpoint")
        if (version := metadata["version"]) not in (1, 2):
            raise ValueError(f"{self.path} has the format version {version!r}; upgrade longtail")
        before = _FIRST_CHOICES | metadata["identity"]
        if changed := [key for key, value in self._identity.items() if before[key] != value]:
            changed = ["--model"] if "--model" in changed else changed  # It sets others' defaults.
            causes = (f"{key} {before[key]}" if key[0] == "-" else key for key in changed)
            raise ValueError(f"the run in {self.path} differs in {', '.join(causes)}")

        def group(prefix: str) -> dict[str, np.ndarray]:
            return {n.removeprefix(prefix): v for n, v in saved.items() if n.startswith(prefix)}

        learner.set_weights(group("weights."))
        learner.set_moments(group("moments."))
        epochs = [_epoch(**epoch) for epoch in metadata["epochs"]]
        best_epoch = whole_number(
            metadata["best_epoch"], "best_epoch", min(1, len(epochs)), len(epochs)
        )
        steps = whole_number(metadata["steps"], "steps", 0, 2**63)
        totals = np.array(metadata["totals"], np.float64).reshape(3)
        return History(epochs, best_epoch, group("best."), steps, totals)


def _epoch(**figures: Any) -> Epoch:
    checked: Any = {name: None if v is None else float(v) for name, v in figures.items()}
    return Epoch(**checked)
