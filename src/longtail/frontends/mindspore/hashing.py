"""A Hasher in a compiled graph. It has no gradient, so in PyNative it needs nothing from here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor

from longtail.embedding.addressing import hasher_of_rule
from longtail.frontends.mindspore import program
from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Operation, Values
from longtail.hashing import Hasher


def intercepts(columns: Iterable[Any]) -> bool:
    return any(map(program.is_placeholder, columns))


def hash_columns(rule: str, columns: list[Any], extra: str) -> list[Tensor]:
    hasher, extras = hasher_of_rule(rule), ("", extra) if extra else ("",)
    return [call(_Hash(hasher, output), Hasher._named(columns)) for output in extras]


@dataclass
class _Hash(Operation):
    hasher: Hasher
    extra: str  # The output in place of the slots, if any.

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, None]:
        return self.hasher._compute(dict(values), None, self.extra)[-1], None
