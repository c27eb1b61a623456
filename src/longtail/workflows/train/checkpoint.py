"""A run on disk, so that a killed one resumes. It is a saved model, so it has a checksum."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from longtail.models import load_model, save_model
from longtail.runtime.arrays import whole_number
from longtail.workflows.device import is_device_full
from longtail.workflows.train.history import Epoch, History

if TYPE_CHECKING:
    from longtail.workflows.train.learner import Learner

logger = logging.getLogger(__name__)

SUFFIX = ".checkpoint"
_FORMAT = "longtail.checkpoint"
# Version 1 means these choices. Any other is version 2, which release 1 will not resume as its own.
_VERSION_1_CHOICES = {
    "--model": "sage",
    "--heads": None,
    "--norm": None,
    "--jk": None,
    "--act": "relu",
}
# Any other choice of these is version 3, for the same reason.
_VERSION_2_CHOICES = {"--task": "classify", "--class-weights": False, "--output-layer": "linear"}


def defaults_version_of_run(output: str) -> int | None:
    """The `DEFAULTS_VERSION` under which the unfinished run began, if there is one."""
    with suppress(AttributeError, KeyError, OSError, ValueError):  # `resume` says what is wrong.
        return int(load_model(output + SUFFIX).metadata["identity"].get("rules", 1))
    return None


class Checkpoint:
    def __init__(self, output: str, identity: dict[str, Any], seconds: float) -> None:
        self.path, self._identity, self._seconds = output + SUFFIX, identity, seconds
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds

    def save(self, learner: "Learner[Any, Any]", history: History) -> None:
        parts = {
            "weights": learner.weights(),
            "moments": learner.moments(),
            "best": history.best_weights,
        }
        metadata = {
            "format": _FORMAT,
            "version": self._version(),
            "identity": self._identity,
            "epochs": [epoch.record(history.curves) for epoch in history.epochs],
            "best_epoch": history.best_epoch,
            "steps": history.steps,
            "totals": history.totals,
        }
        if history.held_out_metrics is not None:
            further = [epoch.record(history.curves) for epoch in history.further_epochs]
            metadata |= {"findings": history.held_out_metrics, "further_epochs": further}
            del parts["best"]
        save_model(parts, self.path, metadata=metadata)
        self._saved_at = time.monotonic()

    def resume(self, learner: "Learner[Any, Any]") -> History:
        """An empty history if there is no checkpoint."""
        if not os.path.exists(self.path):
            return History(learner.curves, learner.curves.no_totals())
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
        epochs = len(history.epochs) + len(history.further_epochs)
        logger.info(f"Resuming from {self.path}, after {epochs:,} epochs{steps}")
        return history

    def remove(self) -> None:
        Path(self.path).unlink(missing_ok=True)

    def _version(self) -> int:
        if not _VERSION_2_CHOICES.items() <= self._identity.items():
            return 3
        return 1 if _VERSION_1_CHOICES.items() <= self._identity.items() else 2

    def _restore(self, learner: "Learner[Any, Any]") -> History:
        saved = load_model(self.path)
        metadata = saved.metadata
        if metadata.get("format") != _FORMAT:
            raise ValueError(f"{self.path} is not a checkpoint")
        if (version := metadata["version"]) not in (1, 2, 3):
            raise ValueError(f"{self.path} has the format version {version!r}; upgrade longtail")
        before = _VERSION_1_CHOICES | _VERSION_2_CHOICES | metadata["identity"]
        if changed := [key for key, value in self._identity.items() if before.get(key) != value]:
            # These two set others' defaults.
            changed = next(([key] for key in ("--task", "--model") if key in changed), changed)
            causes = (f"{key} {before.get(key)}" if key[0] == "-" else key for key in changed)
            raise ValueError(f"the run in {self.path} differs in {', '.join(causes)}")

        def group(prefix: str) -> dict[str, np.ndarray]:
            return {n.removeprefix(prefix): v for n, v in saved.items() if n.startswith(prefix)}

        learner.set_weights(group("weights."))
        learner.set_moments(group("moments."))
        curves, held_out_metrics = learner.curves, metadata.get("findings")
        epochs = [Epoch.from_record(each, curves) for each in metadata["epochs"]]
        further = [Epoch.from_record(each, curves) for each in metadata.get("further_epochs", ())]
        best_epoch = whole_number(
            metadata["best_epoch"], "best_epoch", min(1, len(epochs)), len(epochs)
        )
        steps = whole_number(metadata["steps"], "steps", 0, 2**63)
        totals = np.array(metadata["totals"], np.float64).reshape(curves.no_totals().shape)
        held_out_metrics = None if held_out_metrics is None else dict(held_out_metrics)
        return History(
            curves, totals, steps, epochs, best_epoch, group("best."), held_out_metrics, further
        )
