"""A Hasher's calls on tensors that lie on a device."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.hash_kernels import hash_integers
from longtail.backends.triton.recipes import RECIPES
from longtail.hashing.recipes import cross_start
from longtail.hashing.reduction import reciprocal_of
from longtail.runtime import devices
from longtail.runtime.pieces import FLOAT_ADVICE

if TYPE_CHECKING:
    from longtail.hashing.hasher import Hasher

_WHOLE = 2**64  # As a number of slots, this keeps the whole hash.
_EXTRA_TYPES = {"fingerprints": torch.uint16, "signs": torch.int8}
_GPU_TILE = 1024
_ID_BYTES = 64  # In an Ascend core's buffer: the id, its slot and the temporaries between.
_ID_NS = 4
_CHECKSUM_BATCH = 1 << 24


def hash_tensors(hasher: "Hasher", given: dict[str, Any], out: Any, extra: str) -> list[Tensor]:
    """The slots of one column or of the cross of several, then the `extra` output."""
    on = devices.holding({**given, "out": out})
    columns = [checked_ids(on, hasher, ids, name) for name, ids in given.items()]
    shape = tuple(columns[0].shape)
    for name, ids in zip(given, columns, strict=True):
        if ids.shape != shape:
            raise ValueError(f"{name} has the shape {tuple(ids.shape)}, but columns[0] has {shape}")
    slot_type = torch.int32 if hasher.num_slots <= 2**31 else torch.int64
    if out is None:
        slots = on.empty(shape, slot_type)
    else:
        allowed = (slot_type, torch.uint32) if hasher.num_slots <= 2**32 else (slot_type,)
        slots = tensors.as_output(out, shape, allowed, **given)
    extras = {extra: on.empty(shape, _EXTRA_TYPES[extra])} if extra else {}
    results, recipe, key = [slots, *extras.values()], hasher.recipe, int(hasher._constants.key)
    with on.record("hash", sum(values.nbytes for values in (*columns, *results))):
        state = None
        if len(columns) > 1:
            start = (cross_start(recipe, key, len(columns)) + 2**63) % 2**64 - 2**63
            state = on.empty(shape, torch.int64).fill_(start)
            for ids in columns[:-1]:
                state = _launch(on, recipe, key, _WHOLE, ids, state, on.empty(shape, torch.int64))
        _launch(on, recipe, key, hasher.num_slots, columns[-1], state, slots, **extras)
    return results


def checked_ids(on: Accelerator, hasher: "Hasher", ids: Tensor, name: str) -> Tensor:
    if hasher.recipe not in RECIPES:
        advice = f"hash on the CPU, or use one of {', '.join(RECIPES)}"
        raise on.lacks(f"the recipe {hasher.recipe!r}", advice)
    values = integers(ids, name)
    hasher._check_integers(np.dtype(tensors.type_name(values.dtype)), name)
    return values


def integers(ids: Tensor, name: str) -> Tensor:
    if not tensors.is_integer(ids.dtype):
        advice = FLOAT_ADVICE if ids.is_floating_point() else "convert them first"
        raise TypeError(f"{name} must be integers, not {tensors.type_name(ids.dtype)}; {advice}")
    return tensors.as_input(ids, name)


def checksum(on: Accelerator, values: Tensor) -> int:
    """A sum of hashes that depends on each integer and on its place."""
    flat, total = values.reshape(-1), on.empty((), torch.int64).zero_()
    for start in range(0, len(flat), _CHECKSUM_BATCH):
        ids = integers(flat[start : start + _CHECKSUM_BATCH], "edge_index")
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
        ID_TYPE="int64" if ids.element_size() == 8 else tensors.type_name(ids.dtype),
        RECIPE=recipe, MASKS=masks, WIDE_SLOTS=slots.element_size() == 8,
        NATIVE=not on.is_ascend, TILE=tile,
    )  # fmt: skip
    return slots
