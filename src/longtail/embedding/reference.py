"""What the embedding operators compute, in plain NumPy and float64."""

from collections.abc import Iterator

import numpy as np

from longtail.embedding import rules
from longtail.runtime.arrays import BFLOAT16, convert
from longtail.runtime.backend import Rates


def _bags(slots: np.ndarray, bounds: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each bag that is not empty, with the positions of its ids that are not missing."""
    for bag in range(len(bounds) - 1):
        positions = np.arange(bounds[bag], bounds[bag + 1])
        if (positions := positions[slots[positions] >= 0]).size:
            yield bag, positions


def embedding_bag(
    weight: np.ndarray, slots: np.ndarray, bounds: np.ndarray, mode: str, factors: np.ndarray
) -> np.ndarray:
    out = np.zeros((len(bounds) - 1, weight.shape[1]))
    for bag, positions in _bags(slots, bounds):
        rows = weight[slots[positions]].astype(np.float64) * factors[positions, None]
        out[bag] = getattr(rows, mode)(axis=0)
    return out


def gradients(
    weight: np.ndarray, slots: np.ndarray, bounds: np.ndarray, mode: str, factors: np.ndarray,
    gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The dense gradient of `weight`, and that of `factors`."""
    of_weight, of_factors = np.zeros(weight.shape), np.zeros(factors.shape)
    for bag, positions in _bags(slots, bounds):
        rows = weight[slots[positions]].astype(np.float64)
        shares = np.tile(gradient[bag].astype(np.float64), (len(rows), 1))
        if mode == "mean":
            shares /= len(rows)
        elif mode == "max":
            first_winners = (rows * factors[positions, None]).argmax(axis=0)
            shares *= np.arange(len(rows))[:, None] == first_winners
        np.add.at(of_weight, slots[positions], shares * factors[positions, None])
        of_factors[positions] = (shares * rows).sum(axis=1)
    return of_weight, of_factors


def update(
    rule: str, rates: Rates, weight: np.ndarray, gradient: np.ndarray, *state: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The touched rows' new weights, then their new state."""
    if rule == rules.ADAMW:
        mean = rates.beta1 * state[0] + (1 - rates.beta1) * gradient
        square = rates.beta2 * state[1] + (1 - rates.beta2) * gradient**2
        step = mean / (np.sqrt(square) * rates.correction + rates.eps)
        return weight * (1 - rates.decay) - rates.lr * step, mean, square
    gradient = gradient + rates.decay * weight
    if rule == rules.SGD:
        return (weight - rates.lr * gradient,)
    if rule == rules.MOMENTUM:
        velocity = rates.beta1 * state[0] + gradient
        return weight - rates.lr * velocity, velocity
    is_rowwise = rule == rules.ROWWISE_ADAGRAD
    total = state[0] + ((gradient**2).mean(axis=1) if is_rowwise else gradient**2)
    root = np.sqrt(total[:, None] if is_rowwise else total)
    return weight - rates.lr * gradient / (root + rates.eps), total


def round_stochastically(
    values: np.ndarray, rows: np.ndarray, key: int, dtype: np.dtype
) -> np.ndarray:
    """Those rows' float32 `values` as a 16-bit type: away from zero with the chance of the rest.

    The noise is MurmurHash3's finalizer of `row * dim + column + key`, all modulo 2^32.
    """
    dim = values.shape[1]
    noise = (rows[:, None] * dim + np.arange(dim) + key).astype(np.uint32)
    noise = (noise ^ noise >> 16) * np.uint32(0x85EBCA6B)
    noise = (noise ^ noise >> 13) * np.uint32(0xC2B2AE35)  # Its last step leaves the high bits.
    dropped = 16 if dtype == BFLOAT16 else 13
    # float16's subnormals have the spacing of the numbers just above them, so are lifted there.
    lift = np.float32(2.0**-14) * (abs(values) < 2.0**-14) * (dtype != BFLOAT16)
    bits = (abs(values) + lift).view(np.uint32) + (noise >> 32 - dropped)
    rounded = np.copysign((bits >> dropped << dropped).view(np.float32) - lift, values)
    return convert(np.where(np.isnan(values), values, rounded), dtype)
