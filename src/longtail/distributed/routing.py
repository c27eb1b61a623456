"""Which rows a batch needs, and which ranks hold them.

Each rank holds one stretch of the rows. So sorting a batch's slots both removes the duplicates and
partitions them by owner.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from longtail.backends.cpu.build import index_type
from longtail.backends.cpu.grouping import group_by_slot
from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan


class Route(NamedTuple):
    """`wanted` and `places` are arrays, or tensors if the slots were."""

    wanted: Any  # The distinct slots, rising, each counted from its owner's first row.
    counts: list[int]  # How many of them each rank holds.
    places: Any  # Shaped like the slots: where each is in `wanted`, or -1.


def even_bounds(num_rows: int, num_ranks: int) -> np.ndarray:
    """Rank r holds the rows from [r] to [r + 1]."""
    return np.array([num_rows * rank // num_ranks for rank in range(num_ranks + 1)], np.int64)


@kernel
def _number(
    start: int, stop: int, worker: int, indptr: Pointer, positions: Pointer, places: Pointer
) -> None:
    for group in range(start, stop):
        for at in range(indptr[group], indptr[group + 1]):
            places[positions[at]] = group


def route(slots: np.ndarray, bounds: np.ndarray) -> Route:
    """`slots` are contiguous, and each is -1 or below `bounds[-1]`."""
    rows, groups = group_by_slot(slots.reshape(-1), int(bounds[-1]))
    places = np.full(slots.shape, -1, index_type(slots.size))
    tiles = plan(rows.size, item_ns=2 * slots.size / max(rows.size, 1), item_bytes=16)
    _number.run(tiles, groups.indptr, groups.columns, places)
    counts = np.diff(np.searchsorted(rows, bounds))
    wanted = (rows - np.repeat(bounds[:-1], counts)).astype(index_type(np.diff(bounds).max()))
    return Route(wanted, counts.tolist(), places)


def route_on_device(on: Accelerator, slots: Tensor, bounds: np.ndarray) -> Route:
    """`route`, for a tensor. Only the ranks' counts are read back."""
    distinct, places = torch.unique(slots, return_inverse=True)
    rows, firsts = distinct.to(torch.int64), tensors.upload(on, bounds)
    cuts = torch.searchsorted(rows, firsts)
    counts = cuts.diff()
    missing, *listed = torch.cat([cuts[:1], counts]).tolist()  # Slot -1 sorts first, if it occurs.
    wanted = rows[missing:] - firsts[:-1].repeat_interleave(counts, output_size=sum(listed))
    return Route(
        wanted.to(tensors.index_type(np.diff(bounds).max() - 1)),
        listed,
        (places - missing).to(tensors.index_type(slots.numel())),
    )
