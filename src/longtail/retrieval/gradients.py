"""The gradient of `top_k`'s scores: gathers along the chosen pairs."""

from collections.abc import Collection
from typing import Any

import numpy as np

from longtail.runtime import dispatch
from longtail.runtime.arrays import INT64, accumulator
from longtail.runtime.backend import Aggregation, Backend, Buffer, Segments
from longtail.runtime.buffers import as_floats, as_reals, filled
from longtail.segments.gradients import aggregation_gradients

INPUTS = ("queries", "items")


def backward(
    queries: Any, items: Any, metric: str, indices: Any, gradient: Any, wanted: Collection[str]
) -> dict[str, Buffer]:
    """In the accumulator's type. The gradient at a pad is never read."""
    named = {"items": items, "queries": queries, "indices": indices, "the gradient": gradient}
    on = dispatch.backend_of(named)
    queries, items = as_floats(on, queries, "queries"), as_floats(on, items, "items")
    indices, dtype = on.read(indices, "indices"), accumulator(on.dtype(items))
    _check(on, queries, items, indices)
    gradient = as_reals(on, gradient, "the gradient", indices.shape, "of the scores")
    shapes = {"queries": tuple(queries.shape), "items": tuple(items.shape)}
    found = {name: filled(on, shapes[name], dtype, 0) for name in wanted}
    if 0 in (*indices.shape, *items.shape):
        return found
    with on.record("top_k backward", 2 * indices.shape[1] * queries.nbytes):
        # A segment for each item that was chosen, of the queries that chose it.
        rows, places = on.group_by_slot(indices.reshape(-1), len(items), None)
        pairs = Segments(places.indptr, places.columns // indices.shape[1], len(queries))
        weights = on.convert(gradient, dtype).reshape(-1)[places.columns]
        left, right = unscaled = on.convert(queries, dtype), on.convert(items[rows], dtype)
        if metric == "cosine":
            left, right = _unit_rows(on, left), _unit_rows(on, right)
        a = Aggregation(pairs, left, "sum", weights)
        if "queries" in wanted:
            part = aggregation_gradients(on, a, right, True, False)[0]
            found["queries"] = (
                _through_unit(unscaled[0], left, part) if metric == "cosine" else part
            )
        if "items" in wanted:
            on.reduce(a, part := on.empty(tuple(right.shape), dtype))
            part = _through_unit(unscaled[1], right, part) if metric == "cosine" else part
            found["items"][rows] = part
    return found


def _check(on: Backend, queries: Buffer, items: Buffer, indices: Buffer) -> None:
    """A registered operator can be given anything, and kernels trust their arrays."""
    shapes = [tuple(values.shape) for values in (queries, items, indices)]
    are_matrices = all(len(shape) == 2 for shape in shapes)
    if not are_matrices or shapes[0] != (len(indices), items.shape[1]):
        raise ValueError(f"queries, items and indices do not fit: their shapes are {shapes}")
    if on.dtype(indices) != INT64:
        raise TypeError(f"indices must be int64, not {on.dtype(indices)}")
    lowest, highest, _ = (
        (-1, -1, 0) if 0 in indices.shape else on.range_and_order(indices.reshape(-1))
    )
    if lowest < -1 or highest >= len(items):
        raise ValueError(
            f"indices go from {lowest} to {highest}, but there are {len(items):,} items; "
            "leave top_k's indices unchanged until the backward pass"
        )


def _unit_rows(on: Backend, x: Buffer) -> Buffer:
    """Scaled first, since the squares of a very long or short row would leave its type."""
    largest = abs(x[on.arange(len(x), INT64), abs(x).argmax(1)])
    scaled = x / (largest + (largest == 0))[:, None]
    return scaled / ((scaled * scaled).sum(1) ** 0.5).clip(1, None)[:, None]


def _through_unit(x: Buffer, units: Buffer, gradient: Buffer) -> Buffer:
    """A row of zeros has no direction to turn, and gets zeros."""
    across = gradient - units * (units * gradient).sum(1)[:, None]
    with np.errstate(over="ignore"):  # A length beyond the type leaves a gradient below it.
        lengths = (x * units).sum(1)
    lengths[lengths == 0] = np.inf
    return across / lengths[:, None]
