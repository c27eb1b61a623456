"""Segments on a device, and the order in which kernels take them."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.tensors import index_type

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


@dataclass(frozen=True, eq=False)
class DeviceSegments:
    """`Segments`, with tensors. Kernels trust them: whoever makes one has checked them."""

    on: Accelerator
    indptr: Tensor  # int64 [rows + 1]
    columns: Tensor
    num_sources: int
    own_rows: Tensor | None = None

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        return len(self.columns)

    def degrees(self) -> Tensor:
        return self.indptr.diff()

    def edge_rows(self) -> Tensor:
        rows = self.on.arange(self.num_rows, index_type(self.num_rows))
        return rows.repeat_interleave(self.degrees(), output_size=self.num_edges)

    @functools.cached_property
    def transposed(self) -> tuple["DeviceSegments", Tensor]:
        """A segment for each source, and the position here of each of its edges."""
        indptr, positions = group(self.on, self.columns, self.num_sources)
        segments = DeviceSegments(self.on, indptr, self.edge_rows()[positions], self.num_rows)
        self.on.synchronize()  # See `schedule`.
        return segments, positions

    @functools.cached_property
    def schedule(self) -> Schedule:
        degrees, rows = self.degrees().sort(descending=True, stable=True)
        starts, rows = self.indptr[rows], rows.to(index_type(self.num_rows))
        is_hub, is_short = degrees > PIECE, degrees <= SHORT
        cuts = (degrees + (PIECE - 1)) // PIECE * is_hub
        sums = [is_hub, is_short, cuts, degrees * is_hub, degrees * is_short]
        hubs, short, pieces, hub_edges, short_edges = torch.stack([s.sum() for s in sums]).tolist()
        medium = self.num_rows - hubs - short

        def runs(first: int, size: int, edges: int) -> Runs:
            # Copies, so that each begins on a boundary and one compiled kernel serves all graphs.
            part = slice(first, first + size)
            counts = degrees[part].to(torch.int32)
            return Runs(starts[part].clone(), counts, rows[part].clone(), edges / max(size, 1))

        cuts = cuts[:hubs]
        first_piece = cuts.cumsum(0) - cuts
        hub = self.on.arange(hubs).repeat_interleave(cuts, output_size=pieces)
        skipped = (self.on.arange(pieces) - first_piece[hub]) * PIECE
        counts = (degrees[hub] - skipped).clamp(max=PIECE).to(torch.int32)
        schedule = Schedule(
            runs(hubs + medium, short, short_edges),
            runs(hubs, medium, self.num_edges - hub_edges - short_edges),
            Runs(starts[hub] + skipped, counts, rows[hub], PIECE),
            Runs(first_piece, cuts.to(torch.int32), rows[:hubs].clone(), pieces / max(hubs, 1)),
        )
        self.on.synchronize()  # It is kept, and the next call may be on another stream.
        return schedule


def group(on: Accelerator, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Row pointers for keys below `count`, and the keys' positions, in order within each key."""
    ordered, positions = keys.sort(stable=True)
    indptr = torch.searchsorted(ordered.to(torch.int64), on.arange(count + 1))
    return indptr, positions.to(index_type(len(keys)))
