"""Dropout from a key: each value's draw is 16 bits of a hash of its place."""

import numpy as np
from numpy import uint16, uint64

from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime.arrays import empty
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, reinterpret, stack_array
from longtail.runtime.tiling import plan

_WORDS = 256
_RUN = 4 * _WORDS


@kernel
def _drop(
    start: int, stop: int, worker: int,
    x: Pointer, key: uint64, threshold: int, factors: Pointer, out: Pointer,
) -> None:  # fmt: skip
    words = stack_array(uint64, _WORDS)
    draws, least = reinterpret(words, uint16), uint16(threshold)
    dropped, kept = factors[0], factors[1]
    for first in range(start, stop, _RUN):
        state = key + uint64(first) * GOLDEN
        for i in range(_WORDS):
            words[i] = fmix64(state + uint64(i) * GOLDEN)
        source, target = x + first, out + first
        for i in range(min(_RUN, stop - first)):
            target[i] = source[i] * (kept if draws[i] >= least else dropped)


def drop_out(x: np.ndarray, key: int, threshold: int, scale: float) -> np.ndarray:
    out, factors = empty(x.shape, x.dtype), np.array([0, scale], x.dtype)
    tiles = plan(out.size, item_ns=0.5, item_bytes=8, align=_RUN)
    _drop.run(tiles, x, uint64(key), threshold, factors, out)
    return out
