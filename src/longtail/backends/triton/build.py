"""Building a graph where its edges lie. The arrays are those that the CPU would build.

A check reads one verdict back. Only bad input goes to the host, whose checks word the error.
"""

from typing import Any

import torch
from torch import Tensor

from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.parts import DeviceOrder, DeviceParts
from longtail.backends.triton.schedule import DeviceSegments, group
from longtail.backends.triton.tensors import index_type
from longtail.graph import checks
from longtail.runtime import devices

_NARROW = (torch.float32, torch.float16, torch.bfloat16)


def from_edges(
    src: Any, dst: Any, num_nodes: Any, weights: Any, undirected: bool, coalesce: bool
) -> DeviceParts:
    on = devices.holding({"src": src, "dst": dst, "weights": weights})
    counts = checks.node_counts(num_nodes)
    src, num_sources = node_ids(src, "src", counts[0], "num_nodes")
    dst, num_rows = node_ids(dst, "dst", counts[1], "num_nodes")
    if num_nodes is None:
        num_sources = num_rows = max(num_sources, num_rows)
    num_given = len(src)
    checks.edge_lists(num_given, len(dst), (num_sources, num_rows), undirected)
    weights = _constant_weights(on, weights, num_given)
    with on.record("Graph.from_edges", 2 * (src.nbytes + dst.nbytes)):
        src, dst = src.to(index_type(num_sources)), dst.to(index_type(num_rows))
        listed = None
        if undirected:  # Each edge, then its reverse.
            kept = torch.stack([torch.ones_like(src, dtype=torch.bool), src != dst], 1)
            src, dst = torch.stack([src, dst], 1)[kept], torch.stack([dst, src], 1)[kept]
            listed = on.arange(num_given, index_type(num_given))[:, None].expand(-1, 2)[kept]
        indptr, positions = group(on, dst, num_rows)
        segments, stored = DeviceSegments(on, indptr, src[positions], num_sources), None
        if coalesce:
            segments, stored = _merge_duplicates(segments)
        given = positions if listed is None else listed[positions]
        order = DeviceOrder(on, num_given, segments.num_edges, given, stored)
        return DeviceParts(segments, order, None if weights is None else order.to_stored(weights))


def from_csr(indptr: Any, indices: Any, num_sources: int | None, weights: Any) -> DeviceParts:
    on = devices.holding({"indptr": indptr, "indices": indices, "weights": weights})
    size = len(_integers(indices, "indices"))
    indptr = row_pointers(indptr, size).clone()
    count = len(indptr) - 1 if num_sources is None else num_sources
    count = checks.node_count(count, "num_sources")
    columns = node_ids(indices, "indices", count, "num_sources")[0].to(index_type(count), copy=True)
    weights = _constant_weights(on, weights, size)
    segments, order = DeviceSegments(on, indptr, columns, count), DeviceOrder(on, size, size)
    return DeviceParts(segments, order, None if weights is None else weights.clone())


def expand(pointers: Tensor, size: int) -> Tensor:
    """The row of each of a compressed matrix's `size` entries."""
    return torch.repeat_interleave(row_pointers(pointers, size).diff(), output_size=size)


def node_ids(value: Tensor, name: str, count: int | None, bound: str) -> tuple[Tensor, int]:
    """Ids as int32 or int64, and `count`, which is one more than the largest id if None."""
    ids = _integers(value, name)
    lowest, highest = torch.stack([ids.min(), ids.max()]).tolist() if len(ids) else (0, -1)
    if count is None and lowest >= 0 and checks.fits_memory(highest + 1):
        count = highest + 1
    if count is None or lowest < 0 or highest >= count:
        checks.node_ids(tensors.download(value), name, count, bound)
        raise AssertionError("the host's check accepts what the device's refuses")
    return ids, count


def row_pointers(value: Tensor, num_edges: int) -> Tensor:
    indptr = _integers(value, "indptr").to(torch.int64)
    falls = (indptr[1:] < indptr[:-1]).any()
    if len(indptr) == 0 or falls | (indptr[0] != 0) | (indptr[-1] != num_edges):
        checks.row_pointers(tensors.download(value), num_edges)
    return indptr


def _integers(value: Tensor, name: str) -> Tensor:
    values = tensors.as_input(value, name)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {tuple(values.shape)}")
    if len(values) and not tensors.is_integer(values.dtype):
        raise TypeError(
            f"{name} must hold integers, not {tensors.type_name(values.dtype)}; number the nodes "
            "from 0, for example with the inverse that torch.unique gives"
        )
    return values if values.dtype == torch.int32 else tensors.as_int64(values)


def _constant_weights(on: Accelerator, value: Tensor | None, num_edges: int) -> Tensor | None:
    if value is None:
        return None
    checks.refuse_gradient(value)
    values = tensors.as_reals(value, "weights", (num_edges,), "one for each edge as given")
    is_narrow = on.is_ascend or values.dtype in _NARROW or values.element_size() < 4
    return values.to(torch.float32 if is_narrow else torch.float64)


def _merge_duplicates(segments: DeviceSegments) -> tuple[DeviceSegments, Tensor]:
    """Keep the first of each row's equal edges, and say where each old edge went."""
    on, size = segments.on, segments.num_edges
    # The edges are in order of row, so a stable sort by column brings equal ones together.
    columns, edges = segments.columns.sort(stable=True)
    rows = segments.edge_rows()[edges]
    is_first = torch.ones_like(edges, dtype=torch.bool)
    is_first[1:] = (columns[1:] != columns[:-1]) | (rows[1:] != rows[:-1])
    first = torch.empty_like(edges)
    first[edges] = edges[is_first][is_first.cumsum(0) - 1]
    kept = first == on.arange(size)
    kept_before = torch.cat([edges.new_zeros(1), kept.cumsum(0)])
    merged = DeviceSegments(
        on, kept_before[segments.indptr], segments.columns[kept], segments.num_sources
    )
    return merged, kept_before[first].to(index_type(size + 1))
