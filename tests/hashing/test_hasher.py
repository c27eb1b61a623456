"""A Hasher's settings, its saved form and its `out`."""

import json
import pickle

import numpy as np
import pytest
import torch

import longtail as lt

SAVED_BY_VERSION_1 = (
    '{"format": "longtail.Hasher", "version": 1, "num_slots": 1000003, "recipe": "xxh64", '
    '"seed": 18446744073709551615, "id_dtype": "int64"}'
)


def test_it_is_a_value():
    hasher = lt.Hasher(np.int32(1_000_003), id_dtype=torch.int64)
    slots = hasher(np.arange(5))
    assert hasher == lt.Hasher(1_000_003, seed=0, id_dtype=np.int64) != lt.Hasher(1_000_003)
    for copy in (pickle.loads(pickle.dumps(hasher)), lt.Hasher.from_json(hasher.to_json())):
        assert {copy, hasher} == {hasher}
        np.testing.assert_array_equal(copy(np.arange(5)), slots)
    with pytest.raises(AttributeError):
        hasher.seed = 1


def test_the_first_saved_format_stays():
    hasher = lt.Hasher(1_000_003, recipe="xxh64", seed=2**64 - 1, id_dtype="int64")
    assert lt.Hasher.from_json(SAVED_BY_VERSION_1) == hasher
    assert hasher.to_json() == SAVED_BY_VERSION_1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "upgrade"),
        ({"format": "other"}, "not a saved Hasher"),
        ({"salt": 1}, "salt"),
        ({"num_slots": "9"}, "damaged: num_slots"),
        ({"recipe": []}, "damaged: recipe"),
        ({"id_dtype": {"a": 1}}, "damaged: id_dtype"),
    ],
)
def test_other_json_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        lt.Hasher.from_json(json.dumps(json.loads(SAVED_BY_VERSION_1) | change))
    with pytest.raises(ValueError, match="not JSON"):
        lt.Hasher.from_json(SAVED_BY_VERSION_1[:-1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lt.Hasher(0), ValueError, "num_slots must be at least 1"),
        (lambda: lt.Hasher(2**63 + 1), ValueError, "num_slots"),
        (lambda: lt.Hasher(1e6), TypeError, "num_slots must be an integer"),
        (lambda: lt.Hasher(9, recipe="md5"), ValueError, "one of fmix64"),
        (lambda: lt.Hasher(9, seed=-1), ValueError, "seed"),
        (lambda: lt.Hasher(9, recipe="murmur3", seed=2**32), ValueError, "4294967295"),
        (lambda: lt.Hasher(9, recipe="tensorflow", seed=0), ValueError, "takes no seed"),
        (lambda: lt.Hasher(9, recipe="spark").for_field("a"), ValueError, "no seed"),
        (lambda: lt.Hasher(9).for_field(None), TypeError, "name"),
        (lambda: lt.Hasher(9, id_dtype=float), TypeError, "id_dtype"),
        (lambda: lt.Hasher(9, id_dtype="int64")(np.ones(1, "i4")), TypeError, "narrower"),
        (lambda: lt.Hasher(9, id_dtype="int64")(torch.ones(1).int()), TypeError, "narrower"),
        (lambda: lt.Hasher(9, recipe="sklearn")(np.arange(2)), TypeError, "only text"),
        (lambda: lt.Hasher(9, recipe="spark-ml").cross("a", "b"), ValueError, "no cross"),
        (lambda: lt.Hasher(9, recipe="xxh64")(["a", 1]), TypeError, r"ids\[1\] is the integer"),
        (lambda: lt.Hasher(9).cross([1]), TypeError, "two or more"),
        (lambda: lt.Hasher(9).cross([1], [1, 2]), ValueError, r"columns\[1\] has the shape"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_fields_are_independent():
    hasher, ids = lt.Hasher(2**63), np.arange(1000)
    users, films = hasher.for_field("user")(ids), hasher.for_field("film")(ids)
    assert np.intersect1d(users, films).size == 0
    assert hasher.for_field(3) == hasher.for_field("3")


def test_an_unsafe_out_is_refused_and_left_alone():
    hasher, ids = lt.Hasher(9), np.arange(4, dtype=np.int32)
    unsigned = np.full(2, 77, np.uint32)
    for given, out, error, message in [
        (ids, ids, ValueError, "overlaps"),
        (ids[::-1], ids, ValueError, "overlaps"),
        (ids, np.empty(3, np.int32), ValueError, "shape"),
        (ids, np.empty(4, np.int16), TypeError, "int32 or uint32"),
        (["a", None], unsigned, ValueError, r"ids\[1\] is missing"),
    ]:
        with pytest.raises(error, match=message):
            hasher(given, out=out)
    assert unsigned.tolist() == [77, 77]
    with pytest.raises(TypeError, match="must be int64"):
        lt.Hasher(2**32 + 1)(ids, out=np.empty(4, np.uint32))


def test_even_a_small_call_is_profiled():
    hasher, ids = lt.Hasher(9), np.arange(10)
    hasher(ids)
    with lt.profile() as profile:
        hasher(ids)
    assert [(call.name, call.bytes) for call in profile.calls] == [("hash", 120)]
