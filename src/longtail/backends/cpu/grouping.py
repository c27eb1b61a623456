"""Grouping a batch's ids by slot: a stable, parallel sort that never looks at the table's size.

The slots' high bits cut the batch into parts that fit the cache. Each part has rows of its own, so
one worker sorts it by radix and numbers its rows with no locks.
"""

from typing import NamedTuple

import numpy as np

from longtail.backends.cpu.rows import rows_before
from longtail.runtime.arrays import INT64, empty, index_type
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, stack_array
from longtail.runtime.tiling import plan

_CHUNK = 1 << 15  # Ids that one task counts and scatters.
_PART_BITS = 10  # A part has about this many bits' worth of ids,
_MOST_PARTS_BITS = 10  # while there are few enough parts to write to all at once.
_DIGIT_BITS = 9
_DIGITS = 1 << _DIGIT_BITS


class _Layout(NamedTuple):
    """A record is a slot's `low_bits` above a label. The slot's other bits number its part."""

    parts: int
    low_bits: int
    label_bits: int


@kernel
def _count(
    start: int, stop: int, worker: int, slots: Pointer, layout: _Layout, counts: Pointer
) -> None:
    mine = counts + start // _CHUNK * layout.parts
    for i in range(start, stop):
        if slots[i] >= 0:
            mine[slots[i] >> layout.low_bits] += 1


@kernel
def _scatter(
    start: int, stop: int, worker: int,
    slots: Pointer, bounds: Pointer, num_bags: int, layout: _Layout, cursors: Pointer,
    records: Pointer,
) -> None:  # fmt: skip
    mine, low = cursors + start // _CHUNK * layout.parts, (1 << layout.low_bits) - 1
    bag = rows_before(bounds, num_bags, 0, start + 1) - 1
    while start < stop:
        end = min(bounds[bag + 1], stop) if num_bags else stop
        for i in range(start, end):
            if slots[i] >= 0:
                part = slots[i] >> layout.low_bits
                position = mine[part]
                mine[part] = position + 1
                label = bag if num_bags else i
                records[position] = (slots[i] & low) << layout.label_bits | label
        start, bag = end, bag + 1


@helper
def _sort_by_digit(source: Pointer, target: Pointer, size: int, shift: int, bits: int) -> None:
    cursors, mask = stack_array(np.int64, _DIGITS), (1 << bits) - 1
    for digit in range(mask + 1):
        cursors[digit] = 0
    for i in range(size):
        cursors[source[i] >> shift & mask] += 1
    position = 0
    for digit in range(mask + 1):
        position, cursors[digit] = position + cursors[digit], position
    for i in range(size):
        record = source[i]
        position = cursors[record >> shift & mask]
        cursors[record >> shift & mask] = position + 1
        target[position] = record


@kernel
def _sort_part(
    part: int, stop: int, worker: int,
    records: Pointer, spare: Pointer, spare_size: int, starts: Pointer, layout: _Layout,
    distinct: Pointer,
) -> None:  # fmt: skip
    mine, size = records + starts[part], starts[part + 1] - starts[part]
    varying = 0
    for i in range(size):
        varying |= mine[i] ^ mine[0]
    if varying >> layout.label_bits == 0:  # One hot id, or none.
        distinct[part] = size > 0
        return
    source, target = mine, spare + worker * spare_size
    passes = 2 * -(-layout.low_bits // (2 * _DIGIT_BITS))  # Even, so as to end where it began.
    bits = -(-layout.low_bits // passes)
    for digit in range(passes):
        _sort_by_digit(source, target, size, min(layout.label_bits + digit * bits, 63), bits)
        source, target = target, source
    count = 1
    for i in range(1, size):
        count += (mine[i] ^ mine[i - 1]) >> layout.label_bits != 0
    distinct[part] = count


@kernel
def _list_part(
    part: int, stop: int, worker: int,
    records: Pointer, starts: Pointer, layout: _Layout, firsts: Pointer,
    rows: Pointer, indptr: Pointer, longest: Pointer,
) -> None:  # fmt: skip
    """Write the part's rows and where their groups end. Its records become bare labels."""
    begin, end = starts[part], starts[part + 1]
    group, previous = firsts[part] - 1, -1
    for i in range(end - 1 if firsts[part + 1] - firsts[part] == 1 else begin, end):
        low = records[i] >> layout.label_bits
        group += low != previous  # No branch: on skewed ids it would be a coin toss.
        rows[group], indptr[group + 1] = part << layout.low_bits | low, i + 1
        previous = low
    for i in range(begin, end):
        records[i] &= (1 << layout.label_bits) - 1
    most = indptr[firsts[part] + 1] - begin if begin < end else 0
    for group in range(firsts[part] + 1, firsts[part + 1]):
        most = max(most, indptr[group + 1] - indptr[group])
    longest[part] = most


def group_by_slot(
    slots: np.ndarray, num_rows: int, bounds: np.ndarray | None = None
) -> tuple[np.ndarray, Segments]:
    num_labels = slots.size if bounds is None else bounds.size - 1
    row_bits = max(num_rows - 1, 0).bit_length()
    part_bits = min(max(slots.size.bit_length() - _PART_BITS, 0), _MOST_PARTS_BITS, row_bits)
    layout = _Layout(1 << part_bits, row_bits - part_bits, max(num_labels - 1, 0).bit_length())
    if layout.low_bits + layout.label_bits > 63:
        raise ValueError(f"{slots.size} ids among {num_rows} rows are too many; split the batch")

    chunks = plan(slots.size, item_ns=1.5, item_bytes=1, buffer_bytes=_CHUNK)
    counts = np.zeros((chunks.tiles, layout.parts), np.int64)
    _count.run(chunks, slots, layout, counts)
    sizes = counts.sum(axis=0)
    starts = np.concatenate([[0], sizes.cumsum()])
    total, cursors = int(starts[-1]), counts.cumsum(axis=0) - counts + starts[:-1]
    records = empty((total,), index_type(1 << layout.low_bits + layout.label_bits))
    bags = (starts, 0) if bounds is None else (bounds, num_labels)
    _scatter.run(chunks, slots, *bags, layout, cursors, records)

    parts = plan(layout.parts, item_ns=4 * total / layout.parts, queued=True)
    spare = empty((parts.workers, int(sizes.max()) + 16), records.dtype)
    firsts = np.zeros(layout.parts + 1, np.int64)
    _sort_part.run(parts, records, spare, spare.shape[1], starts, layout, firsts[1:])
    firsts = firsts.cumsum()

    rows, indptr = empty((int(firsts[-1]),), INT64), empty((int(firsts[-1]) + 1,), INT64)
    longest, indptr[0] = np.empty(layout.parts, np.int64), 0
    _list_part.run(parts, records, starts, layout, firsts, rows, indptr, longest)
    groups = Segments(indptr, records, num_labels)
    groups.derived["longest"] = int(longest.max())  # Saves `has_hubs` a serial pass.
    return rows, groups
