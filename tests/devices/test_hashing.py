import numpy as np
import pytest
import torch

import longtail as lt
from longtail.backends.triton import accelerator
from longtail.hashing import reference

RECIPES = ["fmix64", "xxh64", "murmur3"]
EDGES = [0, 1, -1, 42, 2**31 - 1, 2**31, 2**32 - 1, 2**32, -(2**31), 2**63 - 1, -(2**63)]
IDS = np.concatenate([EDGES, np.random.default_rng(0).integers(-(2**63), 2**63, 1030)])


def assert_same(device, found, expected):
    found = device.get(found)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("num_slots", [1, 3, 1 << 20, 2**31, 2**31 + 1, 2**63 - 25, 2**63])
def test_slots_are_the_cpus_to_the_bit(device, recipe, num_slots):
    hasher = lt.Hasher(num_slots, recipe=recipe, seed=0xFEDCBA98)
    assert_same(device, hasher(device.put(IDS)), hasher(IDS))


@pytest.mark.parametrize("size", [1023, 1024, 1025, 5 * 1024 + 7])
def test_whole_tiles_and_the_last_one_when_blocks_take_several(device, monkeypatch, size):
    monkeypatch.setattr(accelerator, "_MOST_BLOCKS", 2)
    ids = np.resize(IDS, size) + np.arange(size).astype(IDS.dtype)
    assert_same(device, lt.Hasher(1 << 20)(device.put(ids)), reference.slots(ids, 1 << 20))


@pytest.mark.parametrize("bits", range(5, 64, 8))
def test_any_size_and_seed_match_the_reference(device, bits):
    rng = np.random.default_rng(bits)
    num_slots, seed = int(rng.integers(1, 2**bits)), int(rng.integers(2**64, dtype=np.uint64))
    slots, fingerprints = lt.Hasher(num_slots, seed=seed).with_fingerprints(device.put(IDS[:999]))
    assert_same(device, slots, reference.slots(IDS[:999], num_slots, seed))
    assert_same(device, fingerprints, reference.fingerprints(IDS[:999], seed))


@pytest.mark.parametrize("recipe", RECIPES)
def test_fingerprints_signs_and_crosses(device, recipe):
    hasher, ids = lt.Hasher(10**6 + 3, recipe=recipe, seed=7), IDS[:77]
    for method in (hasher.with_fingerprints, hasher.with_signs):
        for found, expected in zip(method(device.put(ids)), method(ids), strict=True):
            assert_same(device, found, expected)
    columns = ids, ids[::-1], ids + 5
    assert_same(device, hasher.cross(*map(device.put, columns)), hasher.cross(*columns))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"])
def test_integers_are_widened_by_value(device, dtype):
    ids = IDS[:50].astype(dtype)
    assert_same(device, lt.Hasher(1 << 40)(device.put(ids)), reference.slots(ids, 1 << 40))


def test_any_shape_and_stride(device):
    hasher, ids = lt.Hasher(1000), IDS[:60].reshape(3, 4, 5)
    for pick in [
        lambda v: v.swapaxes(0, 2),
        lambda v: v[1:, ::2],
        lambda v: v[:0],
        lambda v: v[1, 1, 1, ...],
        lambda v: v[1:2, 2, 3],
    ]:
        assert_same(
            device, hasher(pick(device.put(ids))), reference.slots(np.array(pick(ids)), 1000)
        )


def test_out(device):
    ids, space = device.put(IDS[:9]), device.put(np.full(11, 7, np.uint32))
    out = space[1:10]
    assert lt.Hasher(2**32)(ids, out=out) is out
    assert device.get(space).tolist() == [7, *reference.slots(IDS[:9], 2**32), 7]


def test_refusals(device):
    hasher, ids = lt.Hasher(2**40), device.put(IDS[:8])
    for call, error, words in [
        (lambda: hasher(ids.float()), TypeError, "must be integers or text, not float32"),
        (lambda: hasher(ids, out=ids), ValueError, "overlaps ids"),
        (lambda: hasher(ids, out=ids.int()), TypeError, "out must be int64"),
        (lambda: hasher(ids, out=ids[1:].clone()), ValueError, r"shape \(8,\)"),
        (lambda: hasher(ids[:4], out=ids.clone()[::2]), ValueError, "contiguous"),
        (lambda: hasher(ids, out=IDS[:8].copy()), ValueError, "out is a ndarray on the host"),
        (lambda: hasher.cross(ids, ["a"] * 8), ValueError, r"columns\[1\] is a list on the host"),
        (lambda: hasher.cross(ids, ids[1:]), ValueError, r"columns\[1\] has the shape"),
        (lambda: lt.Hasher(9, id_dtype="int64")(ids.int()), TypeError, "narrower"),
        (lambda: lt.Hasher(9, recipe="spark")(ids), ValueError, "'spark' does not run on"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_profile_sees_the_call(device):
    with lt.profile() as profile:
        lt.Hasher(9)(device.put(np.arange(10), torch.int64))
    assert [(call.name, call.bytes) for call in profile.calls] == [("hash", 120)]


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.uint64])
def test_identity_checks_the_range(device, dtype):
    hasher, ids = lt.Hasher(50, recipe="identity"), np.array([[0, 49], [7, 7]], dtype)
    assert_same(device, hasher(device.put(ids)), ids.astype(np.int32))
    weight = np.arange(400, dtype=np.float32).reshape(50, 8)
    layer = lt.nn.HashedEmbeddingBag(hasher, 8, mode="sum", padding_id=7, device=device.on.device)
    layer.load_state_dict({"weight": device.put(weight)})
    expected = np.stack([weight[0] + weight[49], 0 * weight[0]])
    assert_same(device, layer(device.put(ids)), expected)
    for stray in np.array([50, -1]).astype(dtype):
        ids[1, 0] = stray
        for call in (hasher, layer):
            with pytest.raises(ValueError, match=rf"ids\[1, 0\] is {stray}, but the recipe"):
                call(device.put(ids))
