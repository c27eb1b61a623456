"""What the steps of any task read."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np

VALIDATION_EPOCH = 2**63  # Validation always sees one sample, so that epochs can be compared.

B = TypeVar("B")


class Batches(ABC, Generic[B]):
    """A step is an array of items, such as nodes or edges, which ranks may share out.

    A batch depends on the seed, the epoch and its items alone, so any can be made again.
    """

    @abstractmethod
    def training_steps(self, epoch: int) -> list[np.ndarray]: ...

    @abstractmethod
    def validation_steps(self) -> list[np.ndarray]: ...

    @abstractmethod
    def load(self, items: np.ndarray, epoch: int) -> B:
        """Under torchrun, a rank's share of the items may be empty."""


def split_into_steps(items: np.ndarray, most: int | None) -> list[np.ndarray]:
    """Into steps of nearly one size: a last one of a few items would be noisy."""
    return np.array_split(items, -(-len(items) // (most or 2**62))) if len(items) else []
