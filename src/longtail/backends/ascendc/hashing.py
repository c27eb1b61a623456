"""Hashing integers, alone or on the way to their rows of a table."""

import numpy as np
import torch
from torch import Tensor

from longtail.backends.ascendc import tiling
from longtail.backends.ascendc.launcher import Launcher, Program
from longtail.backends.ascendc.tiling import HashRule, IntegerType, Keys, PoolTiling, Recipe
from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.tensors.hashing import at_least_32_bits
from longtail.backends.tensors.pool import pool_around
from longtail.runtime.backend import Hashing, Pool

RECIPES = {"fmix64": Recipe.FMIX64, "xxh64": Recipe.XXH64}


def integer_type(values: Tensor | None) -> IntegerType:
    if values is None or values.element_size() == 8:
        return IntegerType.INT64
    return IntegerType.INT32 if values.dtype == torch.int32 else IntegerType.UINT32


def _rule(hashing: Hashing, ids: Tensor, slots: Tensor | None, keys: Keys) -> HashRule:
    return HashRule(
        RECIPES[hashing.recipe], integer_type(ids), integer_type(slots), keys, len(hashing.keys),
        hashing.keys[0], hashing.num_slots, tiling.reciprocal_of(hashing.num_slots),
    )  # fmt: skip


def hash_column(
    on: Launcher, recipe: str, key: int, num_slots: int, ids: Tensor, state: Tensor | None,
    slots: Tensor, fingerprints: Tensor | None = None, signs: Tensor | None = None,
) -> None:  # fmt: skip
    if not ids.numel():
        return
    if signs is not None:
        fingerprints = on.allocate(signs.shape, torch.int16)
    keys = Keys.NONE if state is None else Keys.OF_CROSS
    rule = _rule(Hashing(recipe, (key,), num_slots), ids, slots, keys)
    tiles = tiling.plan_hash(on.chip, ids.numel())
    on.launch(
        Program("hash.asc"), "hash", tiles.blocks, ids, state, slots, fingerprints, rule, tiles
    )
    if signs is not None and fingerprints is not None:
        signs.copy_(torch.where(fingerprints < 0, -1, 1))  # Both come from the hash's top bit.


def plan_pool(
    on: Launcher, table: Tensor, hashing: Hashing | None, id_type: np.dtype, mode: str
) -> Pool:
    (num_rows, width), keys = table.shape, None
    window, padding = (0, None) if hashing is None else (tiling.POOL_WINDOW, hashing.padding)
    hashed = Hashing("fmix64", (0,), 1) if hashing is None else hashing._replace(num_slots=num_rows)
    if len(hashed.keys) > 1:
        repeated = np.resize(np.array(hashed.keys, np.uint64), len(hashed.keys) + window)
        keys = on.upload(repeated.view(np.int64))
    panel, fold = tiling.pool_panel(width), tiling.fold_of(mode)

    def launch(
        table: Tensor, ids: Tensor, bounds: Tensor, factors: Tensor | None, out: Tensor,
        slots: Tensor | None, sizes: Tensor | None,
    ) -> None:  # fmt: skip
        if not out.numel():
            return
        hashes = None if hashing is None else slots
        ids, num_bags = at_least_32_bits(ids), len(bounds) - 1
        cores = on.chip.share(num_bags, 1, EDGE_NS * (ids.numel() / num_bags + 1)).workers
        each = -(-num_bags // cores)
        on.launch(
            Program("pool.asc", table.dtype), "pool", -(-num_bags // each),
            table, ids, keys, bounds, factors, out, hashes,
            _rule(hashed, ids, hashes, Keys.NONE if keys is None else Keys.OF_FIELDS),
            PoolTiling(
                num_bags, each, width, panel, window, fold, mode == "mean", padding is not None,
                padding or 0,
            ),
        )  # fmt: skip
        if slots is None or sizes is None:
            return
        if hashing is None:
            slots.copy_(ids.view(-1))
        elif padding is not None:
            slots.masked_fill_(on.convert(ids, np.dtype(np.int64)).view(-1) == padding, -1)
        sizes.copy_(torch.cat([sizes.new_zeros(1), (slots >= 0).cumsum(0)])[bounds].diff())

    return pool_around(on, launch, hashing is not None)
