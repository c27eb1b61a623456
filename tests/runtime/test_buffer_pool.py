"""Spare memory is given out again only when nothing can see it."""

import pytest
import torch

from longtail.runtime import buffer_pool
from longtail.runtime.arrays import FLOAT32


@pytest.fixture(autouse=True)
def no_blocks(monkeypatch):
    monkeypatch.setattr(buffer_pool, "_blocks", [])
    monkeypatch.setattr(buffer_pool, "_MOST_BYTES", 1 << 22)


def test_any_view_keeps_its_memory_from_being_reused():
    first = buffer_pool.empty((2000, 64), FLOAT32)
    first[:], place = 1, first.ctypes.data
    kept = torch.from_numpy(first[5:].T).detach()[1]
    del first
    other = buffer_pool.empty((2000, 64), FLOAT32)
    other[:] = 2
    assert (kept == 1).all()
    del kept
    assert buffer_pool.empty((2100, 64), FLOAT32).ctypes.data == place
    assert buffer_pool.empty((9000, 64), FLOAT32).ctypes.data != place


def test_it_keeps_no_more_than_its_limit_and_makes_room_for_new_sizes():
    held = [buffer_pool.empty((1 << 17,), FLOAT32) for _ in range(20)]
    assert len({values.ctypes.data for values in held}) == 20
    assert 3 << 20 < sum(block.size for block in buffer_pool._blocks) <= 1 << 22
    del held
    buffer_pool.empty((1 << 19,), FLOAT32)
    assert [block.size for block in buffer_pool._blocks] == [9 << 18]
