"""Sampling kernels. Each node has a random stream of its own, so threads change nothing."""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime.backend import Segments
from longtail.runtime.kernel import Kernel, helper, kernel
from longtail.runtime.memory import Pointer, prefetch
from longtail.runtime.tiling import Plan, plan

AHEAD = 32
_ROWS_IN_A_TASK = 256
# Draws for each destination before giving up. One that is free is missed once in e**64 times.
_TRIES = 64


@helper
def _below(state: uint64, bound: int) -> tuple[uint64, int64]:
    """The stream's next state, and an exactly uniform integer below `bound`."""
    size = uint64(bound)
    while True:
        state += GOLDEN
        word = fmix64(state)
        rest = word % size
        if word - rest <= uint64(0) - size:
            return state, int64(rest)


@kernel
def _find_rows(
    start: int, stop: int, worker: int,
    indptr: Pointer, nodes: Pointer, starts: Pointer, degrees: Pointer,
) -> None:  # fmt: skip
    for i in range(start, stop):
        prefetch(indptr + nodes[min(i + AHEAD, stop - 1)])
        starts[i], degrees[i] = indptr[nodes[i]], indptr[nodes[i] + 1] - indptr[nodes[i]]


def find_rows(segments: Segments, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each node's edges start, and how many they are."""
    starts, degrees = np.empty((2, nodes.size), np.int64)
    tiles = plan(nodes.size, item_ns=8, item_bytes=24)
    _find_rows.run(tiles, segments.indptr, nodes, starts, degrees)
    return starts, degrees


def row_tasks(rows: int, edges: int, edge_ns: float) -> Plan:
    row_ns = 10 + edge_ns * edges / max(rows, 1)
    return plan(rows, item_ns=row_ns, align=_ROWS_IN_A_TASK, queued=True)


@kernel
def _choose(
    start: int, stop: int, worker: int,
    nodes: Pointer, starts: Pointer, degrees: Pointer, indptr: Pointer,
    key: uint64, replace: bool, marks: Pointer, marks_stride: int, positions: Pointer,
) -> None:  # fmt: skip
    taken = marks + worker * marks_stride  # All zero between rows.
    for row in range(start, stop):
        first, degree, count = starts[row], degrees[row], indptr[row + 1] - indptr[row]
        chosen, state = positions + indptr[row], fmix64(key ^ uint64(nodes[row]))
        if replace:
            for i in range(count):
                state, place = _below(state, degree)
                chosen[i] = first + place
        elif count == degree:
            for i in range(count):
                chosen[i] = first + i
        else:
            for i in range(count):  # Floyd's algorithm.
                last = degree - count + i
                state, place = _below(state, last + 1)
                place = last if taken[place] else place
                taken[place], chosen[i] = 1, first + place
            for i in range(count):
                taken[chosen[i] - first] = 0


@kernel
def _take(
    start: int, stop: int, worker: int, values: Pointer, positions: Pointer, out: Pointer
) -> None:
    for i in range(start, stop):
        prefetch(values + positions[min(i + 4 * AHEAD, stop - 1)])
        out[i] = values[positions[i]]


def take(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`values[positions]`, with many cache misses under way at once."""
    out = np.empty(positions.size, values.dtype)
    _take.run(plan(out.size, item_ns=4, item_bytes=12), values, positions, out)
    return out


def pointers(counts: np.ndarray) -> np.ndarray:
    indptr = np.zeros(counts.size + 1, np.int64)
    np.cumsum(counts, out=indptr[1:])
    return indptr


class Visible(NamedTuple):
    """The edges that the first rows may be sampled from, as positions among the graph's."""

    indptr: np.ndarray
    positions: np.ndarray
    sums: np.ndarray | None = None  # Of their weights, along each row.


def choose(
    streams: np.ndarray, starts: np.ndarray, degrees: np.ndarray, fanout: int, replace: bool,
    key: uint64, chooser: Kernel = _choose, *extra: Any,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """A sample of each range of positions: `(indptr, positions)`. By default it is uniform."""
    replace = replace and fanout >= 0
    if replace:
        indptr = pointers((degrees > 0) * fanout)
    else:
        indptr = pointers(degrees if fanout < 0 else np.minimum(degrees, fanout))
    positions = np.empty(indptr[-1], np.int64)
    tasks = row_tasks(streams.size, positions.size, edge_ns=5 if chooser is _choose else 30)
    marks = np.zeros((tasks.workers, degrees.max(initial=0) + 128), np.uint8)
    chooser.run(
        tasks, streams, starts, degrees, indptr, key, replace, marks, marks.shape[1], positions,
        *extra,
    )  # fmt: skip
    return indptr, positions


def choose_edges(segments: Segments, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's whole row: `(indptr, positions among the graph's edges)`."""
    return choose(nodes, *find_rows(segments, nodes), -1, False, GOLDEN)


@helper
def count_up_to(ascending: Pointer, count: int, value: Any) -> int:
    """How many of the first `count` are at most `value`."""
    at, left = 0, count
    while left > 1:
        half = left >> 1
        at += half if ascending[at + half] <= value else 0
        left -= half
    return at + (left > 0 and ascending[at] <= value)


@helper
def _holds(ascending: Pointer, count: int, value: int64) -> bool:
    found = count_up_to(ascending, count, value)
    return found > 0 and ascending[found - 1] == value


@kernel
def _mark_visible(
    start: int, stop: int, worker: int,
    indptr: Pointer, columns: Pointer, hidden_indptr: Pointer, hidden: Pointer, visible: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        first, count = hidden_indptr[row], hidden_indptr[row + 1] - hidden_indptr[row]
        for edge in range(indptr[row], indptr[row + 1]):
            visible[edge] = not _holds(hidden + first, count, columns[edge])


def visible_edges(
    segments: Segments, seeds: np.ndarray, sources: np.ndarray, rows: np.ndarray
) -> Visible:
    """The seeds' edges, without any from `sources[i]` to `seeds[rows[i]]`."""
    indptr, positions = choose_edges(segments, seeds)
    hidden_indptr = pointers(np.bincount(rows, minlength=seeds.size))
    hidden = sources[np.lexsort((sources, rows))]
    visible = np.empty(positions.size, np.uint8)
    tasks = plan(seeds.size, item_ns=2 * positions.size / max(seeds.size, 1), align=64, queued=True)
    columns = take(segments.columns, positions)
    _mark_visible.run(tasks, indptr, columns, hidden_indptr, hidden, visible)
    return Visible(pointers(visible)[indptr], positions[visible.view(bool)])


@helper
def _has_edge(indptr: Pointer, columns: Pointer, source: int64, destination: int64) -> bool:
    matches = 0  # Counted, so that the loop is vectorised.
    for at in range(indptr[destination], indptr[destination + 1]):
        matches += columns[at] == source
    return matches > 0


@kernel
def _draw_negatives(
    start: int, stop: int, worker: int,
    indptr: Pointer, columns: Pointer, num_rows: int, src: Pointer, dst: Pointer, one_type: bool,
    pairs: Pointer, num_pairs: int, key: uint64, count: int, stuck: Pointer, out: Pointer,
) -> None:  # fmt: skip
    for edge in range(start, stop):
        u, v = src[edge], dst[edge]
        state, found, misses = fmix64(fmix64(key ^ uint64(u)) ^ uint64(v)), 0, 0
        while found < count and stuck[0] < 0:
            state, node = _below(state, num_rows)
            clashes = _has_edge(indptr, columns, u, node)
            clashes |= _holds(pairs, num_pairs, u * num_rows + node)
            if one_type != 0:
                clashes |= node == u
                # The graph says whether its own edges run both ways. A held-out one may.
                if _holds(pairs, num_pairs, node * num_rows + u):
                    clashes |= not _has_edge(indptr, columns, node, u)
            if not clashes:
                out[edge * count + found] = node
                found, misses = found + 1, 0
            elif (misses := misses + 1) > _TRIES * num_rows:
                stuck[0] = edge


def draw_negatives(
    segments: Segments, src: np.ndarray, dst: np.ndarray, one_type: bool, key: uint64, count: int
) -> tuple[np.ndarray, int]:
    """Destinations that `src` has no edge to, in the graph or in the batch.

    Also an edge for which there is none, or else -1.
    """
    pairs = np.sort(src * segments.num_rows + dst)
    out, stuck = np.empty((src.size, count), np.int64), np.array([-1])
    tasks = plan(src.size, item_ns=150 * count, align=_ROWS_IN_A_TASK, queued=True)
    _draw_negatives.run(
        tasks, segments.indptr, segments.columns, segments.num_rows, src, dst, one_type,
        pairs, pairs.size, key, count, stuck, out,
    )  # fmt: skip
    return out, int(stuck[0])
