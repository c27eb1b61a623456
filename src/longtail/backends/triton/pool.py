"""Hashing, gathering and pooling on a device."""

import numpy as np
from torch import Tensor

from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.tensors.hashing import require_recipe
from longtail.backends.tensors.pool import pool_around
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.hashing import halves, reduction
from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.table_kernels import pool_bags
from longtail.runtime.backend import Hashing, Pool


def plan_pool(
    on: Accelerator, table: Tensor, hashing: Hashing | None, id_type: np.dtype, mode: str
) -> Pool:
    (num_rows, dim), keys, padding = table.shape, None, hashing and hashing.padding
    if hashing is not None:
        require_recipe(on, hashing.recipe)
        keys = on.upload(np.array(hashing.keys, np.uint64).view(np.int64))
    (rows, panel), (words, masks) = shape_for(on, dim, 512), reduction(num_rows)

    def launch(
        table: Tensor, ids: Tensor, bounds: Tensor, factors: Tensor | None, out: Tensor,
        slots: Tensor | None,
    ) -> None:  # fmt: skip
        num_bags = len(bounds) - 1
        per_bag = ids.numel() / max(num_bags, 1)
        on.launch(
            pool_bags, on.blocks(num_bags, rows, EDGE_NS * (per_bag + 1)),
            table, ids, bounds, factors, keys, out, slots, num_bags,
            1 if keys is None else len(keys), *halves(padding or 0), *words,
            RECIPE=hashing and hashing.recipe, MASKS=masks, PADS=padding is not None,
            NATIVE=not on.is_ascend, MODE=mode, WIDTH=dim, ROWS=rows, PANEL=panel,
            UNROLL=1 if on.is_ascend or per_bag <= 2 else 4,
        )  # fmt: skip

    return pool_around(on, launch, hashing is not None)
