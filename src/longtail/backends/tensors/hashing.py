"""Hashing columns and their crosses, a launch for each column."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.backends.tensors.device import Device
from longtail.hashing.recipes import cross_start
from longtail.runtime.backend import Hashing, unsupported
from longtail.runtime.id_columns import Column

RECIPES = ("fmix64", "xxh64", "murmur3")
_WHOLE_HASH = 2**64  # As a number of slots, this keeps the whole hash.
_CHECKSUM_BATCH = 1 << 24


def require_recipe(on: Device, recipe: str) -> None:
    if recipe not in RECIPES:
        advice = f"hash on the CPU, or use one of {', '.join(RECIPES)}"
        raise unsupported(on, f"the recipe {recipe!r}", advice)


def at_least_32_bits(ids: Tensor) -> Tensor:
    return ids.to(torch.int32) if ids.element_size() < 4 else ids


def hash_columns(
    on: Device, hashing: Hashing, columns: Sequence[Column], slots: Tensor,
    fingerprints: Tensor | None, signs: Tensor | None, is_reused: bool,
) -> None:  # fmt: skip
    recipe, (key,), num_slots, _ = hashing
    pieces: list[Any] = [column.pieces[0] for column in columns]
    *earlier, last = map(at_least_32_bits, pieces)
    state = None
    if earlier:
        start = (cross_start(recipe, key, len(columns)) + 2**63) % 2**64 - 2**63
        state = on.allocate(slots.shape, torch.int64).fill_(start)
        for ids in earlier:
            state = _crossed(on, recipe, key, ids, state)
    on.hash_column(recipe, key, num_slots, last, state, slots, fingerprints, signs)


def checksum(on: Device, values: Tensor) -> int:
    flat, total = values.reshape(-1), on.allocate((), torch.int64).zero_()
    for start in range(0, len(flat), _CHECKSUM_BATCH):
        ids = at_least_32_bits(flat[start : start + _CHECKSUM_BATCH])
        total += _crossed(on, "fmix64", 0, ids, on.arange(len(ids)) + start).sum()
    return int(total)


def _crossed(on: Device, recipe: str, key: int, ids: Tensor, state: Tensor) -> Tensor:
    hashes = on.allocate(state.shape, torch.int64)
    on.hash_column(recipe, key, _WHOLE_HASH, ids, state, hashes)
    return hashes
