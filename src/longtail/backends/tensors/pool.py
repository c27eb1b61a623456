"""What surrounds a kernel that hashes, gathers and pools."""

from collections.abc import Callable

from torch import Tensor

from longtail.backends.tensors.device import Device
from longtail.runtime.backend import Pool

# (table, ids, bounds, factors, out, slots, sizes), for a table that has rows.
_PoolKernel = Callable[
    [Tensor, Tensor, Tensor, Tensor | None, Tensor, Tensor | None, Tensor | None], None
]


def pool_around(on: Device, kernel: _PoolKernel, hashes: bool) -> Pool:
    def pool(
        table: Tensor, ids: Tensor, bounds: Tensor, longest: int, factors: Tensor | None,
        out: Tensor, slots: Tensor | None, sizes: Tensor | None,
    ) -> bool:  # fmt: skip
        if not hashes and ids.numel():
            lowest, highest, _ = on.range_and_order(ids.view(-1))
            if lowest < -1 or highest >= len(table):
                return False
        if len(table):
            kernel(table, ids, bounds, factors, out, slots, sizes)
            return True
        for values, nothing in [(out, 0), (slots, -1), (sizes, 0)]:
            if values is not None:
                values.fill_(nothing)
        return True

    return pool
