"""Replacing the pair of sources that most rows hold by its sum, again and again, in each block.

Counting every pair of a graph takes the square of each row's length. Within a block the counts
are one small matrix, and the blocks are independent. There, a source or a sum is a *term*, and a
row's terms are a *run*. Pairing the sums again across blocks saves a tenth more reads, but no time.
"""

from typing import NamedTuple

import numpy as np

from longtail.backends.cpu.build import edge_rows, group_edges
from longtail.backends.cpu.factored.blocks import BLOCK, line_up
from longtail.runtime.arrays import INT32
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, keep_loop_rolled, stack_array
from longtail.runtime.tiling import plan

_LEAST_USES = 6  # A rarer sum costs more to write than it saves.
_MOST_TERMS = 512  # Of a block: its sources and its sums.


class _Blocks(NamedTuple):
    indptr: Pointer  # Each block's edges, in the order of their rows.
    rows: Pointer
    edges: Pointer
    order: Pointer  # From `line_up`.
    places: Pointer  # Its inverse.
    first_sums: Pointer  # [blocks + 1]: the rows of `pairs` that each may fill.
    num_sources: int
    columns: Pointer  # Rewritten: an edge becomes a sum's number, or -1.
    pairs: Pointer
    scratch: Pointer  # [workers, _MOST_TERMS ** 2 + 7 * most_edges]
    most_edges: int


class _Work(NamedTuple):
    """A worker's state for one block."""

    together: Pointer  # [width, width]: how many runs hold both terms.
    width: int
    terms: Pointer  # Run r is `terms[begins[r]:ends[r]]`,
    edges: Pointer  # and came from these edges.
    begins: Pointer
    ends: Pointer
    marks: Pointer  # [runs]
    holders: Pointer  # Term t is in the runs `holders[firsts[t]:lasts[t]]`.
    firsts: Pointer
    lasts: Pointer


@helper
def _read_runs(b: _Blocks, w: _Work, edge: int, end: int) -> int:
    """Gives their number. A source that a row repeats is in its run once."""
    for term in range(BLOCK):
        w.lasts[term] = 0
    for i in range(edge, end):
        w.terms[i - edge] = term = b.places[b.columns[b.edges[i]]] % BLOCK
        w.lasts[term] += 1
    at = 0
    for term in range(BLOCK):
        w.firsts[term], w.lasts[term], at = at, at, at + w.lasts[term]
    runs, at, first = 0, 0, edge
    while edge < end:
        begin, row = at, b.rows[edge]
        if edge + 1 == end or b.rows[edge + 1] != row:
            edge += 1
            continue
        while edge < end and b.rows[edge] == row:
            term = w.terms[edge - first]
            if w.lasts[term] == w.firsts[term] or w.holders[w.lasts[term] - 1] != runs:
                w.holders[w.lasts[term]], w.terms[at], w.edges[at] = runs, term, b.edges[edge]
                w.lasts[term] += 1
                at += 1
            edge += 1
        w.begins[runs], w.ends[runs], w.marks[runs], runs = begin, at, 0, runs + 1
    w.begins[runs] = at
    return runs


@helper
def _count_pairs(w: _Work, runs: int) -> None:
    for i in range(w.width * w.width):
        w.together[i] = 0
    for run in range(runs):
        for i in range(w.begins[run] + 1, w.ends[run]):
            counts = w.together + w.terms[i] * w.width
            for j in range(w.begins[run], i):
                keep_loop_rolled()
                counts[w.terms[j]] += 1
    for u in range(BLOCK):
        for v in range(u):
            both = w.together[u * w.width + v] + w.together[v * w.width + u]
            w.together[u * w.width + v] = w.together[v * w.width + u] = both


@helper
def _highest(values: Pointer, count: int) -> tuple[int, int]:
    highest, at = np.int32(0), 0
    for i in range(count):
        highest = max(highest, values[i])
    while values[at] != highest:
        at += 1
    return int(highest), at


@helper
def _merge(w: _Work, u: int, v: int, new: int, free: int) -> None:
    """Put the term `new` in place of u and v, and list its runs in `holders` from `free` on."""
    mark = np.int32(2 * new)  # On u's runs; those that have v too then get the next number.
    for i in range(w.firsts[u], w.lasts[u]):
        w.marks[w.holders[i]] = mark
    w.firsts[new], kept = free, w.firsts[v]
    for i in range(w.firsts[v], w.lasts[v]):  # No branch, as none could be predicted.
        w.holders[kept] = w.holders[free] = run = w.holders[i]
        has_both = w.marks[run] == mark
        w.marks[run], kept, free = mark + 1, kept + 1 - has_both, free + has_both
    w.lasts[v], w.lasts[new], kept = kept, free, w.firsts[u]
    for i in range(w.firsts[u], w.lasts[u]):
        w.holders[kept] = run = w.holders[i]
        kept += w.marks[run] == mark
    w.lasts[u] = kept

    # Rewrite those runs, counting the terms that `new` meets. They no longer meet u and v there.
    counts = w.together + new * w.width
    for i in range(w.firsts[new], free):
        run = w.holders[i]
        kept = w.begins[run]
        for j in range(kept, w.ends[run]):
            keep_loop_rolled()
            w.terms[kept] = term = w.terms[j]
            counts[term] += 1
            kept += (term != u) & (term != v)
        w.terms[kept], w.ends[run] = new, kept + 1
    counts[u] = counts[v] = w.together[u * w.width + v] = w.together[v * w.width + u] = 0
    for term in range(new):
        count = counts[term]
        if count:
            term_counts = w.together + term * w.width
            term_counts[new] = count
            term_counts[u] = w.together[u * w.width + term] = term_counts[u] - count
            term_counts[v] = w.together[v * w.width + term] = term_counts[v] - count


@kernel
def _pair_up(block: int, stop: int, worker: int, b: _Blocks) -> None:
    n, first_sum = b.most_edges, b.first_sums[block]
    together = b.scratch + worker * (_MOST_TERMS * _MOST_TERMS + 7 * n)
    at = together + _MOST_TERMS * _MOST_TERMS
    w = _Work(
        together, BLOCK + b.first_sums[block + 1] - first_sum, at, at + n, at + 2 * n, at + 3 * n,
        at + 4 * n, at + 5 * n, stack_array(np.int64, _MOST_TERMS),
        stack_array(np.int64, _MOST_TERMS),
    )  # fmt: skip
    runs = _read_runs(b, w, b.indptr[block], b.indptr[block + 1])
    _count_pairs(w, runs)
    # Each term's number in the graph, and at least its highest count.
    names, bounds = stack_array(np.int64, _MOST_TERMS), stack_array(np.int32, _MOST_TERMS)
    for term in range(BLOCK):
        names[term] = b.order[block * BLOCK + term]
        bounds[term] = _highest(together + term * w.width, BLOCK)[0]
    new, free = BLOCK, b.indptr[block + 1] - b.indptr[block]
    while new < w.width:
        bound, u = _highest(bounds, new)
        if bound < _LEAST_USES:
            break
        count, v = _highest(together + u * w.width, new)
        bounds[u] = count
        if count >= max(_LEAST_USES, bound - bound // 8):  # Nearly the best is as good.
            _merge(w, u, v, new, free)
            row = first_sum + new - BLOCK
            b.pairs[2 * row], b.pairs[2 * row + 1] = names[u], names[v]
            names[new], bounds[new], new, free = b.num_sources + row, count, new + 1, free + count
    for run in range(runs):
        for i in range(w.begins[run], w.begins[run + 1]):
            b.columns[w.edges[i]] = names[w.terms[i]] if i < w.ends[run] else -1


@kernel
def _close_gaps(start: int, rows: int, worker: int, indptr: Pointer, columns: Pointer) -> None:
    begin = kept = 0
    for row in range(rows):
        for edge in range(begin, indptr[row + 1]):
            columns[kept] = column = columns[edge]
            kept += column >= 0
        begin, indptr[row + 1] = indptr[row + 1], kept


def pair_up(segments: Segments) -> tuple[Segments, np.ndarray]:
    """Shorter segments with new sources, and the [new sources, 2] earlier ones that each adds up.

    Some of the new sources are in no segment and no pair, and have the pair (-1, -1).
    """
    size, rows = segments.num_sources, edge_rows(segments)
    order = line_up(segments, rows, _LEAST_USES)
    count = -(-len(order) // BLOCK)
    places = np.full(size, count * BLOCK, INT32)  # The rest are a last block, which is left alone.
    places[order] = np.arange(len(order))
    grouped, edges = group_edges(
        rows, (places // BLOCK)[segments.columns], segments.num_rows, count + 1
    )
    # More sums than nodes would crowd the cache. The blocks share them out by their edges.
    sizes, most_sums = np.diff(grouped.indptr[:-1]), (size + segments.num_rows) // 2
    shares = np.minimum(sizes * most_sums // max(1, sizes.sum()), _MOST_TERMS - BLOCK)
    first_sums = np.concatenate([[0], shares.cumsum()])
    pairs, most_edges = np.full((first_sums[-1], 2), -1, INT32), int(sizes.max(initial=0)) + 1
    tasks = plan(count, item_ns=20 * segments.num_edges / max(count, 1), queued=True)
    indptr, columns = segments.indptr.copy(), segments.columns.astype(INT32)
    blocks = _Blocks(
        grouped.indptr, grouped.columns, edges, np.resize(order, count * BLOCK), places,
        first_sums, size, columns, pairs,
        np.empty((tasks.workers, _MOST_TERMS**2 + 7 * most_edges), INT32), most_edges,
    )  # fmt: skip
    _pair_up.run(tasks, blocks)
    _close_gaps.run(segments.num_rows, indptr, columns)
    return Segments(indptr, columns[: indptr[-1]], size + len(pairs)), pairs
