"""Checks of the arrays that a graph is built from."""

import operator
import os
from typing import Any

import numpy as np

from longtail.runtime.arrays import FLOAT32, FLOAT64, HALF_TYPES, as_input, convert, is_tensor


def _one_dimensional(values: np.ndarray, name: str) -> None:
    if values.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {values.shape}")


def integers(value: Any, name: str) -> np.ndarray:
    values = as_input(value, name)
    _one_dimensional(values, name)
    if values.size == 0:
        return np.empty(0, np.int64)  # An empty list has no type of its own.
    if values.dtype.kind not in "iu":
        raise TypeError(
            f"{name} must hold integers, not {values.dtype}; number the nodes from 0, "
            "for example with the inverse that lt.unique gives"
        )
    return values


def node_ids(value: Any, name: str, count: int | None, bound: str) -> tuple[np.ndarray, int]:
    """Ids as int32 or int64, and `count`, which is one more than the largest id if None."""
    ids = integers(value, name)
    lowest, highest = (int(ids.min()), int(ids.max())) if ids.size else (0, -1)
    if lowest < 0:
        raise ValueError(f"{name}[{ids.argmin()}] is {lowest}, but nodes are numbered from 0")
    if count is None:
        count = highest + 1
        _check_memory(count, f"{name}[{ids.argmax() if ids.size else 0}] is {highest}")
    elif highest >= count:
        raise ValueError(
            f"{name}[{ids.argmax()}] is {highest}, but there are only {count} such nodes; "
            f"correct the id or raise {bound}"
        )
    return (ids if ids.dtype == np.int32 else ids.astype(np.int64, copy=False)), count


def node_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    count = operator.index(value)
    if count < 0:
        raise ValueError(f"{name} must not be negative, but is {count}")
    _check_memory(count, f"{name} is {count}")
    return count


def node_counts(num_nodes: Any) -> tuple[int | None, int | None]:
    if num_nodes is None:
        return None, None
    pair = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
    if len(pair) != 2:
        raise ValueError(f"num_nodes must be a number or (sources, destinations), not {num_nodes}")
    return node_count(pair[0], "num_nodes"), node_count(pair[1], "num_nodes")


def edge_lists(sources: int, destinations: int, size: tuple[int, int], undirected: bool) -> None:
    """Check the lengths of `src` and `dst`, for a graph of `size`."""
    if sources != destinations:
        raise ValueError(
            f"src has {sources} ids and dst has {destinations}; give one of each per edge"
        )
    if undirected and size[0] != size[1]:
        raise ValueError(
            f"undirected=True needs one set of nodes, but num_nodes is {size}; "
            "use graph.reverse() for the other direction of a bipartite graph"
        )


def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def fits_memory(count: int) -> bool:
    return 8 * count <= _memory()


def _check_memory(count: int, cause: str) -> None:
    if not fits_memory(count):
        raise ValueError(
            f"{cause}: {count:,} nodes need {8 * count / 1e9:,.0f} GB of row pointers, and this "
            f"machine has {_memory() / 1e9:.0f} GB; "
            "renumber sparse ids with lt.unique, or hash them"
        )


def row_pointers(value: Any, num_edges: int) -> np.ndarray:
    indptr = integers(value, "indptr")
    if indptr.size == 0 or indptr[0] != 0 or indptr[-1] != num_edges:
        found = f"runs from {indptr[0]} to {indptr[-1]}" if indptr.size else "is empty"
        raise ValueError(f"indptr must run from 0 to len(indices), {num_edges}, but {found}")
    if (falls := indptr[1:] < indptr[:-1]).any():
        at = int(falls.argmax()) + 1
        raise ValueError(
            f"indptr must not decrease, but indptr[{at}] is {indptr[at]} after {indptr[at - 1]}"
        )
    return indptr.astype(np.int64, copy=False)


def edge_values(value: Any, name: str, num_edges: int) -> np.ndarray:
    """One weight for each edge: float32 if that holds the given type exactly, else float64."""
    values = as_input(value, name)
    if values.dtype not in HALF_TYPES and values.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    if values.shape != (num_edges,):
        raise ValueError(
            f"{name} must have the shape ({num_edges},), one for each edge as given, "
            f"not {values.shape}"
        )
    is_narrow = values.dtype in HALF_TYPES or np.can_cast(values.dtype, FLOAT32)
    return convert(values, FLOAT32 if is_narrow else FLOAT64)


def refuse_gradient(value: Any) -> None:
    if is_tensor(value) and value.requires_grad:
        raise ValueError(
            "weights requires a gradient, but a Graph is a constant; "
            "pass them to each call as edge_weights, or detach them"
        )


def constant_weights(value: Any, num_edges: int) -> np.ndarray | None:
    refuse_gradient(value)
    return None if value is None else edge_values(value, "weights", num_edges)
