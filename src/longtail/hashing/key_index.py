"""An exact map from 64-bit keys to rows, by open addressing.

A slot is one word: 0 if empty, else a key's 16-bit fingerprint above 1 + its row. So no key is set
aside to mean "empty", and a probe reads the key itself only where the fingerprint matches.
"""

import numpy as np
from numpy import int64, uint64

from longtail.hashing.algorithms.fmix import TABLE_KEY, fmix64
from longtail.runtime import arrays
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, prefetch, stack_array
from longtail.runtime.tiling import plan

MOST_ROWS = 2**31
_ROW_BITS = 48
_ROW = (1 << _ROW_BITS) - 1
_BLOCK = 256
_AHEAD = 32
_HASHED = _BLOCK + _AHEAD


class KeyIndex:
    def __init__(self, capacity: int, keys: np.ndarray | None = None) -> None:
        """`keys`, by row, is used in place. A key can be found once `enter` has had its row."""
        self.keys = np.zeros(capacity, np.int64) if keys is None else keys  # By row.
        self._slots = np.zeros(1 << (2 * capacity - 1).bit_length(), np.int64)
        self._table = self._slots, self._slots.size - 1, self.keys, TABLE_KEY

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The int32 row of each int64 key, or -1."""
        rows, size = arrays.empty(keys.shape, arrays.INT32), keys.size
        work = size if size <= _BLOCK else plan(size, item_ns=4, item_bytes=12, align=_BLOCK)
        _find.run(work, *self._table, keys, rows)
        return rows

    def add(self, keys: np.ndarray, rows: np.ndarray) -> None:
        """Give free int32 rows to distinct keys that have none."""
        self.keys[rows] = keys
        self.enter(keys, rows)

    def enter(self, keys: np.ndarray, rows: np.ndarray) -> None:
        _add.run(plan(rows.size, item_ns=10, item_bytes=4, cores=1), *self._table, keys, rows)

    def remove(self, rows: np.ndarray) -> None:
        tiles = plan(rows.size, item_ns=30, item_bytes=4, cores=1)
        _remove.run(tiles, *self._table, self.keys[rows], rows)
        self.keys[rows] = 0


@helper
def _hash(key: int64, salt: uint64) -> int64:
    return int64(fmix64(uint64(key) ^ salt))


@helper
def _probe(slots: Pointer, mask: int, keys: Pointer, key: int64, h: int64) -> int64:
    slot = h & mask
    while slots[slot]:
        row = (slots[slot] & _ROW) - 1
        if (slots[slot] ^ h) >> _ROW_BITS == 0 and keys[row] == key:
            return row
        slot = (slot + 1) & mask
    return int64(-1)


@kernel
def _find(
    start: int, stop: int, worker: int,
    slots: Pointer, mask: int, keys: Pointer, salt: uint64, wanted: Pointer, rows: Pointer,
) -> None:  # fmt: skip
    hashes, unsettled = stack_array(int64, _HASHED), stack_array(int64, _BLOCK)
    for first in range(start, stop, _BLOCK):
        size = min(_BLOCK, stop - first)
        for i in range(min(_HASHED, stop - first)):
            hashes[i] = _hash(wanted[first + i], salt)
        # The fast path has no branch to mispredict, so many cache misses are in flight at once.
        for i in range(size):
            prefetch(slots + (hashes[i + _AHEAD] & mask))
            h = hashes[i]
            home, after = slots[h & mask], slots[(h + 1) & mask]
            word = home ^ ((home ^ after) & -int64((home ^ h) >> _ROW_BITS != 0))
            row = (word & _ROW & -int64((word ^ h) >> _ROW_BITS == 0)) - 1
            rows[first + i] = row
            prefetch(keys + row)
        count = 0
        for i in range(size):
            row = int64(rows[first + i])
            unsettled[count] = i
            count += (row < 0) | (keys[max(row, 0)] != wanted[first + i])
        for j in range(count):
            i = unsettled[j]
            rows[first + i] = _probe(slots, mask, keys, wanted[first + i], hashes[i])


@kernel
def _add(
    start: int, stop: int, worker: int,
    slots: Pointer, mask: int, keys: Pointer, salt: uint64, added: Pointer, rows: Pointer,
) -> None:  # fmt: skip
    for i in range(start, stop):
        prefetch(slots + (_hash(added[min(i + _AHEAD, stop - 1)], salt) & mask))
        h = _hash(added[i], salt)
        slot = h & mask
        while slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] = (h & ~_ROW) | (rows[i] + 1)


@kernel
def _remove(
    start: int, stop: int, worker: int,
    slots: Pointer, mask: int, keys: Pointer, salt: uint64, removed: Pointer, rows: Pointer,
) -> None:  # fmt: skip
    for i in range(start, stop):
        prefetch(slots + (_hash(removed[min(i + _AHEAD, stop - 1)], salt) & mask))
        hole = _hash(removed[i], salt) & mask
        while slots[hole] and slots[hole] & _ROW != rows[i] + 1:
            hole = (hole + 1) & mask
        # Close the hole with the keys that probed past it, so that no tombstones pile up.
        slot = (hole + 1) & mask
        while slots[slot]:
            home = _hash(keys[(slots[slot] & _ROW) - 1], salt)
            if (slot - home) & mask >= (slot - hole) & mask:
                slots[hole], hole = slots[slot], slot
            slot = (slot + 1) & mask
        slots[hole] = 0
