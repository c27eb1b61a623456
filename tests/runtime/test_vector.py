import numpy as np
import pytest
import torch

from longtail.runtime import arrays, halves
from longtail.runtime.kernel import kernel_family
from longtail.runtime.tiling import Plan
from longtail.runtime.vector import load, store


@kernel_family
def copier(in_hardware):
    def body(start, stop, worker, source, target):
        for at in range(start, stop, 8):
            store(target + at, load(source + at, 4, 2))

    return body


@pytest.mark.parametrize(
    ("dtype", "in_hardware"),
    [(torch.float16, halves._CONVERTS_FLOAT16), (torch.float16, False), (torch.bfloat16, False)],
)
def test_16_bit_floats_convert_as_torch_does(monkeypatch, dtype, in_hardware):
    monkeypatch.setattr(halves, "_CONVERTS_FLOAT16", in_hardware)

    def assert_converts(source, to):
        target, size = torch.empty(len(source), dtype=to), len(source)
        pointers = arrays.view(source, "source"), arrays.view(target, "target")
        copier(in_hardware).run(Plan(size, size, 1, False), *pointers)
        torch.testing.assert_close(target, source.to(to), rtol=0, atol=0, equal_nan=True)
        assert (target.signbit() == source.signbit())[~source.isnan()].all()

    assert_converts(torch.arange(1 << 16).to(torch.int16).view(dtype), torch.float32)
    # Every tie of either type, with its two neighbours.
    bits = np.arange(1 << 20, dtype=np.uint32)[:, None] << 12
    near_ties = (bits + np.array([0, 1, 0xFFFFFFFF], np.uint32)).ravel()
    assert_converts(torch.from_numpy(near_ties.view(np.float32)), dtype)
