"""What a Graph holds, on any device."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from longtail.graph import checks, limits
from longtail.graph.order import EdgeOrder
from longtail.runtime.arrays import FLOAT32, FLOAT64, INT64, accumulator
from longtail.runtime.backend import Backend, Buffer, Segments
from longtail.runtime.buffers import filled
from longtail.segments.cache import cached
from longtail.segments.factoring import check_size, inherit, mark_factored

# What files and pickles call the arrays.
ARRAYS = ("indptr", "indices", "own_rows", "given", "stored", "weights")


class Adjacency(NamedTuple):
    on: Backend
    segments: Segments
    order: EdgeOrder
    weights: Buffer | None = None  # float32 or float64, one for each stored edge

    @classmethod
    def of_edges(
        cls, on: Backend, src: Buffer, dst: Buffer, size: tuple[int, int],
        weights: Buffer | None = None, undirected: bool = False, coalesce: bool = False,
    ) -> "Adjacency":  # fmt: skip
        """From checked ids, and (sources, destinations)."""
        with on.record("Graph.from_edges", 2 * (src.nbytes + dst.nbytes)):
            (segments, inputs), stored = on.group_edges(src, dst, *size, undirected), None
            if coalesce:
                segments, stored = on.merge_duplicates(segments)
            bare = cls(on, segments, EdgeOrder(len(src), inputs, stored))
            return bare if weights is None else bare._replace(weights=bare.to_stored(weights))

    @classmethod
    def of_arrays(
        cls, on: Backend, arrays: Mapping[str, Buffer], num_sources: int, num_inputs: int
    ) -> "Adjacency":
        """From arrays that are known to be valid."""
        indptr, columns, root_rows, inputs, stored, weights = map(arrays.get, ARRAYS)
        segments = Segments(indptr, columns, num_sources, root_rows)
        return cls(on, segments, EdgeOrder(num_inputs, inputs, stored), weights)

    @classmethod
    def checked(
        cls, on: Backend, arrays: Mapping[str, Buffer], num_sources: int, num_inputs: int
    ) -> "Adjacency":
        def positions(name: str, bound: int, size: int | None) -> Buffer | None:
            if name not in arrays:
                return None
            found = checks.node_ids(on, arrays[name], name, bound, "the count")[0]
            if size not in (None, len(found)):
                raise ValueError(f"{name} has {len(found)} values, not {size}")
            return found

        num_sources = checks.source_count(num_sources, "num_sources")
        columns = checks.node_ids(on, arrays["indices"], "indices", num_sources, "num_sources")[0]
        indptr = checks.row_pointers(on, arrays["indptr"], len(columns))
        stored = positions("stored", len(columns), None)
        listed = len(columns if stored is None else stored)
        inputs = positions("given", num_inputs, listed)
        covers_all = stored is None or _covers(on, stored, len(columns))
        if not covers_all or (inputs is None and (stored is not None or num_inputs != listed)):
            raise ValueError("the order of its edges is incomplete")
        root_rows = positions("own_rows", num_sources, len(indptr) - 1)
        segments = Segments(indptr, columns, num_sources, root_rows)
        weights = checks.constant_weights(on, arrays.get("weights"), len(columns))
        return cls(on, segments, EdgeOrder(num_inputs, inputs, stored), weights)

    def arrays(self) -> dict[str, Buffer]:
        segments = self.segments
        held = segments.indptr, segments.columns, segments.root_rows, *self.order[1:], self.weights
        return {name: array for name, array in zip(ARRAYS, held, strict=True) if array is not None}

    def to(self, on: Backend) -> "Adjacency":
        arrays = {name: self.on.download(values) for name, values in self.arrays().items()}
        if "weights" in arrays and FLOAT64 not in on.float_types:
            arrays["weights"] = arrays["weights"].astype(FLOAT32)
        moved = {name: on.upload(values) for name, values in arrays.items()}
        return self.of_arrays(on, moved, self.segments.num_sources, self.order.num_inputs)

    def to_stored(self, values: Buffer) -> Buffer:
        """From a value for each input edge to one for each stored edge. Merged edges add up."""
        _, inputs, stored = self.order
        values = values if inputs is None else values[inputs]
        return self._add_up("by stored edge", stored, values, self.segments.num_edges)

    def to_inputs(self, gradient: Buffer) -> Buffer:
        """The gradient of `to_stored`."""
        num_inputs, inputs, stored = self.order
        gradient = gradient if stored is None else gradient[stored]
        return self._add_up("by input edge", inputs, gradient, num_inputs)

    def _add_up(self, name: str, keys: Buffer | None, values: Buffer, count: int) -> Buffer:
        if keys is None:
            return values
        return self.on.add_by_key(keys, values, count, self.segments.derived.setdefault(name, {}))

    def stored_weights(self, edge_weights: Buffer | None, dtype: np.dtype) -> Buffer | None:
        """The weights that a kernel on `dtype` reads: the call's own, or else the graph's."""
        on, weights, dtype = self.on, self.weights, accumulator(dtype)
        if edge_weights is not None:
            limits.check_edge_weights(on, self.order)
            return self.to_stored(on.convert(edge_weights, dtype))
        if weights is None or on.dtype(weights) == dtype:
            return weights
        return cached(on, self.segments, "converted", lambda: on.convert(weights, dtype))

    def reverse(self) -> "Adjacency":
        on, segments, (num_inputs, inputs, stored), weights = self
        limits.check_reverse(on, segments, self.order)

        def grouped(keys: Buffer, count: int) -> tuple[Segments, Buffer]:
            return on.group_edges(keys, keys, count, count, False)

        # Listing the edges in the input's order makes each new row keep that order.
        firsts, listed = inputs, on.arange(segments.num_edges, INT64)
        if inputs is not None and stored is not None:
            merged, members = grouped(stored, segments.num_edges)
            firsts = inputs[members[merged.indptr[:-1]]]
        if firsts is not None:
            listed = grouped(firsts, num_inputs)[1]
        turned, positions = on.group_edges(
            on.edge_rows(segments)[listed], segments.columns[listed],
            segments.num_rows, segments.num_sources, False,
        )  # fmt: skip
        old = on.convert(listed[positions], dtype := on.dtype(positions))
        if stored is None:
            order = EdgeOrder(num_inputs, old if inputs is None else inputs[old])
        else:
            new = on.empty((len(old),), dtype)
            new[old] = on.arange(len(old), dtype)
            order = EdgeOrder(num_inputs, inputs, new[stored])
        weights = None if weights is None else weights[old]
        return Adjacency(on, inherit(segments, turned), order, weights)

    def factored(self) -> "Adjacency":
        """On the same arrays, but with a new cache: what the old one holds is not factored."""
        if self.weights is not None:
            raise ValueError(
                "a weighted graph cannot be factored, since each edge scales its source's row "
                "differently; use it as it is, or build it without weights"
            )
        check_size(self.segments)
        counts = self.segments.num_sources, self.order.num_inputs
        mark_factored((new := self.of_arrays(self.on, self.arrays(), *counts)).segments)
        return new


def _covers(on: Backend, positions: Buffer, count: int) -> bool:
    """In pieces, because an index is widened to 64 bits, and a file may be most of memory."""
    seen, step = filled(on, (count,), np.dtype(bool), False), 1 << 22
    for start in range(0, len(positions), step):
        seen[positions[start : start + step]] = True
    return bool(seen.all())
