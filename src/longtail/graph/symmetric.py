"""Kipf and Welling's weights: an edge's own, over the roots of its two ends' degrees.

The layers ask `aggregate` and `sage` for them by a `reduce` of `SYMMETRIC`. Saved programs hold
those names.
"""

from typing import NamedTuple

import numpy as np

from longtail.graph.adjacency import Adjacency
from longtail.graph.loops import Looped, with_loops
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation, Backend, Buffer, Segments
from longtail.runtime.buffers import filled
from longtail.segments.cache import cached
from longtail.segments.factoring import Factors, inherit, mark_factors
from longtail.segments.gradients import mark_constant


class Loops(NamedTuple):
    weight: float  # Of a new loop.
    replaces: bool  # A node that has loops keeps its last, and gets no new one.


SYMMETRIC: dict[str, Loops | None] = {
    "symmetric": None,
    "symmetric, one loop": Loops(1.0, True),
    "symmetric, one loop of 2": Loops(2.0, True),
    "symmetric, another loop": Loops(1.0, False),
    "symmetric, another loop of 2": Loops(2.0, False),
}


def reduction_for(loops: Loops | None) -> str:
    return next(name for name, found in SYMMETRIC.items() if found == loops)


class Normalized(NamedTuple):
    segments: Segments
    weights: Buffer
    scales: Buffer  # [nodes]: 1 / sqrt(the sum of the weights into a node), or 0 if that is 0.
    looped: Looped | None


def normalized(
    adjacency: Adjacency, edge_weights: Buffer | None, reduce: str, dtype: np.dtype
) -> Normalized:
    """For features of `dtype`. Without `edge_weights`, which are checked, the result is kept."""
    (on, segments), dtype = adjacency[:2], accumulator(dtype)
    if segments.num_rows != segments.num_sources:
        raise ValueError(
            f"GCN's normalisation needs one set of nodes, but the graph has {segments.num_sources} "
            f"sources and {segments.num_rows} destinations; use SAGEConv or GATConv"
        )

    def find() -> Normalized:
        weights = adjacency.stored_weights(edge_weights, dtype)
        found = _normalize(on, segments, weights, SYMMETRIC[reduce], dtype)
        if edge_weights is None:
            mark_constant(found.segments, found.weights)
        return found

    return cached(on, segments, (reduce, dtype), find) if edge_weights is None else find()


def _normalize(
    on: Backend, segments: Segments, weights: Buffer | None, loops: Loops | None, dtype: np.dtype
) -> Normalized:
    looped = None if loops is None else with_loops(on, segments, loops.replaces)
    if weights is None and loops is not None and loops.weight != 1:
        weights = filled(on, (segments.num_edges,), dtype, 1)
    if looped is not None and loops is not None:
        segments = looped.segments
        weights = None if weights is None else looped.to_new(on, weights, loops.weight)
    else:  # The result is cached on `segments`, so holding those would make a cycle.
        segments = cached(on, segments, "alias", lambda: _alias(segments))
    degrees = on.empty((segments.num_rows, 1), dtype)
    on.reduce(Aggregation(segments, filled(on, degrees.shape, dtype, 1), "sum", weights), degrees)
    degrees[degrees == 0] = np.inf
    with np.errstate(invalid="ignore"):
        scales = degrees[:, 0] ** -0.5
    products = scales[segments.columns] * scales[on.edge_rows(segments)]
    if weights is not None:
        return Normalized(segments, products * weights, scales, looped)
    mark_factors(segments, products, Factors(scales, scales))
    return Normalized(segments, products, scales, looped)


def _alias(segments: Segments) -> Segments:
    return inherit(segments, Segments(segments.indptr, segments.columns, segments.num_sources))


def stored_weight_gradient(on: Backend, found: Normalized, gradient: Buffer) -> Buffer:
    """From the gradient of `found.weights` to that of the weights which they were made from."""
    segments, weights, scales, looped = found
    rows, shares = on.edge_rows(segments), gradient * weights
    into, out_of = (
        on.add_by_key(ends, shares, len(scales), segments.derived.setdefault(name, {}))
        for name, ends in (("by row", rows), ("by source", segments.columns))
    )
    of_degrees = -0.5 * (into + out_of) * scales * scales
    gradient = gradient * scales[segments.columns] * scales[rows] + of_degrees[rows]
    return gradient if looped is None else looped.to_old(on, gradient)
