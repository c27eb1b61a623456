"""MurmurHash3's 64-bit finaliser. It is a bijection."""

import os

from numpy import uint64

from longtail.runtime.kernel import helper

GOLDEN = uint64(0x9E3779B97F4A7C15)
# The key for hash tables. No result depends on it, and nobody can craft ids that all collide.
TABLE_KEY = uint64(int.from_bytes(os.urandom(8)))
_FIRST, _SECOND = uint64(0xFF51AFD7ED558CCD), uint64(0xC4CEB9FE1A85EC53)


@helper
def fmix64(h: uint64) -> uint64:
    h = (h ^ (h >> 33)) * _FIRST
    h = (h ^ (h >> 33)) * _SECOND
    return h ^ (h >> 33)


@helper
def of_integer(value: uint64, key: uint64) -> uint64:
    return fmix64(value ^ key)


@helper
def join(state: uint64, h: uint64) -> uint64:
    return fmix64(state * GOLDEN + h)


def key_of(seed: int) -> int:
    """What ids are xored with. A bare seed would only permute small ids among themselves."""
    h = seed * int(GOLDEN) % 2**64
    for factor in (_FIRST, _SECOND):
        h = (h ^ (h >> 33)) * int(factor) % 2**64
    return h ^ (h >> 33)
