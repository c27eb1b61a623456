"""A table's first values. Each depends on the seed, its row and its column, and on nothing else.

So a row can be made again when its owner is evicted, or on whichever rank holds it.
"""

import functools

import numpy as np
from numpy import uint64
from scipy.special import ndtri

from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime.arrays import FLOAT32, empty
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

_LEVELS = 1 << 16


@functools.cache
def _quantiles() -> np.ndarray:
    """The middles of equally likely stretches of the normal distribution."""
    return np.asarray(ndtri((np.arange(_LEVELS) + 0.5) / _LEVELS), FLOAT32)


@kernel
def _draw(
    start: int, stop: int, worker: int,
    rows: Pointer, dim: int, seed: uint64, quantiles: Pointer, std: float, out: Pointer,
) -> None:  # fmt: skip
    key, scale = fmix64(seed + GOLDEN), np.float32(std)
    for i in range(start, stop):
        state, row = fmix64(uint64(rows[i]) * GOLDEN ^ key), out + i * dim
        for at in range(0, dim, 4):  # One hash gives four values.
            state += GOLDEN
            bits = fmix64(state)
            for lane in range(4):
                if at + lane < dim:
                    row[at + lane] = quantiles[np.uint16(bits >> uint64(16 * lane))] * scale


def initial_rows(rows: np.ndarray, dim: int, seed: int, std: float) -> np.ndarray:
    """float32 [rows, dim], normal with mean 0."""
    out = empty((rows.size, dim), FLOAT32)
    tiles = plan(rows.size, item_ns=dim, item_bytes=4 * dim)
    _draw.run(tiles, rows.astype(np.int64), dim, uint64(seed), _quantiles(), float(std), out)
    return out
