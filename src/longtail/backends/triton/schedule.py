"""The order in which kernels take segments."""

from typing import NamedTuple

import torch
from torch import Tensor

from longtail.backends.tensors.build import cut_hubs
from longtail.backends.tensors.memory import index_type
from longtail.backends.triton.accelerator import Accelerator
from longtail.runtime.backend import Segments

SHORT = 8  # Up to this degree a row is over before deep unrolling pays.
PIECE = 256  # A row with more edges is a hub, and is cut into pieces of this many.


class Runs(NamedTuple):
    """Runs of consecutive edges, ordered so that those of one tile end at about the same time."""

    starts: Tensor  # int64
    counts: Tensor  # int32
    rows: Tensor
    mean_count: float


class Schedule(NamedTuple):
    """The rows by degree. Each of `hubs` is a run of `pieces`, whose totals it adds in order."""

    short: Runs
    medium: Runs
    pieces: Runs
    hubs: Runs


def schedule_of(on: Accelerator, segments: Segments) -> Schedule:
    if known := segments.derived.get("schedule"):
        return known
    degrees, rows = segments.indptr.diff().sort(descending=True, stable=True)
    starts, rows = segments.indptr[rows], rows.to(index_type(segments.num_rows))
    is_hub, is_short = degrees > PIECE, degrees <= SHORT
    cuts = (degrees + (PIECE - 1)) // PIECE * is_hub
    sums = [is_hub, is_short, cuts, degrees * is_hub, degrees * is_short]
    hubs, short, pieces, hub_edges, short_edges = torch.stack([s.sum() for s in sums]).tolist()
    medium = segments.num_rows - hubs - short

    def runs(first: int, size: int, edges: int) -> Runs:
        # Copies, so that each begins on a boundary and one compiled kernel serves all graphs.
        part = slice(first, first + size)
        counts = degrees[part].to(torch.int32)
        return Runs(starts[part].clone(), counts, rows[part].clone(), edges / max(size, 1))

    cuts = cuts[:hubs]
    piece_bounds = torch.cat([cuts.new_zeros(1), cuts.cumsum(0)])
    hub, skipped, counts = cut_hubs(on, piece_bounds, pieces, degrees, PIECE)
    schedule = segments.derived["schedule"] = Schedule(
        runs(hubs + medium, short, short_edges),
        runs(hubs, medium, segments.num_edges - hub_edges - short_edges),
        Runs(starts[hub] + skipped, counts.to(torch.int32), rows[hub], PIECE),
        Runs(piece_bounds[:-1], cuts.to(torch.int32), rows[:hubs].clone(), pieces / max(hubs, 1)),
    )
    on.synchronize()  # It is kept, and the next call may be on another stream.
    return schedule
