"""A table's gradient on NVIDIA, in a few launches and without a look at the rows' counts.

A graph's schedule is worth its sort by degree because it is kept. A batch is used once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from longtail.backends.tensors.build import check_batch
from longtail.backends.tensors.memory import index_type
from longtail.backends.triton import sorting_kernels as kernels
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.lanes import shape_for
from longtail.backends.triton.pool import write_slots
from longtail.backends.triton.scan import MOST_SPANS, TILE, spans_of
from longtail.runtime.backend import Hashing

CHUNK = 128  # A hot row's occurrences are first added in aligned runs of this many, side by side.


@dataclass(frozen=True)
class _Sorted:
    on: Accelerator
    slots: Tensor
    ordered: Tensor
    positions: Tensor  # Where each of `ordered` lies among `slots`.
    counts: Tensor  # The rows that begin in each span of `ordered`.
    read_counts: Callable[[], list[int]]

    def add_up(
        self, bounds: Tensor, factors: Tensor | None, divisors: Tensor | None, gradient: Tensor,
        dtype: np.dtype,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        on, size, (num_bags, width) = self.on, len(self.slots), gradient.shape
        touched, chunks = sum(self.read_counts()), size // CHUNK
        rows, starts = on.allocate((touched,), torch.int64), on.allocate((touched,), torch.int64)
        values = on.empty((touched, width), dtype)
        if not touched:
            return rows, values
        bags = on.allocate((size,), index_type(num_bags))
        is_weighted = factors is not None or divisors is not None
        weights = on.allocate((size,), gradient.dtype) if is_weighted else None
        spans, span = spans_of(size)
        on.launch(
            kernels.place_rows, spans,
            self.ordered, self.positions, self.counts, bounds, factors, divisors,
            rows, starts, bags, weights, size, span, num_bags, (num_bags - 1).bit_length(),
            SPANS=MOST_SPANS, TILE=TILE, warps=8,
        )  # fmt: skip
        totals = on.allocate((chunks + 1, width), gradient.dtype)  # One more, to have an address.
        height, panel = shape_for(on, width, 512)
        shape = {"WIDTH": width, "ROWS": height, "PANEL": panel, "CHUNK": CHUNK, "UNROLL": 8}
        on.launch(
            kernels.add_chunks, on.blocks(chunks, height),
            gradient, bags, weights, self.ordered, totals, chunks, **shape,
        )  # fmt: skip
        on.launch(
            kernels.add_rows, on.blocks(touched, height),
            gradient, bags, weights, totals, starts, values, touched, size, **shape,
        )  # fmt: skip
        return rows, values


def sort_slots(
    on: Accelerator, ids: Tensor, hashing: Hashing | None, num_rows: int
) -> _Sorted | None:
    if on.is_ascend or not (size := ids.numel()):
        return None
    check_batch(on, ids)
    with on.record("sort slots", ids.nbytes):
        slots = on.allocate((size,), index_type(num_rows))
        write_slots(on, ids, hashing, num_rows, slots)
        ordered, positions = slots.sort(stable=True)
        spans, span = spans_of(size)
        counts = on.allocate((spans,), torch.int32)
        on.launch(kernels.count_rows, spans, ordered, counts, size, span, TILE=TILE, warps=8)
        return _Sorted(on, slots, ordered, positions, counts, on.read_later(counts))
