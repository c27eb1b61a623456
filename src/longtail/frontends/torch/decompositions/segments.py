"""Reducing rows by segment. It takes a row for each member, which the kernels never make."""

import torch
from torch import Tensor

_OUT_OF_RANGE = 2**62


def failing_where(index: Tensor, is_wrong: Tensor) -> Tensor:
    """ONNX has no assertion, and counts a negative index from the end. It refuses a huge one."""
    return torch.where(is_wrong, _OUT_OF_RANGE, index)


def bincount(index: Tensor, size: int) -> Tensor:
    """How often each number below `size` occurs."""
    return index.new_zeros(size).scatter_add(0, index, torch.ones_like(index))


def segment_of_each(bounds: Tensor, members: int) -> Tensor:
    return bincount(bounds[1:], members + 1).cumsum(0)[:-1]


def reduce_rows(rows: Tensor, segments: Tensor, count: int, reduce: str) -> Tensor:
    """[count, width] by "sum", "max" or "min". The members of segment `count` are left out."""
    index, shape = segments[:, None].expand_as(rows), (count + 1, rows.shape[1])
    if reduce == "sum":  # `index_add` would be ScatterND, whose threads race in onnxruntime.
        return rows.new_zeros(shape).scatter_add(0, index, rows)[:-1]
    # The first NaN wins, or else the first of the best. An empty segment takes a row of zeros.
    size, is_nan = rows.shape[0], rows.isnan()
    keys = torch.where(is_nan, 0, rows if reduce == "max" else -rows).detach()
    best = keys.new_full(shape, -torch.inf).scatter_reduce(0, index, keys, "amax")
    places = torch.arange(size, device=rows.device)[:, None]
    ranks = torch.where(keys == best.gather(0, index), places, size)
    ranks = torch.where(is_nan, places - size, ranks)
    first = ranks.new_full(shape, size).scatter_reduce(0, index, ranks, "amin")[:-1]
    padded = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])
    return padded.gather(0, torch.where(first < 0, first + size, first))
