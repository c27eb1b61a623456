"""The optimizers' update of a row, as every back end is told it."""

from typing import NamedTuple

SGD, MOMENTUM, ADAGRAD, ROWWISE_ADAGRAD, ADAMW = (
    "sgd", "momentum", "adagrad", "rowwise adagrad", "adamw",
)  # fmt: skip


class Rates(NamedTuple):
    """One step's numbers. `reference.update` says how each rule uses them."""

    lr: float
    decay: float = 0.0  # The share of a weight that is added to its gradient; AdamW removes it.
    eps: float = 0.0
    beta1: float = 0.0  # Or the momentum.
    beta2: float = 0.0
    correction: float = 1.0  # What AdamW multiplies the root of its second moment by.
