"""What a Graph holds, as the operators see it."""

import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from longtail.backends.cpu.build import group_edges
from longtail.graph.order import EdgeOrder
from longtail.runtime.arrays import accumulator, convert
from longtail.segments.structure import Segments

_numbers = itertools.count(1)
_by_number: "weakref.WeakValueDictionary[int, Handled]" = weakref.WeakValueDictionary()


class _Holder(bytearray):
    parts: "Handled"


class Handled:
    """What the parts of a graph have in common, on the host and on a device."""

    segments: Any
    order: Any
    weights: Any

    def arrays(self) -> dict[str, Any]:
        named = {
            "indptr": self.segments.indptr,
            "indices": self.segments.columns,
            "own_rows": self.segments.own_rows,
            "given": self.order.given,
            "stored": self.order.stored,
            "weights": self.weights,
        }
        return {name: values for name, values in named.items() if values is not None}

    def handle(self) -> np.ndarray:
        """One int64 that stands for these parts, and whose memory keeps them alive.

        A torch operator takes only tensors. A tensor on this array carries the graph through
        compiled code and autograd, and unlike the arrays themselves needs no checking again.
        """
        number = next(_numbers)
        _by_number[number] = self
        holder = _Holder(np.int64(number).tobytes())
        holder.parts = self
        return np.frombuffer(holder, np.int64)

    @staticmethod
    def from_handle(handle: Any) -> Any:
        if (parts := _by_number.get(int(handle))) is None:
            raise ValueError("the Graph of this call no longer exists in this process")
        return parts


@dataclass(frozen=True, eq=False)
class Parts(Handled):
    segments: Segments
    order: EdgeOrder
    weights: np.ndarray | None = None  # float32 or float64, one for each stored edge

    def stored_weights(self, given: np.ndarray | None, dtype: np.dtype) -> np.ndarray | None:
        """The weights that a kernel on `dtype` reads: the call's own, or else the graph's."""
        dtype = accumulator(dtype)
        if given is not None:
            return self.order.to_stored(convert(given, dtype))
        if self.weights is None or self.weights.dtype == dtype:
            return self.weights
        derived = self.segments.derived
        if "converted weights" not in derived:
            derived["converted weights"] = self.weights.astype(dtype)
        return derived["converted weights"]

    def reverse(self) -> "Parts":
        segments, (num_given, given, stored) = self.segments, self.order
        # Listing the edges in the order they were given makes each new row keep that order.
        firsts = given
        if given is not None and stored is not None:
            firsts = given[np.unique(stored, return_index=True)[1]]
        listed = np.arange(segments.num_edges) if firsts is None else firsts.argsort(kind="stable")
        indptr, columns, positions = group_edges(
            segments.edge_rows()[listed],
            segments.columns[listed],
            segments.num_rows,
            segments.num_sources,
        )
        old = listed[positions].astype(positions.dtype)
        if stored is None:
            order = EdgeOrder(num_given, old if given is None else given[old])
        else:
            new = np.empty_like(old)
            new[old] = np.arange(old.size)
            order = EdgeOrder(num_given, given, new[stored])
        weights = None if self.weights is None else self.weights[old]
        return Parts(Segments(indptr, columns, segments.num_rows), order, weights)
