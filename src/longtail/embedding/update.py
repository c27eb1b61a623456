"""An optimizer's step on the rows that a gradient touches."""

import hashlib
from collections.abc import Sequence

from longtail.embedding.gradients import RowGradient, UnsummedGradient, add_up
from longtail.runtime.arrays import INT64, accumulator
from longtail.runtime.backend import Aggregation, Backend, Buffer, Rates
from longtail.runtime.dispatch import host


def touched_rows(on: Backend, rows: Buffer, values: Buffer, num_rows: int) -> RowGradient:
    """A sparse gradient, checked and coalesced. One look at its rows costs far less than a sort."""
    lowest, highest, least_step = on.range_and_order(rows) if len(rows) else (0, -1, 1)
    if lowest < 0 or highest >= num_rows:
        raise ValueError(
            f"a sparse gradient names the row {lowest if lowest < 0 else highest}, "
            f"but its parameter has {num_rows} rows"
        )
    if least_step > 0:
        return RowGradient(rows, values)
    if by_slot := on.sort_slots(rows, None, num_rows):
        each, dtype = on.arange(len(rows) + 1, INT64), on.dtype(values)
        values = on.convert(values, accumulator(dtype))
        return RowGradient(*by_slot.add_up(each, None, None, values, dtype))
    distinct, groups = on.group_by_slot(rows, num_rows, None)
    return add_up(on, distinct, Aggregation(groups, values), on.dtype(values))


def rounding_key(seed: int, step: int, skipped: int) -> int:
    """For a step on a table whose first `skipped` weights other ranks hold."""
    digest = hashlib.blake2s(b"%d %d" % (seed, step), digest_size=4).digest()
    return (int.from_bytes(digest, "little") + skipped) % 2**32


def update(
    on: Backend, rule: str, rates: Rates, weight: Buffer,
    gradient: RowGradient | list[UnsummedGradient], state: Sequence[Buffer],
) -> None:  # fmt: skip
    rates = Rates._make((*map(float, rates[:-1]), rates.rounding_key))
    if isinstance(gradient, RowGradient):
        size = len(gradient.values)
    else:
        size = sum([len(part.slots) for part in gradient])
    with on.record("update rows", size * weight.nbytes // len(weight) * (3 + 2 * len(state))):
        if isinstance(gradient, RowGradient):
            on.update_rows(rule, rates, weight, gradient.rows, gradient.values, state)
        else:
            host().update_by_slot(rule, rates, weight, gradient, state)
