"""Rows sorted by weight or by time, in which a draw is a binary search whatever the degree."""

import numpy as np
from numpy import float64, uint64

from longtail.graph.sampling.kernels import AHEAD, count_up_to, row_tasks
from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime.arrays import index_type
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, prefetch

_UNIT = 2.0**-53


@kernel
def _sort_rows(
    start: int, stop: int, worker: int, indptr: Pointer, values: Pointer, positions: Pointer
) -> None:
    for row in range(start, stop):  # Shell's sort, which needs no room.
        first, end = indptr[row], indptr[row + 1]
        gap = end - first
        while gap > 1:
            gap = 1 if gap < 16 else (gap * 4 // 11) | 1
            for i in range(first + gap, end):
                value, position, at = values[i], positions[i], i
                while at - gap >= first and (
                    values[at - gap] > value
                    or (values[at - gap] == value and positions[at - gap] > position)
                ):
                    values[at], positions[at] = values[at - gap], positions[at - gap]
                    at -= gap
                values[at], positions[at] = value, position


def sort_rows(indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sorts in place, and says where each value was. Equal ones keep their order."""
    positions = np.arange(values.size, dtype=index_type(values.size))
    _sort_rows.run(row_tasks(indptr.size - 1, values.size, edge_ns=40), indptr, values, positions)
    return positions


@kernel
def _add_along_rows(
    start: int, stop: int, worker: int, indptr: Pointer, weights: Pointer, sums: Pointer
) -> None:
    for row in range(start, stop):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            total += weights[edge]
            sums[edge] = total


def running_sums(indptr: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The lightest come first, so none is lost in the rounding of a far larger sum."""
    sums = np.empty_like(weights)
    _add_along_rows.run(row_tasks(indptr.size - 1, sums.size, edge_ns=1), indptr, weights, sums)
    return sums


@kernel
def choose_by_weight(
    start: int, stop: int, worker: int,
    streams: Pointer, starts: Pointer, degrees: Pointer, indptr: Pointer,
    key: uint64, replace: bool, marks: Pointer, marks_stride: int, positions: Pointer,
    all_sums: Pointer, num_seeds: int, seed_sums: Pointer,
) -> None:  # fmt: skip
    """For `kernels.choose`. The first `num_seeds` rows have sums of their own.

    An edge that is taken is drawn again. Draws reach only as far as the heaviest free edge, which
    outweighs each taken one in that range: so of k taken, at least one draw in k + 1 is kept.
    """
    taken = marks + worker * marks_stride  # All zero between rows.
    for row in range(start, stop):
        soon = min(row + AHEAD // 4, stop - 1)
        prefetch(all_sums + (starts[soon] + degrees[soon] // 2))
        prefetch(all_sums + (starts[soon] + degrees[soon] - 1))
        first, degree, count = starts[row], degrees[row], indptr[row + 1] - indptr[row]
        chosen, state = positions + indptr[row], fmix64(key ^ uint64(streams[row]))
        if count == degree and not replace:
            for i in range(count):
                chosen[i] = first + i
            continue
        sums, heaviest, found = (seed_sums if row < num_seeds else all_sums) + first, degree - 1, 0
        while found < count:
            state += GOLDEN
            # One rounded product, and nothing to fuse it with: the same on every processor.
            target = float64(fmix64(state) >> uint64(11)) * _UNIT * sums[heaviest]
            place = count_up_to(sums, heaviest, target)
            if not taken[place]:
                taken[place], chosen[found] = not replace, first + place
                found += 1
                while taken[heaviest]:
                    heaviest -= 1
        for i in range(count):
            taken[chosen[i] - first] = 0


@kernel
def _keep_past(
    start: int, stop: int, worker: int,
    times: Pointer, starts: Pointer, limits: Pointer, degrees: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        soon = min(row + AHEAD // 2, stop - 1)
        prefetch(times + (starts[soon] + degrees[soon] // 2))
        degrees[row] = count_up_to(times + starts[row], degrees[row], limits[row])


def keep_past(
    times: np.ndarray, starts: np.ndarray, limits: np.ndarray, degrees: np.ndarray
) -> None:
    """Shortens each row to the edges whose time is at most its limit."""
    _keep_past.run(row_tasks(starts.size, starts.size, edge_ns=30), times, starts, limits, degrees)
