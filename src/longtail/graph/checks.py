"""Checks of the arrays that a graph is built from."""

from typing import Any

import numpy as np

from longtail.runtime.arrays import FLOAT32, FLOAT64, HALF_TYPES, INT64, type_name, whole_number
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.buffers import as_reals, widened
from longtail.runtime.capacity import describe_memory, machine_memory, usable_memory


def integers(on: Backend, value: Any, name: str) -> Buffer:
    """As int32 or int64."""
    values = on.read(value, name)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {tuple(values.shape)}")
    if not len(values):
        return on.empty((0,), INT64)  # An empty list has no type of its own.
    if (dtype := on.dtype(values)).kind not in "iu":
        raise TypeError(
            f"{name} must hold integers, not {type_name(dtype)}; number the nodes from 0, "
            "for example with the inverse that lt.unique gives"
        )
    return widened(on, values)


def node_ids(
    on: Backend, value: Any, name: str, count: int | None, bound: str
) -> tuple[Buffer, int]:
    """The ids, and `count`, which is one more than the largest id if None."""
    ids = integers(on, value, name)
    lowest, highest, _ = on.range_and_order(ids) if len(ids) else (0, -1, 0)
    if lowest >= 0 and (fits_memory(highest + 1) if count is None else highest < count):
        return ids, highest + 1 if count is None else count
    found = on.download(on.read(value, name))  # Only bad input goes to the host.
    if found.min() < 0:
        raise ValueError(
            f"{name}[{found.argmin()}] is {found.min()}, but nodes are numbered from 0"
        )
    cause = f"{name}[{found.argmax()}] is {found.max()}"
    if count is None:
        raise _too_many(int(found.max()) + 1, cause)
    raise ValueError(
        f"{cause}, but there are only {count} such nodes; correct the id or raise {bound}"
    )


def node_count(value: Any, name: str) -> int:
    if not fits_memory(count := whole_number(value, name)):
        raise _too_many(count, f"{name} is {count}")
    return count


def source_count(value: Any, name: str) -> int:
    """Sources have no row pointers, and their rows may be mapped: no container limits them."""
    count = whole_number(value, name)
    return count if 8 * count <= machine_memory() else node_count(count, name)


def node_counts(num_nodes: Any) -> tuple[int | None, int | None]:
    if num_nodes is None:
        return None, None
    pair = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    if len(pair) != 2:
        raise ValueError(f"num_nodes must be a number or (sources, destinations), not {num_nodes}")
    return source_count(pair[0], "num_nodes"), node_count(pair[1], "num_nodes")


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


def fits_memory(count: int) -> bool:
    return 8 * count <= usable_memory()


def _too_many(count: int, cause: str) -> ValueError:
    return ValueError(
        f"{cause}: {count:,} nodes need {8 * count >> 30:,} GiB of row pointers, and "
        f"{describe_memory()}; renumber sparse ids with lt.unique, or hash them"
    )


def row_pointers(on: Backend, value: Any, num_edges: int) -> Buffer:
    indptr = on.convert(integers(on, value, "indptr"), INT64)
    lowest, highest, least_step = on.range_and_order(indptr) if len(indptr) else (-1, -1, 0)
    if (lowest, highest) == (0, num_edges) and least_step >= 0:
        return indptr
    found = on.download(on.read(value, "indptr"))
    if found.size == 0 or found[0] != 0 or found[-1] != num_edges:
        span = f"runs from {found[0]} to {found[-1]}" if found.size else "is empty"
        raise ValueError(f"indptr must run from 0 to len(indices), {num_edges}, but {span}")
    at = int((found[1:] < found[:-1]).argmax()) + 1
    raise ValueError(
        f"indptr must not decrease, but indptr[{at}] is {found[at]} after {found[at - 1]}"
    )


def edge_values(on: Backend, value: Any, name: str, num_edges: int) -> Buffer:
    """One weight for each edge: float32 if that holds its type exactly, or is all there is."""
    meaning = f"({num_edges},), one for each edge as given"
    dtype = on.dtype(values := as_reals(on, value, name, (num_edges,), meaning))
    is_narrow = dtype in HALF_TYPES or np.can_cast(dtype, FLOAT32) or FLOAT64 not in on.float_types
    return on.convert(values, FLOAT32 if is_narrow else FLOAT64)


def constant_weights(on: Backend, value: Any, num_edges: int) -> Buffer | None:
    if getattr(value, "requires_grad", False):
        raise ValueError(
            "weights requires a gradient, but a Graph is a constant; "
            "pass them to each call as edge_weights, or detach them"
        )
    return None if value is None else edge_values(on, value, "weights", num_edges)
