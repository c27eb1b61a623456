"""What the training machinery must know of a task. Nothing here needs torch."""

import json
import zlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from longtail.io.options import flag_name
from longtail.runtime.backend import Backend
from longtail.workflows.large_arrays import chunks
from longtail.workflows.train.settings import Settings


class Task(Protocol):
    @property
    def settings(self) -> Settings:
        """With every default settled."""

    @property
    def identity(self) -> dict[str, Any]:
        """Whatever steers training: a run resumes only if this is equal."""

    @property
    def on(self) -> Backend:
        """No part of the identity: a run may move."""


@dataclass(frozen=True)
class Curves:
    """The two numbers that each epoch gives: the loss, and a metric.

    Steps give *totals*, which add up: [the sum of losses, the metric's sum, the number of losses],
    and then the metric's divisor if it has its own. A number whose divisor is 0 is absent.
    """

    metric: str = "accuracy"  # JSON has train_METRIC and val_METRIC; a split's metrics, METRIC.
    name: str = "accuracy"  # As a sentence has it.
    unit: str = "Share of nodes"
    loss_unit: str = "Cross-entropy"
    has_metric_divisor: bool = False
    chooses_by_metric: bool = False  # The best epoch has the highest metric, not the lowest loss.

    def no_totals(self) -> np.ndarray:
        return np.zeros(3 + self.has_metric_divisor)


def identity_of(settings: Settings, facts: dict[str, Any]) -> dict[str, Any]:
    """`facts` are about the data, under names that fit "the run differs in ..."."""
    # These only say when to stop, or what to do afterwards, so they may change between runs.
    flags = asdict(replace(settings, epochs=None, patience=None))
    del flags["tune_threshold"]
    identity = {flag_name(name): value for name, value in flags.items()}
    return json.loads(json.dumps(identity | facts))


def checksum(*arrays: Any, total: int = 0) -> int:
    """Of NumPy arrays and CSR matrices. None adds nothing."""
    for values in arrays:
        if sparse.issparse(values):
            total = checksum(values.indptr, values.indices, values.data, total=total)
        elif values is not None:
            for chunk in chunks(len(values), values[:1].size):
                total = zlib.crc32(np.ascontiguousarray(values[chunk]).data, total)
    return total
