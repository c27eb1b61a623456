"""The gradients of an aggregation, as more primitives. All are in the accumulator's type."""

import numpy as np

from longtail.runtime.backend import Aggregation, Backend, Buffer, Segments
from longtail.segments.cache import cached
from longtail.segments.factoring import Factors, factors_of, inherit, mark_factors


def transpose(on: Backend, segments: Segments) -> tuple[Segments, Buffer]:
    """A segment for each source, and the position in `segments` of each of its edges."""

    def turn() -> tuple[Segments, Buffer]:
        sizes = segments.num_rows, segments.num_sources
        turned, positions = on.group_edges(on.edge_rows(segments), segments.columns, *sizes, False)
        return inherit(segments, turned), positions

    return cached(on, segments, "transposed", turn)


def mark_constant(segments: Segments, weights: Buffer) -> None:
    """Backward passes may then keep these weights in the transpose's order."""
    segments.derived["constant weights", id(weights)] = weights


def _transposed_weights(on: Backend, segments: Segments, weights: Buffer) -> Buffer:
    (transposed, positions), key = transpose(on, segments), ("constant weights", id(weights))
    if key not in segments.derived:
        return weights[positions]
    turned = cached(on, transposed, key, lambda: weights[positions])
    if (factors := factors_of(segments, weights)) is not None:
        mark_factors(transposed, turned, Factors(factors.of_rows, factors.of_sources))
    return turned


def row_scales(on: Backend, segments: Segments, reduce: str, dtype: np.dtype) -> Buffer | None:
    """What "mean" or "gcn" multiplies each segment's sum by."""
    if reduce not in ("mean", "gcn"):
        return None
    key = int(reduce == "gcn"), dtype
    return cached(on, segments, key, lambda: on.row_scales(segments, *key))


def aggregation_gradients(
    on: Backend, a: Aggregation, gradient: Buffer, of_rows: bool, of_weights: bool
) -> tuple[Buffer | None, Buffer | None]:
    """The gradients of `a.x` as gathered, and of the edges' weights, if they are asked for."""
    segments, dtype, rows, weights, winners = a.segments, on.dtype(gradient), None, None, None
    scales = row_scales(on, segments, a.reduce, dtype)
    if a.reduce in ("max", "min") and (of_rows or of_weights):
        winners = on.winners(a)
    if of_rows:
        transposed, positions = transpose(on, segments)
        if winners is not None:
            rows = on.scatter_winners(transposed, positions, gradient, winners, a.weights)
        else:
            factors = None if a.weights is None else _transposed_weights(on, segments, a.weights)
            if scales is not None:
                key = ("edge scales", a.reduce, dtype)
                shares = cached(on, transposed, key, lambda: scales[transposed.columns])
                mark_factors(transposed, shares, Factors(of_sources=scales))
                factors = shares if factors is None else factors * shares
            rows = on.empty((segments.num_sources, gradient.shape[1]), dtype)
            on.reduce(Aggregation(transposed, gradient, "sum", factors), rows)
    if of_weights:
        weights = on.edge_dot(segments, a.x, gradient, scales, winners)
    return rows, weights
