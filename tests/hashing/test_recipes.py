"""The recipes against the xxhash and mmh3 packages, and the plain reference."""

import re

import mmh3
import numpy as np
import pytest
import xxhash
from hypothesis import example, given
from hypothesis import strategies as st

import longtail as lt
from longtail.hashing import reference
from longtail.hashing.recipes import RECIPES

PRIME = 1_000_003
RANDOM = np.random.default_rng(0)
EDGES = [0, 1, -1, 2**31, 2**32, 2**63 - 1, -(2**63)]
IDS = np.concatenate([EDGES, RANDOM.integers(-(2**63), 2**63, 130)])
EVERY_LENGTH = [RANDOM.bytes(length) for length in range(140)]
ORACLES = {
    "xxh64": xxhash.xxh64_intdigest,
    "murmur3": lambda data, seed: mmh3.hash(data, seed, signed=False),
}


def packed(value, size=8):
    return int(value).to_bytes(size, "little", signed=True)


def expected_id(data):
    if re.fullmatch(b"0|-?[1-9][0-9]*", data) and -(2**63) <= int(data) < 2**64:
        return int(data) % 2**64
    return xxhash.xxh64_intdigest(data)


@pytest.mark.parametrize(
    ("recipe", "seed", "bits"),
    [("xxh64", 0, 64), ("xxh64", 2**64 - 1, 64), ("murmur3", 0, 32), ("murmur3", 2**32 - 1, 32)],
)
def test_seeded_recipes_match_their_packages(recipe, seed, bits):
    hasher, oracle = lt.Hasher(PRIME, recipe=recipe, seed=seed), ORACLES[recipe]
    for ids, layouts in [(IDS, map(packed, IDS)), (EVERY_LENGTH, EVERY_LENGTH)]:
        hashes = [oracle(data, seed) for data in layouts]
        slots, signs = hasher.with_signs(ids)
        assert slots.tolist() == [h % PRIME for h in hashes]
        assert signs.tolist() == [-1 if h >> (bits - 1) else 1 for h in hashes]
    texts = EVERY_LENGTH[: len(IDS)]
    chained = [oracle(b, oracle(packed(a), seed)) for a, b in zip(IDS, texts, strict=True)]
    assert hasher.cross(IDS, texts).tolist() == [h % PRIME for h in chained]
    assert hasher.for_field("é").seed == xxhash.xxh64_intdigest("é".encode(), seed) % 2**bits


@given(st.one_of(st.integers(1, 2**31), st.integers(2**31, 2**63)), st.integers(0, 2**64 - 1))
@example(1, 0)
@example(3, 0)
@example(2**31, 0)
@example(2**31 + 1, 1)
@example(2**32 + 1, 1)
@example(2**62 + 1, 1)
@example(2**63 - 1, 1)
def test_fmix64_for_any_slot_count_and_seed(num_slots, seed):
    slots = lt.Hasher(num_slots, seed=seed)(IDS)
    np.testing.assert_array_equal(slots, reference.slots(IDS, num_slots, seed), strict=True)


@pytest.mark.parametrize("num_slots", [3, 7, PRIME, 2**31 - 1, 2**32 + 1, 2**62 + 1, 2**63 - 1])
def test_remainder_is_exact_next_to_multiples(num_slots):
    def undo(h):
        for factor in (0xC4CEB9FE1A85EC53, 0xFF51AFD7ED558CCD):
            h = (h ^ (h >> 33)) * pow(factor, -1, 2**64) % 2**64
        return h ^ (h >> 33)

    most = (2**64 - 1) // num_slots
    near = [q * num_slots + d for q in (0, 1, most // 2, most - 1, most) for d in (-1, 0, 1)]
    hashes = [h % 2**64 for h in near] + [2**64 - 1, 2**32 - 1]
    slots = lt.Hasher(num_slots)([undo(h) for h in hashes])
    assert slots.tolist() == [h % num_slots for h in hashes]


def test_fmix64_cross_and_fingerprints():
    hasher, columns = lt.Hasher(PRIME, seed=5), [IDS, IDS[::-1], IDS // 3]
    expected = reference.cross(columns, PRIME, 5)
    np.testing.assert_array_equal(hasher.cross(*columns), expected)
    np.testing.assert_array_equal(hasher.cross(IDS.astype(str), *columns[1:]), expected)
    for ids in (IDS, IDS.astype(str)):
        slots, fingerprints = hasher.with_fingerprints(ids)
        np.testing.assert_array_equal(slots, reference.slots(IDS, PRIME, 5))
        np.testing.assert_array_equal(fingerprints, reference.fingerprints(IDS, 5), strict=True)


def test_a_32_bit_recipe_borrows_the_default_recipes_fingerprints():
    for ids in (IDS, IDS.astype(str)):
        fingerprints = lt.Hasher(PRIME, recipe="murmur3", seed=9).with_fingerprints(ids)[1]
        np.testing.assert_array_equal(fingerprints, reference.fingerprints(IDS))


def test_spark_hashes_an_int_as_four_bytes():
    ids = IDS.astype(np.int32)
    murmurs = [mmh3.hash(packed(i, 4), 42) for i in ids]
    assert lt.Hasher(1024, recipe="spark")(ids).tolist() == [h % 1024 for h in murmurs]
    hashes = np.array([xxhash.xxh64_intdigest(packed(i, 4), 42) for i in ids], np.uint64)
    slots = lt.Hasher(PRIME, recipe="spark-xxhash64")(ids)
    np.testing.assert_array_equal(slots, hashes.view(np.int64) % PRIME)


def test_spark_skips_a_null():
    hasher = lt.Hasher(PRIME, recipe="spark")
    assert hasher([None, "a"]).tolist() == [42, hasher("a")]
    assert hasher([None, 7], out=np.empty(2, np.uint32))[0] == 42
    crossed = hasher.cross([None, "a", None], [7, None, None])
    assert crossed.tolist() == [hasher(7), hasher("a"), 42]
    assert lt.Hasher(PRIME, recipe="spark-ml")([None]).tolist() == [42]


def test_tensorflow_hashes_an_integer_as_its_signed_text():
    ids = np.concatenate(
        [IDS, [sign * 10**k + d for k in range(19) for sign in (1, -1) for d in (-1, 0)]]
    )
    hasher = lt.Hasher(PRIME, recipe="tensorflow")
    np.testing.assert_array_equal(hasher(ids.view(np.uint64)), hasher(ids.astype(str)))
    # A block skips the steps that none of its lengths needs, so each length also comes alone.
    for k in range(19):
        alike = RANDOM.integers(10**k, min(10 ** (k + 1), 2**63), 261, np.uint64).view(np.int64)
        # Next to multiples of 10^8, where an estimated quotient is the first to go wrong.
        near = (alike // 10**8 * 10**8)[:, None] + [-1, 0]
        for ids in (alike, -alike, near.ravel()):
            np.testing.assert_array_equal(hasher(ids), hasher(ids.astype(str)))


@pytest.mark.parametrize("recipe", RECIPES)
def test_short_text_hashes_alike_in_vector_lanes_and_alone(recipe):
    # Alone, a text is too near its buffer's end to be loaded as two words.
    texts = [RANDOM.bytes(length) for length in [*range(19)] * 9]
    texts += [b"-1234567890123456"[start:end] for start in (0, 1, 10) for end in range(18)]
    hasher = lt.Hasher(PRIME, recipe=recipe)
    all_short = [text[:16] for text in texts]
    for block in (texts, all_short, [b"w" + text for text in texts]):
        assert hasher(block).tolist() == [hasher(text) for text in block]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("num_slots", [1, 2**20, PRIME, 2**31])
def test_text_reaches_the_same_slots_in_one_step_as_in_two(recipe, num_slots):
    hasher, out = lt.Hasher(num_slots, recipe=recipe), np.full(len(EVERY_LENGTH) + 1, -7, np.int32)
    hasher(EVERY_LENGTH, out=out[:-1])
    assert out.tolist() == [*hasher([*EVERY_LENGTH, None])[:-1], -7]


def test_as_ids_reads_only_canonical_decimals():
    numbers = [s * (b + d) for b in (2**63, 2**64, 10**20) for d in (-1, 0, 1) for s in (1, -1)]
    numbers += [2**64 + 10**8, 2**64 - 10**8, *(10**k - d for k in range(21) for d in (0, 1))]
    texts = [b"", b"-", b"-0", b"00", b"01", b"-01", b"+1", b" 1", b"--1", b"1e5", "١".encode()]  # noqa: RUF001
    texts += [b"%d" % number for number in numbers] + EVERY_LENGTH
    for length in range(1, 22):
        digits = b"123456789012345678901"[:length]
        strays = (b"/", b":", b"\0", b"\xb5", b"\xff", b"-")
        texts += [digits[:i] + odd + digits[i + 1 :] for i in range(length) for odd in strays]
    assert lt.as_ids(texts).view(np.uint64).tolist() == [expected_id(text) for text in texts]


@given(st.lists(st.one_of(st.text(), st.text("-0123456789"), st.integers().map(str))))
def test_as_ids_of_any_text(texts):
    ids = lt.as_ids(texts)
    assert ids.view(np.uint64).tolist() == [expected_id(text.encode()) for text in texts]
    np.testing.assert_array_equal(lt.Hasher(PRIME)(texts), reference.slots(ids, PRIME))
