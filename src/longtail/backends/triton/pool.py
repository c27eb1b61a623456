"""Hashing, gathering and pooling on a device."""

import functools
from typing import Any

import numpy as np
from torch import Tensor

from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.tensors.hashing import require_recipe
from longtail.backends.tensors.pool import pool_around
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.hashing import halves, reduction
from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.table_kernels import find_slots, pool_bags
from longtail.runtime.backend import Hashing, Pool

_SLOT_TILE = 512


@functools.lru_cache(maxsize=1024)
def _rule(
    on: Accelerator, hashing: Hashing | None, num_rows: int
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and constants that tell a kernel how ids find their slots."""
    keys, padding = None, hashing and hashing.padding
    if hashing is not None:
        require_recipe(on, hashing.recipe)
        keys = on.upload(np.array(hashing.keys, np.uint64).view(np.int64))
    words, masks = reduction(num_rows)
    numbers = 1 if keys is None else len(keys), *halves(padding or 0), *words
    constants = {"RECIPE": hashing and hashing.recipe, "MASKS": masks, "PADS": padding is not None}
    return (keys, *numbers), constants | {"NATIVE": not on.is_ascend}


def write_slots(
    on: Accelerator, ids: Tensor, hashing: Hashing | None, num_rows: int, slots: Tensor
) -> None:
    (rule, constants), size = _rule(on, hashing, num_rows), len(slots)
    blocks = on.blocks(size, _SLOT_TILE)
    on.launch(find_slots, blocks, ids, slots, size, *rule, **constants, TILE=_SLOT_TILE)


def plan_pool(
    on: Accelerator, table: Tensor, hashing: Hashing | None, id_type: np.dtype, mode: str
) -> Pool:
    num_rows, dim = table.shape
    rule, constants = _rule(on, hashing, num_rows)

    def launch(
        table: Tensor, ids: Tensor, bounds: Tensor, factors: Tensor | None, out: Tensor,
        slots: Tensor | None, sizes: Tensor | None,
    ) -> None:  # fmt: skip
        # No load may pass a store, so one inside the loop would leave a single row in flight.
        if slots is not None and not on.is_ascend:
            write_slots(on, ids, hashing, num_rows, slots)
            slots = None
        num_bags, shape = len(bounds) - 1, on.shape("lookup")
        per_bag, (rows, panel) = ids.numel() / max(num_bags, 1), shape_for(on, dim, shape.tile)
        on.launch(
            pool_bags, on.blocks(num_bags, rows, EDGE_NS * (per_bag + 1)),
            table, ids, bounds, factors, out, slots, sizes, num_bags, *rule,
            **constants, MODE=mode, WIDTH=dim, ROWS=rows, PANEL=panel,
            UNROLL=1 if on.is_ascend or per_bag <= 2 else shape.unroll, warps=shape.warps,
        )  # fmt: skip

    return pool_around(on, launch, hashing is not None)
