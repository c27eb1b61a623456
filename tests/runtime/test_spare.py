"""Spare memory is given out again only when nothing can see it."""

import torch

from longtail.runtime.arrays import FLOAT32
from longtail.runtime.spare import Spare


def test_any_view_keeps_its_memory_from_being_reused():
    spare, shape = Spare(), (2000, 64)
    first = spare.empty(shape, FLOAT32)
    first[:], place = 1, first.ctypes.data
    kept = torch.from_numpy(first[5:].T).detach()[1]
    del first
    other = spare.empty(shape, FLOAT32)
    other[:] = 2
    assert (kept == 1).all()
    del kept
    assert spare.empty((2100, 64), FLOAT32).ctypes.data == place
    assert spare.empty((9000, 64), FLOAT32).ctypes.data != place
