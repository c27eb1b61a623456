"""A graph in which each node has an edge to itself, as GCN and GAT want it."""

from typing import NamedTuple

import numpy as np

from longtail.runtime.arrays import INT64, index_type
from longtail.runtime.backend import Backend, Buffer, Segments
from longtail.runtime.buffers import filled
from longtail.segments.cache import cached
from longtail.segments.factoring import inherit

_BOOL = np.dtype(bool)


class Looped(NamedTuple):
    """Each row that is also a source's number ends with a new loop."""

    segments: Segments
    is_kept: Buffer  # [old edges]
    is_old: Buffer  # [new edges]
    # For each node that had loops: its new loop's position, and the old position of its last one.
    replacements: Buffer
    replaced: Buffer

    def to_new(self, on: Backend, values: Buffer, fill: float) -> Buffer:
        """From a value for each old edge to one for each new. A loop that is wholly new: `fill`."""
        out = filled(on, (len(self.is_old),), on.dtype(values), fill)
        out[self.is_old], out[self.replacements] = values[self.is_kept], values[self.replaced]
        return out

    def to_old(self, on: Backend, gradient: Buffer) -> Buffer:
        """The gradient of `to_new`."""
        out = filled(on, (len(self.is_kept),), on.dtype(gradient), 0)
        out[self.is_kept], out[self.replaced] = gradient[self.is_old], gradient[self.replacements]
        return out


def with_loops(on: Backend, segments: Segments, replaces: bool) -> Looped:
    """With `replaces` the graph's existing loops are dropped. Otherwise they stay as well."""
    return cached(on, segments, ("looped", replaces), lambda: _add(on, segments, replaces))


def _add(on: Backend, old: Segments, replaces: bool) -> Looped:
    count, rows = min(old.num_rows, old.num_sources), on.edge_rows(old)
    is_kept = old.columns != rows if replaces else filled(on, (old.num_edges,), _BOOL, True)
    dropped = on.arange(old.num_edges, index_type(old.num_edges))[~is_kept]
    owners = rows[dropped]
    is_last = filled(on, (len(dropped),), _BOOL, True)
    is_last[:-1] = owners[1:] != owners[:-1]

    growth = filled(on, (old.num_rows + 1,), INT64, 0)
    growth[1 : count + 1] = 1
    if len(dropped):
        ends = on.arange(len(dropped), INT64)[is_last] + 1
        lost = ends + 0
        lost[1:] -= ends[:-1]
        growth[owners[is_last] + 1] -= lost
    indptr = old.indptr + growth.cumsum(0)
    size, loops = old.num_edges - len(dropped) + count, indptr[1 : count + 1] - 1

    is_old = filled(on, (size,), _BOOL, True)
    is_old[loops] = False
    columns = on.empty((size,), dtype := on.dtype(old.columns))
    columns[is_old], columns[loops] = old.columns[is_kept], on.arange(count, dtype)
    segments = inherit(old, Segments(indptr, columns, old.num_sources))
    return Looped(segments, is_kept, is_old, loops[owners[is_last]], dropped[is_last])
