"""A large result's memory is given out again only when nothing can see it."""

import mmap

import pytest
import torch

import longtail as lt
from longtail.runtime import recycling
from longtail.runtime.arrays import FLOAT32

pytestmark = pytest.mark.skipif(not hasattr(mmap, "MADV_FREE"), reason="nothing is kept here")


@pytest.fixture(autouse=True)
def small_results_count(monkeypatch):
    monkeypatch.setattr(recycling, "_idle", {})
    monkeypatch.setattr(recycling, "_LEAST_BYTES", 1 << 16)


def test_any_view_keeps_a_result_from_being_overwritten():
    graph, x = lt.Graph.from_edges(range(999), range(999)), torch.ones(999, 32)
    first = lt.aggregate(graph, x)
    place, kept = first.data_ptr(), first[5:].T.detach()[1].numpy()
    del first
    other = lt.aggregate(graph, 2 * x)
    assert (kept == 1).all()
    del kept
    assert len(recycling._idle) == 1
    again = lt.aggregate(graph, 3 * x)
    assert again.data_ptr() == place
    assert not recycling._idle
    assert (again == 3).all()
    assert (other == 2).all()


def test_one_block_is_kept_and_only_until_another_size_is_needed():
    held = [recycling.empty((size,), FLOAT32) for size in (20_000, 30_000, 30_000)]
    del held
    assert len(recycling._idle) == 1
    other = recycling.empty((50_000,), FLOAT32)
    assert not recycling._idle
    del other
    assert list(recycling._idle) == [200_000]


def test_a_block_that_has_lost_pages_is_not_used_again():
    recycling.empty((1 << 20,), FLOAT32)
    (block,) = recycling._idle.values()
    block[1 << 21 :] = 0  # As pages read once the system has taken them.
    assert recycling.empty((1 << 20,), FLOAT32).ctypes.data != block.ctypes.data
