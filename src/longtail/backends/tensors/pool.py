"""What surrounds a kernel that hashes, gathers and pools."""

from collections.abc import Callable

import torch
from torch import Tensor

from longtail.backends.tensors.build import survey
from longtail.backends.tensors.device import Device
from longtail.runtime.backend import Pool

# (table, ids, bounds, factors, out, slots), for a table that has rows. It never gets ready `slots`.
PoolKernel = Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor, Tensor | None], None]


def pool_around(on: Device, kernel: PoolKernel, hashes: bool) -> Pool:
    def pool(
        table: Tensor, ids: Tensor, bounds: Tensor, longest: int, factors: Tensor | None,
        out: Tensor, slots: Tensor | None, sizes: Tensor | None,
    ) -> bool:  # fmt: skip
        if not hashes and ids.numel():
            lowest, highest, _ = survey(on, ids.view(-1))
            if lowest < -1 or highest >= len(table):
                return False
            if slots is not None:
                slots.copy_(ids.view(-1))
        if len(table):
            kernel(table, ids, bounds, factors, out, slots if hashes else None)
        else:
            out.zero_()
        if slots is not None and sizes is not None:
            sizes.copy_(torch.cat([sizes.new_zeros(1), (slots >= 0).cumsum(0)])[bounds].diff())
        return True

    return pool
