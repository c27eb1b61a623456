"""Turning a lookup's ids into slots, inside the kernel that pools them or on its own."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from longtail.backends.cpu.hash_kernels import INTEGER_LANES, integer_ns
from longtail.hashing.algorithms.short import BLOCK
from longtail.hashing.recipes import IDENTITY, hashes_four_bytes, integer_blocks
from longtail.hashing.reduction import reciprocal_for, slot_function
from longtail.runtime.backend import Hashing
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, stack_array, widen_loop
from longtail.runtime.tiling import plan

# Hashing runs over this many ids at a time, so that the loop is vector code for any field count.
_KEY_RUN = 512


class SlotVariant(NamedTuple):
    """The compile-time constants. Without a recipe, the ids are slots already."""

    recipe: str | None
    four_bytes: bool

    @property
    def may_be_out_of_range(self) -> bool:
        return self.recipe in (None, IDENTITY)


class SlotRule(NamedTuple):
    """The run-time arguments."""

    keys: Pointer  # [_KEY_RUN + num_fields]: the fields' keys, over and over
    num_fields: int
    num_slots: uint64
    reciprocal: uint64 | None
    is_padded: bool
    padding: int


def plan_slots(
    hashing: Hashing | None, id_type: np.dtype, num_rows: int
) -> tuple[SlotVariant, SlotRule]:
    recipe, keys, num_rows, padding = hashing or (None, (0,), num_rows, None)
    rule = SlotRule(
        np.resize(np.array(keys, np.uint64), _KEY_RUN + len(keys)), len(keys), uint64(num_rows),
        reciprocal_for(num_rows) if recipe else None, padding is not None, padding or 0,
    )  # fmt: skip
    return SlotVariant(recipe, recipe is not None and hashes_four_bytes(recipe, id_type)), rule


@helper
def _ready(value: int, key: uint64, num_slots: uint64, reciprocal: uint64 | None) -> int64:
    return int64(value)


@functools.cache
def slot_finder(variant: SlotVariant) -> Callable[..., int]:
    """`find_slots(...)` gives the number of missing ids, and notes a ready slot that is no row."""
    recipe, four_bytes = variant
    slot_of = _ready if recipe is None else slot_function(recipe, four_bytes)
    prepare, step = integer_blocks(recipe, _KEY_RUN)

    @helper
    def find_slots(
        s: SlotRule, all_ids: Pointer, begin: int, end: int, slots: Pointer, out_of_range: Pointer
    ) -> int:
        missing = strays = 0
        room = stack_array(uint64, BLOCK)
        while begin < end:
            ids, keys, found = all_ids + begin, s.keys + begin % s.num_fields, slots + begin
            size = min(step, end - begin)
            values = prepare(ids, size, room)
            for i in range(size):
                slot = slot_of(values[i], keys[i], s.num_slots, s.reciprocal)
                is_row = uint64(slot) < s.num_slots
                counts = (ids[i] != s.padding) | (s.is_padded == 0)
                is_present = is_row & counts
                found[i] = slot if is_present else -1
                missing += not is_present
                strays += (not is_row) & (slot != -1) & counts
                widen_loop(INTEGER_LANES)
            begin += step
        if out_of_range is not None and strays:
            out_of_range[0] = 1
        return missing

    return find_slots


@kernel_family
def _find_slots(variant: SlotVariant) -> Body:
    find_slots = slot_finder(variant)

    def body(
        start: int, stop: int, worker: int,
        rule: SlotRule, ids: Pointer, slots: Pointer, out_of_range: Pointer,
    ) -> None:  # fmt: skip
        find_slots(rule, ids, start, stop, slots, out_of_range)

    return body


def find_all_slots(
    variant: SlotVariant,
    rule: SlotRule,
    ids: np.ndarray,
    slots: np.ndarray,
    out_of_range: np.ndarray | None,
) -> None:
    tiles = plan(ids.size, item_ns=integer_ns(variant.recipe), item_bytes=4, align=_KEY_RUN)
    _find_slots(variant).run(tiles, rule, ids, slots, out_of_range)
