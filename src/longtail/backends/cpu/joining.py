"""Several lookups' `BagGradients` as those of one lookup, with no gradient copied."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longtail.runtime import buffer_pool
from longtail.runtime.arguments import address
from longtail.runtime.arrays import INT64, index_type
from longtail.runtime.backend import BagGradients
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer


class _Joined(NamedTuple):
    """As `BagGradients`, for the tables one after another."""

    bounds: np.ndarray
    slots: np.ndarray
    factors: np.ndarray | None
    origins: np.ndarray  # Where each bag's gradient begins, in values from the first table's.
    num_rows: int


@kernel
def _append(
    start: int, bags: int, worker: int,
    bounds: Pointer, slots: Pointer, first_row: int, origin: int, stride: int,
    out: _Joined, bags_before: int, ids_before: int,
) -> None:  # fmt: skip
    for bag in range(bags):
        out.origins[bags_before + bag] = origin + bag * stride
    for bag in range(1, bags + 1):
        out.bounds[bags_before + bag] = ids_before + (bag if bounds is None else bounds[bag])
    for i in range(bags if bounds is None else bounds[bags]):
        out.slots[ids_before + i] = -1 if slots[i] < 0 else slots[i] + first_row


def join(tables: Sequence[Sequence[BagGradients]]) -> _Joined:
    parts = [part for table in tables for part in table]
    bags, ids = sum([len(p.gradient) for p in parts]), sum([len(p.slots) for p in parts])
    num_rows, first, factors = sum([table[0].num_rows for table in tables]), parts[0].gradient, None
    if any(part.factors is not None for part in parts):
        factors = np.concatenate(
            [np.ones(len(p.slots), first.dtype) if p.factors is None else p.factors for p in parts]
        )
    slots, origins = (
        buffer_pool.empty((ids,), index_type(num_rows)),
        buffer_pool.empty((bags,), INT64),
    )
    out = _Joined(buffer_pool.empty((bags + 1,), INT64), slots, factors, origins, num_rows)
    out.bounds[0] = bags = ids = first_row = 0
    for table in tables:
        for bounds, slots, _, gradient, _ in table:
            origin = (address(gradient) - address(first)) // first.itemsize
            places = first_row, origin, gradient.strides[0] // first.itemsize
            _append.run(len(gradient), bounds, slots, *places, out, bags, ids)
            bags, ids = bags + len(gradient), ids + len(slots)
        first_row += table[0].num_rows
    return out
