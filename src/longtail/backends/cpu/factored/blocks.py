"""Dealing sources into blocks, so that those which many rows hold together share one."""

from typing import NamedTuple

import numpy as np

from longtail.backends.cpu.build import group_edges
from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer

BLOCK = 128
# A seed's companions are guessed from this many of its rows, and this many sources of each.
_SAMPLED_ROWS, _SAMPLED_SOURCES = 64, 1024


class _Search(NamedTuple):
    holders_at: Pointer  # The transposed segments.
    holders: Pointer
    begins: Pointer  # [rows]: each moves past the sources that are found to have a place.
    ends: Pointer
    columns: Pointer
    is_free: Pointer  # [sources]
    tally: Pointer  # [sources], zeros between seeds
    met: Pointer  # [sources]: those with a tally
    of_tally: Pointer  # [_SAMPLED_ROWS + 1]


@helper
def _meet(s: _Search, seed: int) -> int:
    """Tally the free sources in some of the seed's rows, and say how many there are."""
    first, met = s.holders_at[seed], 0
    degree = s.holders_at[seed + 1] - first
    samples = min(degree, _SAMPLED_ROWS)
    for i in range(samples):
        row = s.holders[first + i * degree // samples]
        edge = s.begins[row]
        while edge < min(s.ends[row], s.begins[row] + _SAMPLED_SOURCES):
            source = s.columns[edge]
            if s.is_free[source]:
                if s.tally[source] == 0:
                    s.met[met], met = source, met + 1
                s.tally[source] = min(s.tally[source] + 1, _SAMPLED_ROWS)
            else:  # Dropped, so that all the seeds together take linear time.
                s.columns[edge] = s.columns[s.begins[row]]
                s.begins[row] += 1
            edge += 1
    return met


@kernel
def _line_up(start: int, count: int, worker: int, s: _Search, seeds: Pointer, out: Pointer) -> None:
    placed = 0
    for turn in range(count):
        seed = seeds[turn]
        if not s.is_free[seed]:
            continue
        s.is_free[seed], out[placed], placed = 0, seed, placed + 1
        room = -placed % BLOCK
        met = _meet(s, seed) if room else 0
        for tally in range(_SAMPLED_ROWS + 1):
            s.of_tally[tally] = 0
        for i in range(met):
            s.of_tally[s.tally[s.met[i]]] += 1
        least = _SAMPLED_ROWS  # All above this tally fit, and `room` of those that have it.
        while least and s.of_tally[least] <= room:
            room, least = room - s.of_tally[least], least - 1
        for i in range(met):
            source = s.met[i]
            tally, s.tally[source] = s.tally[source], 0
            if tally > least or (tally == least and room):
                s.is_free[source], out[placed], placed = 0, source, placed + 1
                room -= tally == least


def line_up(segments: Segments, rows: np.ndarray, least_uses: int) -> np.ndarray:
    """The sources that have `least_uses` edges or more. Each `BLOCK` of them in turn is a block.

    The most used source that is left fills up a block with those that it meets most often.
    """
    size, columns = segments.num_sources, segments.columns
    holders = group_edges(rows, columns, segments.num_rows, size)[0]
    uses = np.diff(holders.indptr)
    is_free = uses >= least_uses
    seeds = np.argsort(-uses, kind="stable")[: is_free.sum()]
    search = _Search(
        holders.indptr, holders.columns, segments.indptr.copy(), segments.indptr[1:],
        columns.copy(), is_free.view(np.uint8), np.zeros(size, np.uint8), np.empty(size, INT64),
        np.empty(_SAMPLED_ROWS + 1, INT64),
    )  # fmt: skip
    _line_up.run(len(seeds), search, seeds, order := np.empty_like(seeds))
    return order
