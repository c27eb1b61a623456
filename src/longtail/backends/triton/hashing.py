"""Hashing integers on a device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.hash_kernels import hash_integers
from longtail.backends.triton.recipes import RECIPES
from longtail.hashing.recipes import cross_start
from longtail.hashing.reduction import reciprocal_of
from longtail.runtime.backend import Hashing, lacks
from longtail.runtime.pieces import Column

_WHOLE = 2**64  # As a number of slots, this keeps the whole hash.
_GPU_TILE = 1024
_ID_BYTES = 64  # In an Ascend core's buffer: the id, its slot and the temporaries between.
_ID_NS = 4
_CHECKSUM_BATCH = 1 << 24


def require_recipe(on: Accelerator, recipe: str) -> None:
    if recipe not in RECIPES:
        advice = f"hash on the CPU, or use one of {', '.join(RECIPES)}"
        raise lacks(on, f"the recipe {recipe!r}", advice)


def hash_columns(
    on: Accelerator, hashing: Hashing, columns: Sequence[Column], slots: Tensor,
    fingerprints: Tensor | None, signs: Tensor | None, is_reused: bool,
) -> None:  # fmt: skip
    recipe, (key,), num_slots, _ = hashing
    require_recipe(on, recipe)
    ids: list[Any] = [column.pieces[0] for column in columns]
    state = None
    if len(ids) > 1:
        start = (cross_start(recipe, key, len(ids)) + 2**63) % 2**64 - 2**63
        state = on.allocate(slots.shape, torch.int64).fill_(start)
        for earlier in ids[:-1]:
            state = _launch(on, recipe, key, _WHOLE, earlier, state, torch.empty_like(state))
    _launch(on, recipe, key, num_slots, ids[-1], state, slots, fingerprints, signs)


def checksum(on: Accelerator, values: Tensor) -> int:
    flat, total = values.reshape(-1), on.allocate((), torch.int64).zero_()
    for start in range(0, len(flat), _CHECKSUM_BATCH):
        ids = flat[start : start + _CHECKSUM_BATCH]
        places = on.arange(len(ids)) + start
        total += _launch(on, "fmix64", 0, _WHOLE, ids, places, torch.empty_like(places)).sum()
    return int(total)


def halves(word: int) -> tuple[int, int]:
    """A 64-bit word as two signed numbers, which Triton takes for int32."""
    return (word + 2**31) % 2**32 - 2**31, ((word >> 32) + 2**31) % 2**32 - 2**31


def reduction(num_slots: int) -> tuple[tuple[int, ...], bool]:
    """The four words and the flag `MASKS` with which `slot_of` gives one of `num_slots`."""
    if num_slots & (num_slots - 1):
        return (*halves(num_slots), *halves(int(reciprocal_of(num_slots)))), False
    return (*halves(num_slots - 1), 0, 0), True


def _as_int32(values: Tensor) -> Tensor:
    # A contiguous tensor of one element may have any stride, which `view` would refuse.
    return values.as_strided((values.numel(),), (1,)).view(torch.int32)


def _launch(
    on: Accelerator, recipe: str, key: int, num_slots: int, ids: Tensor, state: Tensor | None,
    slots: Tensor, fingerprints: Tensor | None = None, signs: Tensor | None = None,
) -> Tensor:  # fmt: skip
    if ids.element_size() < 4:
        ids = ids.to(torch.int32)
    size, (words, masks) = ids.numel(), reduction(num_slots)
    tile = on.chip.tile(_ID_BYTES, 1 << 16) if on.chip else _GPU_TILE
    on.launch(
        hash_integers, on.blocks(size, tile, _ID_NS),
        _as_int32(ids), None if state is None else _as_int32(state), _as_int32(slots),
        None if fingerprints is None else fingerprints.view(torch.int16), signs,
        size, *halves(key), *words,
        ID_TYPE="int64" if ids.element_size() == 8 else on.dtype(ids).name,
        RECIPE=recipe, MASKS=masks, WIDE_SLOTS=slots.element_size() == 8,
        NATIVE=not on.is_ascend, TILE=tile,
    )  # fmt: skip
    return slots
