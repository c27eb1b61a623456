"""The hash and the lookup. tests/devices has more, which `--backend ascendc` runs on the model."""

import numpy as np
import pytest
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import longtail as lt
from ascendc.inputs import exactly, normal, random_ids
from longtail.backends.ascendc import tiling
from longtail.embedding import reference as bags
from longtail.hashing import reference


def launches(npu):
    return npu.ascendc.hardware.launches()


def unhashed(hashes):
    """The ids whose fmix64 is these."""
    h = np.array(hashes, np.uint64)
    for factor in (0xC4CEB9FE1A85EC53, 0xFF51AFD7ED558CCD):
        h = (h ^ (h >> 33)) * np.uint64(pow(factor, -1, 2**64))
    return (h ^ (h >> 33)).view(np.int64)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_every_kind_of_tail_on_one_core_and_on_several(npu, dtype):
    block, hasher = tiling.plan_hash(npu.chip, 10**9).block_size, lt.Hasher(10**6 + 3, seed=5)
    for size in [1, 3, 4, 7, 8, 9, 63, 65, block - 1, block, block + 1, 3 * block, 41_003]:
        ids = random_ids(size, dtype)
        space = torch.full((size + 2,), 7, dtype=torch.int32)
        hasher(torch.from_numpy(ids), out=space[1:-1])
        assert space.tolist() == [7, *reference.slots(ids, 10**6 + 3, 5), 7]
    assert [launch.blocks for launch in launches(npu)] == [1] * 12 + [4]


@settings(max_examples=25)
@given(bits=st.integers(2, 63), data=st.data())
def test_the_remainder_is_exact_next_to_multiples_of_any_slot_count(npu, bits, data):
    slots = data.draw(st.integers(2 ** (bits - 1), 2**bits))
    top = (2**64 - 1) // slots
    multiples = [0, 1, 2, top - 1, top, *(top * k // 97 for k in range(97))]
    hashes = [(k * slots + step) % 2**64 for k in multiples for step in (-1, 0, 1)] + [2**64 - 1]
    found = lt.Hasher(slots)(torch.from_numpy(unhashed(hashes)))
    assert found.tolist() == [h % slots for h in hashes]


def test_slot_counts_next_to_a_limbs_bounds(npu):
    ids = random_ids(200)
    for slots in [2**bits + step for bits in (12, 13, 25, 26, 38, 51, 52) for step in (-1, 1)]:
        assert lt.Hasher(slots)(torch.from_numpy(ids)).tolist() == list(reference.slots(ids, slots))


def test_xxh64_is_its_authors(npu):
    ids, seed = np.concatenate([[0, -1, -(2**63)], random_ids(99)]), 2**64 - 3
    found = lt.Hasher(2**63, recipe="xxh64", seed=seed)(torch.from_numpy(ids))
    assert found.tolist() == [xxhash.xxh64_intdigest(i.tobytes(), seed) % 2**63 for i in ids]


@pytest.mark.parametrize("recipe", ["fmix64", "xxh64"])
def test_crosses_and_fingerprints_over_several_tiles(npu, recipe):
    hasher, ids = lt.Hasher(10**12 + 39, recipe=recipe, seed=2), random_ids(5001)
    tensor = torch.from_numpy(ids)
    np.testing.assert_array_equal(hasher.cross(tensor, ~tensor), hasher.cross(ids, ~ids))
    np.testing.assert_equal(
        [part.numpy() for part in hasher.with_fingerprints(tensor)], hasher.with_fingerprints(ids)
    )


@pytest.mark.parametrize(
    ("mode", "width", "dtype", "tolerance"),
    [
        ("sum", 1, torch.float32, 1e-4),
        ("max", 257, torch.float32, 1e-6),
        ("mean", 17, torch.float16, 1e-3),
        ("mean", 256, torch.bfloat16, 8e-3),
    ],
)
def test_bags_of_any_length_across_windows_and_cores(npu, mode, width, dtype, tolerance):
    bounds = np.cumsum([0, 0, 1, 16, 17, 32, 33, 300, 0, 257, 2, 0])
    ids, table, factors = (
        random_ids(bounds[-1]),
        normal(101, width, dtype=dtype),
        normal(bounds[-1]),
    )
    factors = factors.to(dtype)
    out = lt.embedding_bag(
        table.requires_grad_(), torch.from_numpy(ids), torch.from_numpy(bounds[:-1]),
        hasher=lt.Hasher(101), mode=mode, per_sample_weights=factors,
    )  # fmt: skip
    assert [(launch.kernel, launch.blocks) for launch in launches(npu)] == [("longtail_pool", 4)]
    problem = exactly(table), reference.slots(ids, 101), bounds, mode, exactly(factors)
    np.testing.assert_allclose(exactly(out), bags.embedding_bag(*problem), tolerance, tolerance)
    out.backward(upstream := normal(*out.shape, dtype=dtype))
    expected = bags.gradients(*problem, exactly(upstream))[0]
    np.testing.assert_allclose(exactly(table.grad.to_dense()), expected, 10 * tolerance, 1e-3)


@pytest.mark.parametrize(("recipe", "fields"), [("fmix64", 7), ("xxh64", 300)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_fields_and_padding_match_the_cpu(npu, recipe, fields, dtype):
    ids = torch.from_numpy(random_ids(2100) % 9 - 4).to(dtype).view(-1, fields)
    hasher = lt.Hasher(1009, recipe=recipe)
    layer = lt.nn.HashedEmbeddingBag(hasher, 3, fields=fields, padding_id=-2)
    out = layer(ids)
    out.sum().backward()
    with npu.uninstalled():
        twin = lt.nn.HashedEmbeddingBag(hasher, 3, fields=fields, padding_id=-2)
        twin.load_state_dict(layer.state_dict())
        expected = twin(ids)
        expected.sum().backward()
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(layer.weight.grad.to_dense(), twin.weight.grad.to_dense())
