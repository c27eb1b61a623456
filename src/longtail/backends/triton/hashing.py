"""Hashing integers on a device."""

import torch
from torch import Tensor

from longtail.backends.tensors.hashing import require_recipe
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.hash_kernels import hash_integers
from longtail.hashing.reduction import reciprocal_of
from longtail.runtime.chips import HASH_NS

_ID_BYTES = 64  # In an Ascend core's buffer: the id, its slot and the temporaries between.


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


def hash_column(
    on: Accelerator, recipe: str, key: int, num_slots: int, ids: Tensor, state: Tensor | None,
    slots: Tensor, fingerprints: Tensor | None = None, signs: Tensor | None = None,
) -> None:  # fmt: skip
    require_recipe(on, recipe)
    size, (words, masks) = ids.numel(), reduction(num_slots)
    shape = on.shape("hash")
    tile = on.chip.tile(_ID_BYTES, 1 << 16) if on.chip else shape.tile
    on.launch(
        hash_integers, on.blocks(size, tile, HASH_NS),
        _as_int32(ids), None if state is None else _as_int32(state), _as_int32(slots),
        None if fingerprints is None else fingerprints.view(torch.int16), signs,
        size, *halves(key), *words,
        ID_TYPE="int64" if ids.element_size() == 8 else on.dtype(ids).name,
        RECIPE=recipe, MASKS=masks, WIDE_SLOTS=slots.element_size() == 8,
        NATIVE=not on.is_ascend, TILE=tile, warps=shape.warps,
    )  # fmt: skip
