import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.hashing import distinct, reference
from longtail.hashing.unique_kernels import TILE

SIZE = 5 * TILE + 77
RANDOM = np.random.default_rng(0)
LARGE = {
    "zipf": RANDOM.zipf(1.1, SIZE),
    "all distinct": RANDOM.permutation(SIZE) << 32,
    "all one": np.zeros(SIZE, np.int64),
    "whole tiles": RANDOM.integers(-TILE, TILE, 4 * TILE),
}


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture(autouse=True)
def _poisoned_buffers(monkeypatch):
    monkeypatch.setattr(distinct.arrays, "empty", lambda shape, dtype: np.full(shape, 123, dtype))


@given(st.lists(st.sampled_from([0, -1, 2**63 - 1, -(2**63), 2**32]) | st.integers(-99, 99)))
def test_few_ids(values):
    ids = np.array(values, np.int64)
    assert_same(lt.unique(ids), reference.unique(ids))
    if ids.size:
        assert_same(distinct.partitioned(ids), reference.unique(ids))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", LARGE)
def test_many_ids(set_threads, kind, threads):
    set_threads(threads)
    ids = LARGE[kind]
    values, inverse, counts = lt.unique(ids)
    codes, levels = pd.factorize(ids)
    assert_same((values, inverse, counts), (levels, codes, np.bincount(codes)))
    assert_same(distinct.plain(ids), (values, inverse, counts))


@pytest.mark.parametrize("num_slots", [1, 1000, 2**22 + 1])
def test_slots_are_partitioned_by_their_own_bits(num_slots):
    slots = reference.slots(LARGE["zipf"], num_slots)
    slots[::50] = -1
    assert_same(distinct.distinct(slots, num_slots=num_slots), reference.unique(slots))


def test_types_and_shapes_are_kept():
    wide = np.array([[2**64 - 1, 3], [3, 2**63]], np.uint64).T
    for ids in (wide, np.array([-1, 5, -1], np.int32), np.array(7)):
        assert_same(lt.unique(ids), reference.unique(ids))
    values, inverse, counts = lt.unique(torch.tensor([[4, 2], [4, 4]]))
    assert torch.equal(values[inverse], torch.tensor([[4, 2], [4, 4]]))
    assert counts.tolist() == [3, 1]
    assert lt.unique(pa.chunked_array([[9, 1], [9]]))[0].tolist() == [9, 1]
    assert [part.size for part in lt.unique([])] == [0, 0, 0]


def test_text_and_missing_values_go_through_as_ids():
    with pytest.raises(TypeError, match="as_ids"):
        lt.unique(["a"])
    with pytest.raises(ValueError, match=r"ids\[1\] is missing"):
        lt.unique([1, None])
