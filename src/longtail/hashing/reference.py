"""The default recipe and `unique` in plain NumPy: the specification, for tests and checks.

The other recipes are other people's functions, and are tested against their implementations.
"""

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def fmix64(h: np.ndarray) -> np.ndarray:
    h = (h ^ (h >> 33)) * np.uint64(0xFF51AFD7ED558CCD)
    h = (h ^ (h >> 33)) * np.uint64(0xC4CEB9FE1A85EC53)
    return h ^ (h >> 33)


def hashes(ids: np.ndarray, seed: int = 0) -> np.ndarray:
    key = fmix64(np.array([seed], np.uint64) * GOLDEN)
    return fmix64(ids.astype(np.uint64) ^ key).reshape(ids.shape)


def slots(ids: np.ndarray, num_slots: int, seed: int = 0) -> np.ndarray:
    return _reduce(hashes(ids, seed), num_slots)


def fingerprints(ids: np.ndarray, seed: int = 0) -> np.ndarray:
    return (hashes(ids, seed) >> 48).astype(np.uint16)


def cross(columns: list[np.ndarray], num_slots: int, seed: int = 0) -> np.ndarray:
    state = np.full(columns[0].shape, len(columns), np.uint64)
    for ids in columns:
        state = fmix64(state * GOLDEN + hashes(ids, seed))
    return _reduce(state, num_slots)


def unique(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values, first, inverse, counts = np.unique(ids.ravel(), True, True, True)
    order = np.argsort(first)
    return values[order], np.argsort(order)[inverse].reshape(ids.shape), counts[order]


def _reduce(h: np.ndarray, num_slots: int) -> np.ndarray:
    return (h % np.uint64(num_slots)).astype(np.int32 if num_slots <= 2**31 else np.int64)
