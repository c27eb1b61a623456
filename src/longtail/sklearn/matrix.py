"""From each row's entries to the CSR matrix that SciPy's `sum_duplicates` makes of them.

Sorting is most of that call's time, so the rows are sorted here first. But SciPy adds a column's
duplicates in the order that C++'s unstable `std::sort` leaves them in, which differs by platform.
A row in which that order could change a bit is therefore left for SciPy to sort.
"""

from typing import Any, NamedTuple

import numpy as np

from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

_BUCKETS = 2  # For each entry.
_MOST_MOVES = 32  # For each entry. A row with more is far from uniform, and is left too.
_LONGEST = 1 << 20  # Longer rows are left too, which bounds the scratch space.
_EXACT = float(1 << 24)  # Up to here, whole numbers add exactly even in float32.
_WAS_UNSORTED, _IS_LEFT = 0, 1


class Entries(NamedTuple):
    """Each row's features in their given order, without zeros."""

    bounds: np.ndarray  # int64 [rows + 1]
    slots: np.ndarray  # int32
    values: np.ndarray  # float64, with their signs


@helper
def _sort(
    slots: Pointer, values: Pointer, size: int, n_features: int,
    starts: Pointer, new_slots: Pointer, new_values: Pointer,
) -> bool:  # fmt: skip
    """Hashes are uniform, so dealing them into buckets leaves an insertion sort little to do."""
    buckets = _BUCKETS * size
    scale = (buckets << 32) // n_features
    for bucket in range(buckets + 1):
        starts[bucket] = 0
    for i in range(size):
        starts[(slots[i] * scale >> 32) + 1] += 1
    total = 0
    for bucket in range(buckets):
        total += starts[bucket]
        starts[bucket] = total
    for i in range(size):
        bucket = slots[i] * scale >> 32
        at = starts[bucket]
        starts[bucket], new_slots[at], new_values[at] = at + 1, slots[i], values[i]
    moves = 0
    for i in range(1, size):
        at, slot, value = i, new_slots[i], new_values[i]
        if new_slots[i - 1] > slot:
            while at and new_slots[at - 1] > slot:
                new_slots[at], new_values[at] = new_slots[at - 1], new_values[at - 1]
                at -= 1
            new_slots[at], new_values[at] = slot, value
            moves += i - at
            if moves > _MOST_MOVES * size:
                return False
    return True


@helper
def _adds_in_any_order(slots: Pointer, values: Pointer, size: int) -> bool:
    """Whether each column of a sorted row has two numbers at most, or only small whole ones."""
    total, are_whole = 0.0, True
    for i in range(size):
        total += abs(values[i])
        are_whole &= values[i] == np.floor(values[i])
    if are_whole and total <= _EXACT:
        return True
    repeats = False
    for i in range(2, size):
        repeats |= slots[i] == slots[i - 2]
    return not repeats


@kernel
def _sort_rows(
    start: int, stop: int, worker: int,
    bounds: Pointer, slots: Pointer, values: Pointer, n_features: int,
    room: int, integers: Pointer, floats: Pointer, flags: Pointer,
) -> None:  # fmt: skip
    new_slots, new_values = integers + worker * room * (1 + _BUCKETS), floats + worker * room
    was_unsorted = False
    for row in range(start, stop):
        first, size = bounds[row], bounds[row + 1] - bounds[row]
        row_slots, row_values = slots + first, values + first
        if not was_unsorted:
            for i in range(1, size):
                was_unsorted |= row_slots[i - 1] > row_slots[i]
        if (
            size < room
            and _sort(
                row_slots, row_values, size, n_features, new_slots + room, new_slots, new_values
            )
            and _adds_in_any_order(new_slots, new_values, size)
        ):
            for i in range(size):
                row_slots[i], row_values[i] = new_slots[i], new_values[i]
        else:
            flags[_IS_LEFT] = 1
    if was_unsorted:
        flags[_WAS_UNSORTED] = 1


def _cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """As assigning them one by one does, which refuses a value that an integer cannot hold."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu" and values.size:
        for extreme in (values.min(), values.max()):
            np.empty(1, dtype)[0] = float(extreme)
    return values.astype(dtype, copy=False)


def to_matrix(entries: Entries, n_features: int, dtype: Any, kind: type) -> Any:
    """A `kind` of matrix on the entries' own arrays."""
    bounds, slots, values = entries
    rows = len(bounds) - 1
    size = slots.size // rows + 1
    work = plan(rows, item_ns=5 * size, item_bytes=12 * size, queued=True)
    # With a margin, for the buckets' end and so that workers share no cache line.
    room = min(int((bounds[1:] - bounds[:-1]).max()), _LONGEST) + 16
    scratch = (
        np.empty(work.workers * room * (1 + _BUCKETS), np.int32),
        np.empty(work.workers * room),
    )
    flags = np.zeros(2, np.uint8)
    _sort_rows.run(work, *entries, n_features, room, *scratch, flags)
    index = np.int32 if slots.size < 2**31 else np.int64
    parts = _cast(values, dtype), slots.astype(index, copy=False), bounds.astype(index)
    matrix = kind(parts, shape=(rows, n_features), dtype=dtype)
    # SciPy sorts every row if any is out of order, and that moves duplicates even in a sorted one.
    matrix.has_sorted_indices = not flags.all()
    matrix.sum_duplicates()
    return matrix
