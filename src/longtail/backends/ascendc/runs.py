"""A graph's rows as the kernels take them: a table of (start, count, row, degree)."""

from typing import NamedTuple

import torch
from torch import Tensor

from longtail.backends.ascendc.launcher import Launcher
from longtail.backends.ascendc.tiling import LARGE
from longtail.backends.tensors.build import cut_hubs
from longtail.runtime.backend import Segments


class _Runs(NamedTuple):
    rows: Tensor  # A hub's start and count are of `pieces`, and the others' of edges.
    pieces: Tensor


def runs_of(on: Launcher, segments: Segments, by_degree: bool) -> _Runs:
    """In order of falling degree, or else of row."""
    if known := segments.derived.get(key := ("runs", by_degree)):
        return known
    starts, degrees = segments.indptr[:-1], segments.indptr.diff()
    is_hub = degrees >= LARGE
    cuts = (degrees + (LARGE - 1)) // LARGE * is_hub
    piece_bounds = torch.cat([cuts.new_zeros(1), cuts.cumsum(0)])
    first_piece, num_pieces = piece_bounds[:-1], int(piece_bounds[-1])
    table = [torch.where(is_hub, first_piece, starts), torch.where(is_hub, cuts, degrees)]
    whole = torch.stack([*table, on.arange(len(degrees)), degrees], 1)
    if by_degree:
        whole = whole[degrees.sort(descending=True, stable=True).indices]

    hub, skipped, counts = cut_hubs(on, piece_bounds, num_pieces, degrees, LARGE)
    pieces = torch.stack([starts[hub] + skipped, counts, hub, torch.zeros_like(hub)], 1)
    on.synchronize()  # It is kept, and the next call may be on another stream.
    return segments.derived.setdefault(key, _Runs(whole, pieces))
