"""Which way an aggregation is reduced: by whole rows, or a few of their columns at a time."""

from collections.abc import Callable

import numpy as np

from longtail.backends.cpu import factored, strips
from longtail.backends.cpu.reduce import reduce_whole_rows
from longtail.runtime import recycling
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation

# `reduce(a, out, bias=None, relu=False)`. It finishes no row until its last pass, so no product
# can be fused with it.
_ByColumns = Callable[..., None]


def by_columns(a: Aggregation) -> _ByColumns | None:
    """None if whole rows are quicker."""
    if factored.pays(a):
        return factored.reduce
    return strips.reduce if strips.pays(a) else None


def reduce_segments(a: Aggregation, out: np.ndarray) -> None:
    (by_columns(a) or reduce_whole_rows)(a, out)


def reduced(a: Aggregation, reduce: _ByColumns) -> np.ndarray:
    """In the accumulator's type."""
    out = recycling.scratch((a.segments.num_rows, a.x.shape[1]), accumulator(a.x.dtype))
    reduce(a, out)
    return out
