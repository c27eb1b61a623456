"""Hashing, gathering and pooling on a device."""

import numpy as np
import torch
from torch import Tensor

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.build import survey
from longtail.backends.triton.hashing import halves, reduction, require_recipe
from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.reduce import EDGE_NS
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

    def pool(
        table: Tensor, ids: Tensor, bounds: Tensor, longest: int, factors: Tensor | None,
        out: Tensor, slots: Tensor | None, sizes: Tensor | None,
    ) -> bool:  # fmt: skip
        num_bags = len(bounds) - 1
        if keys is None and ids.numel():
            lowest, highest, _ = survey(on, ids.view(-1))
            if lowest < -1 or highest >= num_rows:
                return False
            if slots is not None:
                slots.copy_(ids.view(-1))
        per_bag = ids.numel() / max(num_bags, 1)
        if num_rows:
            on.launch(
                pool_bags, on.blocks(num_bags, rows, EDGE_NS * (per_bag + 1)),
                table, ids, bounds, factors, keys, out, None if keys is None else slots, num_bags,
                1 if keys is None else len(keys), *halves(padding or 0), *words,
                RECIPE=hashing and hashing.recipe, MASKS=masks, PADS=padding is not None,
                NATIVE=not on.is_ascend, MODE=mode, WIDTH=dim, ROWS=rows, PANEL=panel,
                UNROLL=1 if on.is_ascend or per_bag <= 2 else 4,
            )  # fmt: skip
        else:
            out.zero_()
        if slots is not None and sizes is not None:
            sizes.copy_(torch.cat([sizes.new_zeros(1), (slots >= 0).cumsum(0)])[bounds].diff())
        return True

    return pool
