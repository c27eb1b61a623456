"""The kernels of `unique`.

One large hash table misses the cache on most ids, and workers cannot share it. So the work goes in
steps whose tables all stay in a worker's own cache:

1. Each tile of ids removes its own duplicates. What is left, its entries, is sorted into parts. A
   hot id is now one entry for each tile, so parts are even however skewed the ids are.
2. Each part merges its entries from all tiles, in tile order. The first entry of an id owns it.
3. Each tile numbers the ids that it owns, in order of appearance.
4. Each tile turns its ids into those numbers.

Arrays of entries are laid out like the ids: a tile's entries start where the tile does.
"""

from typing import Any

from numpy import int64, uint16, uint32, uint64

from longtail.hashing.algorithms.fmix import fmix64
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, prefetch, stack_array

TILE = 1 << 15  # Places and counts within a tile fit 16 bits.
TILE_SLOTS = 4 * TILE
MOST_PARTS = 256
_BLOCK = 64  # Ids hashed at a time, in vector code, with their slots prefetched.


@helper
def _clear(values: Pointer, count: int) -> None:
    for i in range(count):
        values[i] = 0


@helper
def _number(
    ids: Pointer, count: int, key: uint64, table: Pointer, mask: int, seen: Pointer, distinct: int,
    numbers: Pointer,
) -> int:  # fmt: skip
    """Number ids from 0 as they first appear, after `distinct` others. Gives the new total.

    A slot of `table` holds 0, or 1 + a number. `seen` lists the ids from index 1, with one spare.
    """
    homes = stack_array(int64, _BLOCK)
    for first in range(0, count, _BLOCK):
        size = min(_BLOCK, count - first)
        for i in range(size):
            homes[i] = int64(fmix64(uint64(ids[first + i]) ^ key)) & mask
        for i in range(size):
            prefetch(table + homes[i])
        for i in range(size):
            value, slot = int64(ids[first + i]), homes[i]
            found = int64(table[slot])
            # Whether an id is new cannot be predicted, so nothing branches on it. This product is
            # 0 for an empty slot and for a match; the compiler would split `or` into two branches.
            while uint64(found) * _folded(seen[found] ^ value):
                slot = (slot + 1) & mask
                found = int64(table[slot])
            is_new = int(found == 0)
            seen[distinct + 1] = value
            distinct += is_new
            found |= distinct & -is_new
            table[slot] = found
            numbers[first + i] = found - 1
    return distinct


@helper
def _folded(bits: int64) -> uint64:
    return uint64(uint32(uint64(bits) | (uint64(bits) >> 32)))


@kernel
def number_plainly(
    start: int, stop: int, worker: int,
    ids: Pointer, key: uint64, table: Pointer, mask: int, seen: Pointer, distinct: Pointer,
    inverse: Pointer,
) -> None:  # fmt: skip
    """The whole job with one table, for one worker."""
    count = stop - start
    distinct[0] = _number(ids + start, count, key, table, mask, seen, distinct[0], inverse + start)


@helper
def _part(value: Any, key: uint64, shift: int, parts: int) -> int:
    """By the high bits of a hash, or with a `shift` of 0 or more, of the value itself."""
    bits = fmix64(uint64(value) ^ key) >> 48 if shift < 0 else uint64(value) >> shift
    return int(int64(bits) & (parts - 1))


@kernel
def split_tiles(
    start: int,
    stop: int,
    worker: int,
    ids: Pointer,
    key: uint64,
    shift: int,
    parts: int,
    tables: Pointer,  # uint16 [workers, TILE_SLOTS]
    scratch: Pointer,  # int64 [workers, TILE + 8]
    numbers: Pointer,  # uint16: each id's number within its tile.
    places: Pointer,  # uint16: each such number's entry.
    entry_ids: Pointer,
    entry_counts: Pointer,
    bounds: Pointer,  # [tiles, parts + 1]: where each part's entries begin in the tile.
) -> None:
    table, seen = tables + worker * TILE_SLOTS, scratch + worker * (TILE + 8)
    numbers, places, bounds = numbers + start, places + start, bounds + start // TILE * (parts + 1)
    _clear(table, TILE_SLOTS)
    distinct = _number(ids + start, stop - start, key, table, TILE_SLOTS - 1, seen, 0, numbers)

    counts = table  # It has done its job.
    _clear(counts, distinct)
    for i in range(stop - start):
        counts[numbers[i]] += 1

    cursors = stack_array(uint16, MOST_PARTS)
    _clear(cursors, parts)
    for i in range(distinct):
        places[i] = _part(seen[i + 1], key, shift, parts)
    for i in range(distinct):
        cursors[places[i]] += 1
    bounds[0] = 0
    for part in range(parts):
        bounds[part + 1] = bounds[part] + cursors[part]
        cursors[part] = bounds[part]
    for i in range(distinct):
        part = places[i]
        place = int64(cursors[part])
        cursors[part] = place + 1
        places[i], entry_ids[start + place] = place, seen[i + 1]
        entry_counts[start + place] = counts[i]


@kernel
def merge_parts(
    start: int,
    stop: int,
    worker: int,
    key: uint64,
    tiles: int,
    parts: int,
    bounds: Pointer,
    entry_ids: Pointer,
    entry_counts: Pointer,
    bases: Pointer,  # [parts + 1]: where each part's stretch of `totals` begins.
    tables: Pointer,
    table_size: int,
    scratch: Pointer,
    scratch_size: int,
    links: Pointer,  # Each entry's index in `totals`; complemented for an owner.
    totals: Pointer,  # Each distinct id's count.
    owned: Pointer,  # [parts, tiles]: how many owners.
) -> None:
    table, seen = tables + worker * table_size, scratch + worker * scratch_size
    for part in range(start, stop):
        base, slots, distinct = bases[part], 4, 0
        while slots < min(3 * (bases[part + 1] - base), table_size):
            slots *= 2
        _clear(table, slots)
        for tile in range(tiles):
            bound = bounds + (tile * (parts + 1) + part)
            first, count = tile * TILE + bound[0], int(int64(bound[1]) - int64(bound[0]))
            if tile + 1 < tiles:
                ahead = (tile + 1) * TILE + bound[parts + 1]
                for entry in range(ahead, ahead + min(count, 256), 8):
                    prefetch(entry_ids + entry)
                    prefetch(entry_counts + entry)
                    prefetch(links + entry)
            before, numbers = distinct, links + first
            distinct = _number(
                entry_ids + first, count, key, table, slots - 1, seen, before, numbers
            )
            owned[part * tiles + tile] = distinct - before
            _clear(totals + (base + before), distinct - before)
            for i in range(count):
                link = base + numbers[i]
                totals[link] += entry_counts[first + i]
                numbers[i] = link ^ -int64(numbers[i] >= before)


@kernel
def rank_owners(
    start: int,
    stop: int,
    worker: int,
    parts: int,
    bounds: Pointer,
    places: Pointer,
    entry_ids: Pointer,
    links: Pointer,
    ranks: Pointer,  # For each tile, how many ids the tiles before it own.
    scratch: Pointer,
    totals: Pointer,  # Each count moves to `counts`, and the id's rank takes its place.
    values: Pointer,
    counts: Pointer,
) -> None:
    tile, owners, found = start // TILE, scratch + worker * (TILE + 8), 0
    for i in range(bounds[tile * (parts + 1) + parts]):
        entry = start + places[start + i]
        owners[found] = entry
        found += links[entry] < 0
    for i in range(found):
        rank, link = ranks[tile] + i, ~links[owners[i]]
        prefetch(totals + (link + 16))  # A part's owners follow one another.
        values[rank], counts[rank] = entry_ids[owners[i]], totals[link]
        totals[link] = rank


@kernel
def write_inverse(
    start: int,
    stop: int,
    worker: int,
    parts: int,
    bounds: Pointer,
    numbers: Pointer,
    places: Pointer,
    links: Pointer,
    ranks: Pointer,  # By link.
    scratch: Pointer,
    inverse: Pointer,
) -> None:
    distinct = bounds[start // TILE * (parts + 1) + parts]
    by_number, by_entry = scratch + worker * (TILE + 8), inverse + start
    for entry in range(distinct):
        link = int64(links[start + entry])
        by_entry[entry] = ranks[link ^ (link >> 63)]
    for i in range(distinct):
        by_number[i] = by_entry[places[start + i]]
    for i in range(start, stop):
        inverse[i] = by_number[numbers[i]]
