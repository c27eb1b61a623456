"""`top_k`: its checks and its forward pass."""

from typing import Any

import numpy as np

from longtail.graph.operators import check_devices
from longtail.graph.structure import Graph
from longtail.runtime import dispatch
from longtail.runtime.arrays import INT64, accumulator, convert, type_name, whole_number
from longtail.runtime.backend import Backend, Buffer, Exclusions, Search, Segments
from longtail.runtime.buffers import as_floats, filled
from longtail.runtime.capacity import check_fits_memory
from longtail.segments.cache import cached

_ROWS_AT_ONCE = 1 << 14  # While looking for a bad value.


@dispatch.unscriptable
def top_k(
    queries: Any, items: Any, k: int, *, metric: str = "dot", exclude: Graph | None = None
) -> tuple[Any, Any]:
    """For each row of `queries`, the `k` rows of `items` that score highest: (indices, scores).

    Both are [queries, k], best first, and a tie goes to the lower index. `metric` is "dot" or
    "cosine". Row q of `exclude` lists the items that query q skips. Where fewer than `k` are
    left, the rest have the index -1 and the score -inf.
    """
    k, metric = whole_number(k, "k"), checked_metric(metric)
    if exclude is not None and not isinstance(exclude, Graph):
        raise TypeError(
            f"exclude must be a Graph, not {type(exclude).__name__}; build one with "
            "Graph.from_edges(item_numbers, query_numbers, num_nodes=(len(items), len(queries)))"
        )
    if front := dispatch.front_end("retrieval", queries, items):
        return front.top_k(queries, items, k, metric, exclude)
    return forward(queries, items, k, metric, None if exclude is None else exclude._adjacency[:2])


def checked_metric(metric: Any) -> str:
    if not isinstance(metric, str) or metric not in ("dot", "cosine"):
        raise ValueError(f"metric must be 'dot' or 'cosine', not {metric!r}")
    return metric


def forward(
    queries: Any, items: Any, k: int, metric: str, exclude: tuple[Backend, Segments] | None
) -> tuple[Buffer, Buffer]:
    """The scores are in the accumulator's type, in which they were compared."""
    on, search = _checked(queries, items, metric, exclude)
    count, dtype = len(search.queries), on.dtype(search.queries)
    check_fits_memory(
        count * k * (INT64.itemsize + dtype.itemsize),
        f"the best {k:,} items of {count:,} queries",
        "lower k, or pass fewer queries at once",
    )
    if count and (kept := min(k, len(search.items))):
        with on.record("top_k", search.queries.nbytes + search.items.nbytes):
            if (found := on.top_k(search, kept)) is None:
                raise _not_finite(on, search)
    else:
        found = on.empty((count, 0), INT64), on.empty((count, 0), dtype)
    return _padded(on, found[0], k, -1), _padded(on, found[1], k, -np.inf)


def _padded(on: Backend, values: Buffer, k: int, pad: float) -> Buffer:
    if (kept := values.shape[1]) == k:
        return values
    padded = filled(on, (len(values), k), on.dtype(values), pad)
    padded[:, :kept] = values
    return padded


def _checked(
    queries: Any, items: Any, metric: str, exclude: tuple[Backend, Segments] | None
) -> tuple[Backend, Search]:
    named = {"items": items, "queries": queries}
    on = dispatch.backend_of(named)
    queries, items = _matrix(on, queries, "queries"), _matrix(on, items, "items")
    if queries.shape[1] != items.shape[1]:
        raise ValueError(
            f"queries has the shape {tuple(queries.shape)} and items {tuple(items.shape)}; "
            "give both a row for each vector, of one width"
        )
    dtype = accumulator(on.dtype(items))
    if queries.itemsize > dtype.itemsize:
        found, wanted = type_name(on.dtype(queries)), type_name(on.dtype(items))
        raise TypeError(f"queries is {found} but items is {wanted}; convert either")
    excluded = None
    if exclude is not None:
        check_devices(exclude[0], named)
        excluded = _exclusions(on, exclude[1], len(queries), len(items))
    return on, Search(on.convert(queries, dtype), items, metric == "cosine", excluded)


def _matrix(on: Backend, value: Any, name: str) -> Buffer:
    if (values := as_floats(on, value, name)).ndim != 2:
        raise ValueError(
            f"{name} must have the shape (rows, width), not {tuple(values.shape)}"
            + (f"; for one vector pass {name}[None]" if values.ndim == 1 else "")
        )
    return values


def _exclusions(on: Backend, segments: Segments, queries: int, items: int) -> Exclusions:
    if (segments.num_sources, segments.num_rows) != (items, queries):
        raise ValueError(
            f"exclude has {segments.num_sources:,} sources and {segments.num_rows:,} destinations, "
            f"but there are {items:,} items and {queries:,} queries; build it from edges that go "
            f"from an item to a query, with num_nodes=({items}, {queries})"
        )

    def sort() -> Exclusions:
        keys = on.convert(on.edge_rows(segments), INT64) * items + segments.columns
        return Exclusions(segments.indptr, on.sorted(keys))

    return cached(on, segments, "exclusions", sort)


def _not_finite(on: Backend, search: Search) -> ValueError:
    dtype = on.dtype(search.queries)
    for name, values in (("queries", search.queries), ("items", search.items)):
        for first in range(0, len(values), _ROWS_AT_ONCE):
            rows = convert(on.download(values[first : first + _ROWS_AT_ONCE]), dtype)
            if len(places := np.argwhere(~np.isfinite(rows))):
                row, column = places[0]
                return ValueError(
                    f"{name}[{first + row}, {column}] is {rows[row, column]}, so its scores have "
                    "no order; correct that row or leave it out"
                )
    return ValueError(f"a score is too large for {dtype}; scale the queries or the items down")
