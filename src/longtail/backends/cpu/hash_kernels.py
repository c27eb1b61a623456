"""The CPU kernels that hash.

Plain integers and plain text go from id to slot in one kernel. Crosses and missing values take two
steps, a batch at a time: each column is absorbed into a state of hashes, which `finish` reduces.
"""

import functools
from typing import Any

from numpy import int32, int64, uint8, uint64

from longtail.hashing.algorithms import decimal, short
from longtail.hashing.algorithms.fmix import fmix64
from longtail.hashing.algorithms.short import BLOCK
from longtail.hashing.recipes import (
    AS_IDS,
    KINDS,
    RECIPES,
    Helper,
    TextHash,
    integer_blocks,
    integer_hash,
)
from longtail.hashing.reduction import reducer, remainder, slot_function
from longtail.runtime.host import LINE_BYTES
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, prefetch, reinterpret, stack_array, widen_loop
from longtail.runtime.streaming import end_streaming, stream_line
from longtail.runtime.unaligned import bytes_at, read64

_READERS = {
    AS_IDS: TextHash(decimal.as_id, decimal.block_as_ids),
    KINDS: TextHash(decimal.kind, short.blockwise(decimal.short_kind)),
}
STREAM_BLOCK = 64  # At most `BLOCK`.
INTEGER_LANES = 16  # More would spill registers.
_IDS_AHEAD = 256
_SIGN = int64(-(2**63))
_INLINE_BYTES = 12  # An Arrow view holds text this short in itself.


def integer_ns(recipe: str | None) -> float:
    """Roughly what one id takes."""
    return 5 if recipe == "tensorflow" else 0.5


@helper
def _sign(h: uint64, bits: int) -> int64:
    return 1 - 2 * int64(h >> (bits - 1))


@kernel_family
def hash_integers(recipe: str, four_bytes: bool) -> Body:
    bits, hash_of = RECIPES[recipe].bits, integer_hash(recipe, four_bytes)
    reduce = reducer(bits, RECIPES[recipe].reads_hash_as)
    prepare, step = integer_blocks(recipe)

    def body(
        start: int, stop: int, worker: int,
        ids: Pointer, slots: Pointer, key: uint64, num_slots: uint64, reciprocal: uint64 | None,
        fingerprints: Pointer, signs: Pointer,
    ) -> None:  # fmt: skip
        room = stack_array(uint64, BLOCK)
        while start < stop:
            size = min(step, stop - start)
            values = prepare(ids + start, size, room)
            for i in range(size):
                value = uint64(values[i])
                h = hash_of(value, key)
                (slots + start)[i] = reduce(h, num_slots, reciprocal)
                if fingerprints is not None:
                    (fingerprints + start)[i] = (h if bits == 64 else fmix64(value)) >> 48
                if signs is not None:
                    (signs + start)[i] = _sign(h, bits)
                widen_loop(INTEGER_LANES)
            start += size

    return body


@kernel_family
def stream_integers(recipe: str, four_bytes: bool) -> Body:
    """For whole blocks of int32 slots that start on a cache line."""
    slot_of, prepare = slot_function(recipe, four_bytes), integer_blocks(recipe)[0]

    def body(
        start: int, stop: int, worker: int,
        ids: Pointer, slots: Pointer, key: uint64, num_slots: uint64, reciprocal: uint64 | None,
    ) -> None:  # fmt: skip
        block, room = stack_array(int32, STREAM_BLOCK), stack_array(uint64, BLOCK)
        for first in range(start, stop, STREAM_BLOCK):
            for i in range(0, STREAM_BLOCK, LINE_BYTES // 8):
                prefetch(ids + (first + i + _IDS_AHEAD))
            values = prepare(ids + first, STREAM_BLOCK, room)
            for i in range(STREAM_BLOCK):
                block[i] = slot_of(values[i], key, num_slots, reciprocal)
                widen_loop(INTEGER_LANES)
            for i in range(0, STREAM_BLOCK, LINE_BYTES // 4):
                stream_line(slots + (first + i), block + i)
        end_streaming()

    return body


@helper
def _replace(state: uint64, h: uint64) -> uint64:
    return h


def _joining(recipe: str, crossed: bool) -> tuple[Helper, bool]:
    """How a hash enters the state, and whether the state is that hash's seed."""
    join = RECIPES[recipe].join if crossed else None
    return join or _replace, join is None


@kernel_family
def absorb_integers(recipe: str, four_bytes: bool, crossed: bool) -> Body:
    join, chained = _joining(recipe, crossed)
    hash_of = integer_hash(recipe, four_bytes)
    prepare, step = integer_blocks(None if crossed else recipe)  # TensorFlow crosses bare integers.

    def body(
        start: int, stop: int, worker: int,
        state: Pointer, is_first: int, initial: uint64, key: uint64, ids: Pointer,
    ) -> None:  # fmt: skip
        room = stack_array(uint64, BLOCK)
        while start < stop:
            size, befores = min(step, stop - start), state + start
            values = prepare(ids + start, size, room)
            for i in range(size):
                before = initial if is_first else befores[i]
                befores[i] = join(before, hash_of(uint64(values[i]), before if chained else key))
                widen_loop(INTEGER_LANES)
            start += size

    return body


@helper
def _between_offsets(
    i: int, stop: int, starts: Pointer, ends: Pointer, data: Pointer, size: int
) -> tuple[Pointer, Any, Any]:
    """Row i's text, its length, and the bytes from there on that may be read. All is unchecked."""
    first = int64(starts[i])
    return data + first, int64(ends[i]) - first, (size - first) | (first & _SIGN)


@helper
def _in_view(
    i: int, stop: int, views: Pointer, buffers: Pointer, unused: Pointer, count: int
) -> tuple[Pointer, Any, Any]:
    view = views + 4 * i
    text, length = reinterpret(view + 1, uint8), int64(view[0])
    if length <= _INLINE_BYTES:
        return text, length, 16 * (stop - i) - 4
    buffer, offset = int64(view[2]), int64(view[3])
    if 0 <= buffer < count and offset >= 0:
        return bytes_at(buffers[2 * buffer] + offset), length, buffers[2 * buffer + 1] - offset
    return text, length, -1


@helper
def _misfit(length: int, room: int) -> int:
    """Negative unless the text is short and two words may be read. Comparing lanes costs more."""
    return length | (short.BYTES - length) | room | (room - short.BYTES)


@functools.cache
def _short_loader(locate: Helper, locates_in_lanes: bool) -> Helper:
    @helper
    def load_short(
        first: int, size: int, source: tuple[Any, ...], lows: Pointer, highs: Pointer,
        lengths: Pointer, others: Pointer,
    ) -> int:  # fmt: skip
        """Load 16 bytes for each short text of a block. Lists the other rows, and counts them."""
        if locates_in_lanes:
            misfits = 0
            for i in range(size):
                _, lengths[i], room = locate(first + i, *source)
                misfits |= _misfit(lengths[i], room)
            if misfits >= 0:
                for i in range(size):
                    text = locate(first + i, *source)[0]
                    lows[i], highs[i] = read64(text), read64(text + 8)
                return 0
        count = 0
        for i in range(size):
            text, length, room = locate(first + i, *source)
            if _misfit(length, room) >= 0:
                lows[i], highs[i], lengths[i] = read64(text), read64(text + 8), length
            else:
                lows[i], highs[i], lengths[i], others[count] = 0, 0, 0, i
                count += 1
        return count

    return load_short


@kernel_family
def absorb_text(recipe: str, in_views: bool, crossed: bool) -> Body:
    """Given `num_slots`, it writes int32 slots and no state: one compilation serves every use."""
    join, chained = _joining(recipe, crossed)
    rules = None if crossed else RECIPES.get(recipe)
    gives_slots = rules is not None
    reduce = reducer(rules.bits, rules.reads_hash_as) if rules else remainder
    of_any, of_block = _READERS.get(recipe) or RECIPES[recipe].text
    locate: Helper = _in_view if in_views else _between_offsets
    load_short = _short_loader(locate, not in_views)

    def body(
        start: int, stop: int, worker: int,
        state: Pointer, is_first: int, initial: uint64, key: uint64, starts_or_views: Pointer,
        ends_or_buffers: Pointer, data: Pointer, limit: int, damaged: Pointer,
        slots: Pointer, num_slots: uint64, reciprocal: uint64,
    ) -> None:  # fmt: skip
        lows, highs = stack_array(uint64, BLOCK), stack_array(uint64, BLOCK)
        lengths, others = stack_array(int64, BLOCK), stack_array(int64, BLOCK)
        hashes = stack_array(uint64, BLOCK)
        source = stop, starts_or_views, ends_or_buffers, data, limit
        for first in range(start, stop, BLOCK):
            size, befores = min(BLOCK, stop - first), state + first
            count = load_short(first, size, source, lows, highs, lengths, others)
            lanes = size if count < size else 0
            for i in range(lanes):
                hashes[i] = (initial if is_first else befores[i]) if chained else key
            of_block(lows, highs, lengths, lanes, hashes)
            for j in range(count):
                i = others[j]
                text, length, room = locate(first + i, *source)
                if not 0 <= length <= room:
                    damaged[0], length = 1, 0
                seed = (initial if is_first else befores[i]) if chained else key
                hashes[i] = of_any(text, length, seed)
            if not (gives_slots and num_slots):
                for i in range(size):
                    befores[i] = join(initial if is_first else befores[i], hashes[i])
            elif reciprocal:
                for i in range(size):
                    (slots + first)[i] = reduce(hashes[i], num_slots, reciprocal)
            else:
                for i in range(size):
                    (slots + first)[i] = reduce(hashes[i], num_slots, None)

    return body


@kernel_family
def hash_strings(recipe: str) -> Body:
    of_any = RECIPES[recipe].text.of_any
    reduce = reducer(RECIPES[recipe].bits, RECIPES[recipe].reads_hash_as)

    def body(
        start: int, count: int, worker: int,
        text: Pointer, size: int, slots: Pointer, keys: Pointer, num_keys: int,
        num_slots: uint64, reciprocal: uint64 | None, padding: int | None,
    ) -> None:  # fmt: skip
        first = 0
        for i in range(count):
            end, key = first, keys[i % num_keys]
            while end < size and text[end]:
                end += 1
            slots[i] = reduce(of_any(text + first, end - first, key), num_slots, reciprocal)
            if padding is not None:  # noqa: SIM102  Numba prunes only a test of its own.
                if int64(decimal.as_id(text + first, end - first, key)) == padding:
                    slots[i] = -1
            first = min(end + 1, size)

    return body


@kernel_family
def finish(bits: int, reads_hash_as: str) -> Body:
    reduce = reducer(bits, reads_hash_as)

    def body(
        start: int, stop: int, worker: int,
        state: Pointer, slots: Pointer, num_slots: uint64, reciprocal: uint64 | None,
        missing: Pointer, signs: Pointer,
    ) -> None:  # fmt: skip
        for i in range(start, stop):
            slot, sign = int64(reduce(state[i], num_slots, reciprocal)), _sign(state[i], bits)
            if missing is not None:
                slot, sign = (int64(-1), int64(1)) if missing[i] else (slot, sign)
            slots[i] = slot
            if signs is not None:
                signs[i] = sign

    return body
