"""One pass over integers: their range, and their checksum."""

import numpy as np
from numpy import int64, uint64

from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime.arrays import INT64, UINT64
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, widen_loop
from longtail.runtime.tiling import plan


@kernel
def _range_and_order(start: int, stop: int, worker: int, values: Pointer, found: Pointer) -> None:
    lowest = highest = int64(values[0])
    step = 1
    for i in range(stop - 1):
        value = int64(values[i + 1])
        lowest, highest = min(lowest, value), max(highest, value)
        step = min(step, value - values[i])
    found[0], found[1], found[2] = lowest, highest, step


def range_and_order(values: np.ndarray) -> tuple[int, int, int]:
    found = np.empty(3, INT64)
    _range_and_order.run(values.size, values, found)
    lowest, highest, step = found.tolist()
    return lowest, highest, step


@kernel
def _add_up(start: int, stop: int, worker: int, values: Pointer, tile: int, sums: Pointer) -> None:
    total = uint64(0)
    for i in range(start, stop):
        total += fmix64(uint64(values[i]) + uint64(i) * GOLDEN)
        widen_loop(16)
    sums[start // tile] = total


def checksum(values: np.ndarray) -> bytes:
    tiles = plan(values.size, item_ns=0.5, item_bytes=8)
    sums = np.empty(tiles.tiles, UINT64)
    _add_up.run(tiles, values, tiles.tile, sums)
    return sums.tobytes()
