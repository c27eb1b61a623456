"""Which rows a batch needs, and which ranks hold them.

Each rank holds one stretch of the rows. So sorting a batch's slots both removes the duplicates and
partitions them by owner.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from longtail.frontends.torch.tensors import to_tensor
from longtail.runtime.arrays import index_type
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.buffers import filled


class Route(NamedTuple):
    distinct: Tensor  # The slots, ascending, each counted from its owner's first row.
    counts: list[int]  # How many of them each rank holds.
    inverse: Tensor  # Shaped like the slots: where each is in `distinct`, or -1.


def even_bounds(num_rows: int, num_ranks: int) -> np.ndarray:
    """Rank r holds the rows from [r] to [r + 1]."""
    return np.array([num_rows * rank // num_ranks for rank in range(num_ranks + 1)], np.int64)


def route(on: Backend, slots: Buffer, bounds: np.ndarray) -> Route:
    """Each slot is -1 or below `bounds[-1]`. Only the ranks' counts are read from a device."""
    rows, groups = on.group_by_slot(slots.reshape(-1), int(bounds[-1]), None)
    inverse = filled(on, (groups.num_sources,), index_type(groups.num_sources), -1)
    inverse[groups.columns] = on.edge_rows(groups)
    firsts = to_tensor(on.upload(bounds))
    counts = torch.searchsorted(to_tensor(rows), firsts).diff()
    distinct = to_tensor(rows) - firsts[torch.searchsorted(firsts, to_tensor(rows), right=True) - 1]
    narrow = torch.int32 if np.diff(bounds).max() <= 2**31 else torch.int64
    return Route(distinct.to(narrow), counts.tolist(), to_tensor(inverse).view(slots.shape))
