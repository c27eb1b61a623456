"""`resize`: which embedding layers can grow, and what changes in them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from longtail.frontends.torch.table_growth import plan_growth
from longtail.frontends.torch.table_state import state_of
from longtail.frontends.torch.tools import is_in_fsdp
from longtail.hashing.slot_table import check_growth
from longtail.runtime.concurrency import uninterrupted

_MOST_SLOTS = 2**63
_REFUSAL = "resize cannot grow"


def resize(layer: Any, capacity: int) -> None:
    addressing, hasher = layer._lookup.addressing, layer.hasher
    if addressing.has_table:
        hasher._refuse_if_served("resize")
        hasher._grow(capacity)  # Which asks each of its layers for a `plan`.
    elif addressing.is_identity:
        capacity = check_growth(capacity, layer.num_embeddings, _MOST_SLOTS)
        larger = replace(addressing, hasher=replace(hasher, num_slots=capacity))
        with uninterrupted(), state_of(layer._plain_weight(_REFUSAL)).lock:
            plan(layer, capacity, set())()
            layer._lookup = layer._lookup.replace(addressing=larger)
    else:
        raise ValueError(
            f"{_REFUSAL} a layer on {hasher}: with more slots, ids would hash to other rows; "
            'use a SlotTable, or recipe="identity" for ids that are dense'
        )


def plan(layer: Any, capacity: int, done: set[int]) -> Callable[[], None]:
    """See `Observer._plan_growth`."""
    weight = layer._plain_weight(_REFUSAL)
    if is_in_fsdp(layer) or state_of(weight).sharded_by:
        raise ValueError(
            f"{_REFUSAL} a sharded weight, whose rows would move between the ranks; "
            "resize a layer that holds the whole table, and shard that"
        )
    check_growth(capacity, len(weight), _MOST_SLOTS)  # A layer that shares it may have grown it.
    is_due = len(weight) < capacity and id(weight) not in done
    done.add(id(weight))
    grow = plan_growth(weight, capacity, layer._draw) if is_due else None

    def change() -> None:
        if grow:
            grow()
        layer.num_embeddings = capacity
        layer._lookup.addressing.plans.clear()

    return change
