"""Grouping a batch's ids by slot: a stable, parallel sort that never looks at the table's size.

The slots' high bits cut the batch into parts that fit the cache. Each chunk of ids is put in the
order of its parts, and then one worker collects a part from all chunks and sorts it by radix.
"""

from typing import NamedTuple

import numpy as np

from longtail.backends.cpu.rows import PIECE, rows_before
from longtail.runtime import buffer_pool
from longtail.runtime.arrays import INT32, INT64, empty, index_type
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch, stack_array
from longtail.runtime.tiling import Plan, plan

_LEAST_CHUNK, _MOST_CHUNK = 1 << 12, 1 << 15
_PART_BITS = 11  # A part has up to about this many bits' worth of ids,
_MOST_PARTS_BITS = 10  # while there are few enough parts to write to all at once.
_CURSORS = (1 << _MOST_PARTS_BITS) + 1
_DIGIT_BITS = 9
_DIGITS = 1 << _DIGIT_BITS
RUN_BOUNDS = PIECE + 1  # Room for what `list_runs` writes.
_NEAR = 1 << 12  # Up to so many records are sorted in a worker's own space, which stays in cache.


class BySlot(NamedTuple):
    """The ids that are not missing, by slot and then by position. A run has one slot."""

    slots: Pointer
    labels: Pointer  # Each one's bag or position.
    size: int

    def stretches(self, id_ns: float) -> Plan:
        """Tiles for a kernel that takes the runs which begin in each."""
        return plan(self.size, item_ns=id_ns, align=PIECE, queued=True)


class _Layout(NamedTuple):
    """A record is a slot's `low_bits` above a label. The slot's other bits number its part."""

    parts: int
    low_bits: int
    label_bits: int
    chunk: int
    chunks: int


@helper
def _starts_of(counts: Pointer, size: int) -> None:
    position = 0
    for i in range(size):
        position, counts[i] = position + counts[i], position


@kernel
def _split_chunk(
    start: int, stop: int, worker: int,
    slots: Pointer, bounds: Pointer, num_bags: int, layout: _Layout, records: Pointer,
    starts: Pointer,
) -> None:  # fmt: skip
    """`starts` is [parts + 1, chunks]: where each part begins in each chunk."""
    cursors, low = stack_array(np.int32, _CURSORS), (1 << layout.low_bits) - 1
    chunk_records, shift, label_bits = records + start, layout.low_bits & 63, layout.label_bits & 63
    for part in range(layout.parts + 1):
        cursors[part] = 0
    for first in range(start, stop, 8):
        prefetch(records + first)  # The writes that follow are scattered, so no core foresees them.
        prefetch(slots + (first + 512))
        for i in range(first, min(first + 8, stop)):
            if slots[i] >= 0:
                cursors[slots[i] >> shift] += 1
    _starts_of(cursors, layout.parts + 1)
    for part in range(layout.parts + 1):
        starts[part * layout.chunks + start // layout.chunk] = cursors[part]
    bag = rows_before(bounds, num_bags, 0, start + 1) - 1
    while start < stop:
        end = min(bounds[bag + 1], stop) if num_bags else stop
        for i in range(start, end):
            keep_loop_rolled()
            slot, label = slots[i], bag if num_bags else i
            if slot >= 0:
                position = cursors[slot >> shift]
                cursors[slot >> shift] = position + 1
                chunk_records[position] = (slot & low) << label_bits | label
        start, bag = end, bag + 1


@helper
def _sort_by_digit(source: Pointer, target: Pointer, size: int, shift: int, bits: int) -> None:
    cursors, mask = stack_array(np.int64, _DIGITS), (1 << bits) - 1
    for digit in range(mask + 1):
        cursors[digit] = 0
    for i in range(size):
        cursors[source[i] >> shift & mask] += 1
    _starts_of(cursors, mask + 1)
    for i in range(size):
        record = source[i]
        position = cursors[record >> shift & mask]
        cursors[record >> shift & mask] = position + 1
        target[position] = record


@helper
def _copy_if_all_are(records: Pointer, size: int, low: int, bits: int, out: Pointer) -> bool:
    """Whether all have those low bits of a slot. `out` is written either way."""
    differing = 0
    for i in range(size):
        out[i], differing = records[i], differing | records[i] >> bits ^ low
    return differing == 0


@helper
def _unpack(
    records: Pointer, size: int, high: int, bits: int, names: Pointer, out: BySlot, at: int
) -> None:
    for i in range(size):
        out.slots[at + i] = high | records[i] >> bits
    for i in range(size):
        label = records[i] & (1 << bits) - 1
        out.labels[at + i] = label if names is None else names[label]


@kernel
def _sort_parts(
    start: int, stop: int, worker: int,
    records: Pointer, starts: Pointer, layout: _Layout, near: Pointer, far: Pointer,
    names: Pointer, out: BySlot,
) -> None:  # fmt: skip
    bits, passes = layout.label_bits & 63, -(-layout.low_bits // _DIGIT_BITS)
    for part in range(start, stop):
        begins, ends = starts + part * layout.chunks, starts + (part + 1) * layout.chunks
        at, size, common = 0, 0, -1
        for chunk in range(layout.chunks):
            at, size = at + begins[chunk], size + ends[chunk] - begins[chunk]
        others = near + worker * 2 * (_NEAR + 1) if size <= _NEAR else far + 2 * (at + part)
        same, num_same, num_others = others + (size + 1), 0, 0
        for chunk in range(layout.chunks):
            section, count = (
                records + (chunk * layout.chunk + begins[chunk]),
                ends[chunk] - begins[chunk],
            )
            if size * layout.parts < 2 * out.size:
                for i in range(count):
                    others[num_others + i] = section[i]
                num_others += count
            elif count:
                # A hot id is most of so large a part, and each count of it would wait for the one
                # before. So the records of one slot, which is likely to be that, are set aside.
                common = section[count // 2] >> bits if common < 0 else common
                if _copy_if_all_are(section, count, common, bits, same + num_same):
                    num_same += count
                    continue
                for i in range(count):
                    keep_loop_rolled()
                    same[num_same] = others[num_others] = record = section[i]
                    is_same = record >> bits == common
                    num_same, num_others = num_same + is_same, num_others + 1 - is_same
        room, shift, lower = same + num_same, bits, 0
        for left in range(passes if num_others > 1 else 0, 0, -1):
            digit = (bits + layout.low_bits - shift) // left
            _sort_by_digit(others, room, num_others, shift & 63, digit)
            others, room, shift = room, others, shift + digit
        for i in range(num_others):
            lower += others[i] >> bits < common
        high = part << layout.low_bits
        _unpack(others, lower, high, bits, names, out, at)
        _unpack(same, num_same, high, bits, names, out, at + lower)
        _unpack(others + lower, num_others - lower, high, bits, names, out, at + lower + num_same)


def sort_by_slot(
    slots: np.ndarray, num_rows: int, bounds: np.ndarray | None, names: np.ndarray | None = None
) -> BySlot:
    """The labels are bags, or without `bounds` positions; or else the `names` of those."""
    size, num_labels = slots.size, slots.size if bounds is None else bounds.size - 1
    row_bits, label_bits = max(num_rows - 1, 0).bit_length(), max(num_labels - 1, 0).bit_length()
    part_bits = min(max(size.bit_length() - _PART_BITS, 0), _MOST_PARTS_BITS, row_bits)
    if (record_bits := row_bits - part_bits + label_bits) > 63:
        raise ValueError(f"{size} ids among {num_rows} rows are too many; split the batch")
    chunk = min(max(size // 8, _LEAST_CHUNK), _MOST_CHUNK)
    chunks = plan(size, item_ns=4, align=chunk)
    layout = _Layout(1 << part_bits, row_bits - part_bits, label_bits, chunk, chunks.tiles)
    records = buffer_pool.empty((size,), index_type(1 << record_bits))
    starts = np.empty((layout.parts + 1, layout.chunks), INT32)
    bags = (np.empty(0, INT64), 0) if bounds is None else (bounds, num_labels)
    _split_chunk.run(chunks, slots, *bags, layout, records, starts)

    total = sum(starts[-1].tolist())
    out = BySlot(
        buffer_pool.empty((total,), index_type(num_rows)),
        buffer_pool.empty((total,), index_type(num_labels) if names is None else names.dtype),
        total,
    )
    parts = plan(layout.parts, item_ns=6 * total / layout.parts, queued=True)
    near = np.empty(parts.workers * 2 * (_NEAR + 1), records.dtype)
    far = buffer_pool.empty((2 * (total + layout.parts),), records.dtype)
    _sort_parts.run(parts, records, starts, layout, near, far, names, out)
    return out


@helper
def list_runs(s: BySlot, start: int, stop: int, begins: Pointer) -> int:
    """Where they begin, and then where the last ends. Gives their number."""
    count, previous = 0, s.slots[start - 1] if start else -1
    for i in range(start, stop if s.slots[stop - 1] != previous else start):
        begins[count], slot = i, s.slots[i]
        count, previous = count + (slot != previous), slot  # A branch would be a coin toss.
    goes_on = count and stop < s.size and s.slots[stop] == previous
    begins[count] = rows_before(s.slots, s.size, 0, previous + 1) if goes_on else stop
    return count


@kernel
def _count_groups(start: int, stop: int, worker: int, s: BySlot, counts: Pointer) -> None:
    count = int(start == 0)
    for i in range(max(start, 1), stop):
        count += s.slots[i] != s.slots[i - 1]
    counts[start // PIECE + 1] = count


def runs_before(s: BySlot) -> np.ndarray:
    """How many runs begin before each stretch, and then in all."""
    stretches = s.stretches(0.1)
    counts = np.zeros(stretches.tiles + 1, INT64)
    _count_groups.run(stretches, s, counts)
    return counts.cumsum()


@kernel
def _list_groups(
    start: int, stop: int, worker: int, s: BySlot, firsts: Pointer, rows: Pointer, indptr: Pointer
) -> None:
    begins, first = stack_array(np.int64, RUN_BOUNDS), firsts[start // PIECE]
    for i in range(list_runs(s, start, stop, begins)):
        rows[first + i], indptr[first + i] = s.slots[begins[i]], begins[i]


def group_by_slot(
    slots: np.ndarray, num_rows: int, bounds: np.ndarray | None = None
) -> tuple[np.ndarray, Segments]:
    s = sort_by_slot(slots, num_rows, bounds)
    count = int((firsts := runs_before(s))[-1])
    rows, indptr = empty((count,), INT64), empty((count + 1,), INT64)
    _list_groups.run(s.stretches(1.5), s, firsts, rows, indptr)
    indptr[-1] = s.size
    return rows, Segments(indptr, s.labels, slots.size if bounds is None else bounds.size - 1)
