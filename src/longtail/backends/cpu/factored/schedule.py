"""Which partial sums a graph shares, and the order in which a call takes them and its rows."""

from typing import NamedTuple

import numpy as np

from longtail.backends.cpu.factored.pairs import pair_up
from longtail.runtime.arrays import INT32, INT64
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer

_WRITE_COST = 4  # Of a sum, in reads.
# Rows of one length follow each other, so that their loops' ends are predicted. Sorting them only
# within windows keeps the writes near each other.
_WINDOW = 4096
TERMS_AHEAD = 24  # A kernel prefetches this far on in `columns`, which has as many spare zeros.


class Schedule(NamedTuple):
    """Steps that each add up some rows of a table, which has the sources and then the sums.

    The first steps make the table, in its order; a source's has no terms. The others make `rows`.
    """

    indptr: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
    degrees: np.ndarray  # Of `rows`, in the plain segments.
    levels: list[int]  # The ends of the table's stretches whose steps do not read each other.


@kernel
def _prune(
    start: int, count: int, worker: int,
    sources: int, pairs: Pointer, uses: Pointer, reads: Pointer, lengths: Pointer, levels: Pointer,
) -> None:  # fmt: skip
    """A sum that does not pay for its write gets no length: its readers read its parts.

    `reads` is how many rows of the table stand for a term, and `levels` how deep its sums nest.
    """
    for row in range(count):
        u, v, term = pairs[2 * row], pairs[2 * row + 1], sources + row
        if u >= 0:
            length, levels[term] = reads[u] + reads[v], max(levels[u], levels[v])
            if uses[term] * length > uses[term] + length + _WRITE_COST:
                lengths[row] = length
                levels[term] += 1
            else:
                reads[term] = length


@kernel
def _spell_out(
    start: int, steps: int, worker: int, order: Pointer, indptr: Pointer, columns: Pointer,
    sources: int, pairs: Pointer, places: Pointer, out: Pointer,
) -> None:  # fmt: skip
    """List each step's terms by their places in the table. A sum without one is opened."""
    at = 0
    for step in range(steps):
        end = at
        for edge in range(indptr[order[step]], indptr[order[step] + 1]):
            out[end], end = columns[edge], end + 1
        while at < end:
            if places[out[at]] >= 0:
                out[at], at = places[out[at]], at + 1
            else:
                pair = pairs + 2 * (out[at] - sources)
                out[at], out[end], end = pair[0], pair[1], end + 1


def make_schedule(plain: Segments) -> Schedule:
    """It depends on the segments alone: not on the machine, nor on the number of threads."""
    sources, (short, pairs) = plain.num_sources, pair_up(plain)
    size, count = short.num_sources, len(pairs)

    # Keep the sums that pay, and give them places in the table, each after those that it reads.
    terms = np.concatenate([pairs.reshape(-1), short.columns])
    uses = np.bincount(terms + 1, minlength=size + 1)[1:]
    reads, lengths, levels = np.ones(size, INT32), np.zeros(count, INT64), np.zeros(size, INT64)
    _prune.run(count, sources, pairs, uses, reads, lengths, levels)
    sums = np.flatnonzero(lengths)
    sums = sums[np.lexsort((lengths[sums], levels[sources + sums]))]
    places = np.full(size, -1, INT32)
    places[:sources], places[sources + sums] = np.arange(sources), sources + np.arange(len(sums))
    level_ends = sources + np.bincount(levels[sources + sums], minlength=1).cumsum()

    reads_before = np.concatenate([[0], reads[short.columns].cumsum()])
    row_lengths = np.diff(reads_before[short.indptr])
    rows = np.lexsort((row_lengths, np.arange(plain.num_rows) // _WINDOW))
    degrees = np.diff(plain.indptr)[rows]

    # `terms` lists every pair and then every row. The steps take some of those lists, reordered.
    bounds = np.concatenate([2 * np.arange(count), 2 * count + short.indptr])
    order = np.concatenate([sums, count + rows])
    step_lengths = np.zeros(sources + 1, INT64), lengths[sums], row_lengths[rows]
    indptr = np.concatenate(step_lengths).cumsum()
    columns = np.zeros(indptr[-1] + TERMS_AHEAD, INT32)
    _spell_out.run(len(order), order, bounds, terms, sources, pairs, places, columns)
    return Schedule(indptr, columns, rows.astype(INT32), degrees.astype(INT32), level_ends.tolist())
