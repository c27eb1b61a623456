"""Marks on segments whose sums the host may take in another order, sharing parts between rows.

Only segments on the host are marked. Its back end finds the shared sums when it first wants them.
"""

from typing import NamedTuple

import numpy as np

from longtail.runtime.backend import Buffer, Segments

_MOST_NODES, _MOST_EDGES = 1 << 27, 1 << 29


class Factors(NamedTuple):
    """An edge's weight as its source's factor times its row's. None is 1."""

    of_sources: Buffer | None = None
    of_rows: Buffer | None = None


def check_size(segments: Segments) -> None:
    """Edges, and nodes with their sums, are numbered in 32 bits, with room for self loops."""
    nodes = max(segments.num_sources, segments.num_rows)
    if nodes > _MOST_NODES or segments.num_edges > _MOST_EDGES:
        raise ValueError(
            f"a factored graph has at most {_MOST_NODES:,} nodes and {_MOST_EDGES:,} edges, not "
            f"{nodes:,} and {segments.num_edges:,}; use the graph as it is"
        )


def mark_factored(segments: Segments) -> None:
    segments.derived["pattern"] = Segments(segments.indptr, segments.columns, segments.num_sources)


def pattern_of(segments: Segments) -> Segments | None:
    """The segments in which the shared sums are found and kept; None if these are plain."""
    return segments.derived.get("pattern")


def inherit(old: Segments, new: Segments) -> Segments:
    """Factor `new` if `old` is. An undirected graph and its transpose have one pattern."""
    if (pattern := pattern_of(old)) is not None:
        if _have_equal_rows(old, new):
            new.derived["pattern"] = pattern
        else:
            mark_factored(new)
    return new


def _have_equal_rows(one: Segments, other: Segments) -> bool:
    """Whatever the order within each."""
    if one.num_sources != other.num_sources or not np.array_equal(one.indptr, other.indptr):
        return False
    if one.columns is other.columns:
        return True
    starts = np.repeat(np.arange(one.num_rows) * one.num_sources, np.diff(one.indptr))
    return np.array_equal(np.sort(starts + one.columns), np.sort(starts + other.columns))


def mark_factors(segments: Segments, weights: Buffer, factors: Factors) -> None:
    """Note that `weights`, which are kept, are the products of these factors."""
    if pattern_of(segments) is not None:
        segments.derived["factors", id(weights)] = weights, factors


def factors_of(segments: Segments, weights: Buffer | None) -> Factors | None:
    """None if the edges have weights of their own, which no shared sum could hold."""
    if weights is None:
        return Factors()
    return segments.derived.get(("factors", id(weights)), (None, None))[1]
