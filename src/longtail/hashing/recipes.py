"""The table of recipes. Trained weights depend on these bits, so a recipe never changes."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy import uint64

from longtail.hashing.algorithms import decimal, farmhash, fmix, murmur3, short, xxh64
from longtail.hashing.algorithms.short import BLOCK, LANES
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, stack_array, widen_loop

Helper = Callable[..., Any]

# These can stand in a recipe's place for text: its digests are then ids, or their `decimal.kind`.
AS_IDS, KINDS = "as_ids", "kinds"

IDENTITY = "identity"  # It hashes nothing, so it is not in the table: see `identity.py`.
READ_DIGITS = ("fmix64", IDENTITY)  # They give an integer and its digits one slot.


@helper
def _itself(value: uint64, key: uint64) -> uint64:
    return value


@helper
def _as_they_are(ids: Pointer, size: int, room: Pointer) -> Pointer:
    return ids


class TextHash(NamedTuple):
    of_any: Helper  # (pointer, length, key)
    of_block: Helper  # Of short texts: see `short.blockwise`.


class Recipe(NamedTuple):
    """Hashes are uint64, zero-extended from `bits`. The key is the seed, prepared by `key_of`."""

    bits: int
    text: TextHash
    of_integer: Helper | None  # (value, key). A recipe that takes no integers has no cross either.
    of_int32: Helper | None = None  # For the types that Spark calls INT.
    seed: int = 0
    takes_seed: bool = False
    reads_hash_as: Literal["unsigned", "signed", "magnitude"] = "unsigned"
    join: Helper | None = None  # (state, hash) in a cross; without it, each hash seeds the next.
    skips_missing: bool = False  # A missing id leaves the hash as it was.
    prepare: Helper | None = None  # See `integer_blocks`.


@helper
def _fmix_of_text(text: Pointer, length: int, key: uint64) -> uint64:
    return fmix.of_integer(decimal.as_id(text, length, key), key)


@helper
def _fmix_of_block(
    lows: Pointer, highs: Pointer, lengths: Pointer, size: int, hashes: Pointer
) -> None:
    ids = stack_array(uint64, BLOCK)
    decimal.block_as_ids(lows, highs, lengths, size, ids)
    for i in range(size):
        hashes[i] = fmix.of_integer(ids[i], hashes[i])
        widen_loop(LANES)


_FMIX = TextHash(_fmix_of_text, _fmix_of_block)
_XXH64 = TextHash(xxh64.of_text, xxh64.of_block)
_MURMUR3 = TextHash(murmur3.of_text, short.blockwise(murmur3.of_short))
_SPARK = TextHash(murmur3.of_text_as_spark, short.blockwise(murmur3.of_short_as_spark))
_FARMHASH = TextHash(farmhash.of_text, farmhash.of_block)

RECIPES = {
    "fmix64": Recipe(64, _FMIX, fmix.of_integer, takes_seed=True, join=fmix.join),
    "xxh64": Recipe(64, _XXH64, xxh64.of_integer, takes_seed=True),
    "murmur3": Recipe(32, _MURMUR3, murmur3.of_integer, takes_seed=True),
    "tensorflow": Recipe(64, _FARMHASH, _itself, prepare=farmhash.of_integers, join=farmhash.join),
    "sklearn": Recipe(32, _MURMUR3, None, reads_hash_as="magnitude"),
    "spark": Recipe(
        32,
        _SPARK,
        murmur3.of_integer,
        murmur3.of_int32,
        seed=42,
        reads_hash_as="signed",
        skips_missing=True,
    ),
    "spark-xxhash64": Recipe(
        64,
        _XXH64,
        xxh64.of_integer,
        xxh64.of_int32,
        seed=42,
        reads_hash_as="signed",
        skips_missing=True,
    ),
    "spark-ml": Recipe(32, _MURMUR3, None, seed=42, reads_hash_as="signed", skips_missing=True),
}


def key_of(recipe: str, seed: int | None) -> int:
    if seed is None:
        return RECIPES[recipe].seed
    return fmix.key_of(seed) if recipe == "fmix64" else seed


def cross_start(recipe: str, key: int, columns: int) -> int:
    return {"fmix64": columns, "tensorflow": farmhash.CROSS_START}.get(recipe, key)


def hashes_four_bytes(recipe: str, dtype: np.dtype) -> bool:
    """Whether ids of this type are hashed as Spark's INT."""
    has_both = recipe != IDENTITY and RECIPES[recipe].of_int32 is not None
    return has_both and np.can_cast(dtype, np.int32)


def takes_integers(recipe: str) -> bool:
    return recipe == IDENTITY or RECIPES[recipe].of_integer is not None


def integer_blocks(recipe: str | None, most: int = 2**62) -> tuple[Helper, int]:
    """The helper `(ids, size, room) -> values` that comes before `integer_hash`, and its most ids.

    A hash too long for one vector loop does its work here, in `room` for `BLOCK` uint64.
    """
    prepare = RECIPES[recipe].prepare if recipe in RECIPES else None
    return (prepare, min(most, BLOCK)) if prepare else (_as_they_are, most)


def integer_hash(recipe: str, four_bytes: bool) -> Helper:
    """The helper `(uint64(value), key) -> hash`, for the values from `integer_blocks`."""
    function = RECIPES[recipe].of_int32 if four_bytes else RECIPES[recipe].of_integer
    assert function is not None
    return function
