"""Segments: lists of rows to gather, in compressed sparse row form."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from longtail.backends.cpu.build import group_edges, index_type


@dataclass(frozen=True, eq=False)
class Segments:
    """Segment v gathers the rows `columns[indptr[v]:indptr[v + 1]]` of a matrix.

    Kernels trust these arrays: whoever makes one has checked them.
    """

    indptr: np.ndarray  # int64 [rows + 1]
    columns: np.ndarray  # int32 or int64 [edges], each below num_sources
    num_sources: int
    # int64 [rows], distinct: where each segment's own row lies among the sources. Without it, the
    # own rows are a matrix of their own, in order.
    own_rows: np.ndarray | None = None

    @property
    def num_rows(self) -> int:
        return self.indptr.size - 1

    @property
    def num_edges(self) -> int:
        return self.columns.size

    def degrees(self) -> np.ndarray:
        return np.diff(self.indptr)

    def edge_rows(self) -> np.ndarray:
        """The segment of each edge."""
        return np.repeat(np.arange(self.num_rows, dtype=index_type(self.num_rows)), self.degrees())

    @functools.cached_property
    def max_degree(self) -> int:
        return int(self.degrees().max(initial=0))

    @functools.cached_property
    def transposed(self) -> tuple["Segments", np.ndarray]:
        """A segment for each source, and the position here of each of its edges."""
        indptr, columns, positions = group_edges(
            self.edge_rows(), self.columns, self.num_rows, self.num_sources
        )
        return Segments(indptr, columns, self.num_rows), positions

    @functools.cached_property
    def derived(self) -> dict[Any, Any]:
        """Whatever else operators work out from these arrays and want again."""
        return {}
