"""The graphs that are too large for a device's sort. Each is refused before any work on it."""

from collections.abc import Collection

from longtail.graph.order import EdgeOrder
from longtail.runtime.backend import Backend, Segments
from longtail.runtime.sorting import can_sort, check_sort

_BUILD = "build the Graph on the CPU and move it with .to()"
_SAMPLE = "keep the graph on the CPU, and sample blocks from it with NeighborLoader"
_TRAIN = "train on the CPU, or on blocks from NeighborLoader"


def check_rows(on: Backend, count: int) -> None:
    check_sort(on, count, "a graph's {} nodes are sorted by degree", _SAMPLE)


def check_build(on: Backend, edges: int, undirected: bool = False) -> None:
    if undirected:
        check_sort(on, 2 * edges, "with undirected=True, building sorts up to {} edges", _BUILD)
    else:
        check_sort(on, edges, "building a graph sorts its {} edges", _BUILD)


def check_reverse(on: Backend, segments: Segments, order: EdgeOrder) -> None:
    check_rows(on, segments.num_sources)
    edges = segments.num_edges if order.inputs is None else len(order.inputs)
    way_out = "reverse it on the CPU and move the result with .to()"
    check_sort(on, edges, "reversing a graph sorts its {} edges", way_out)


def check_edge_weights(on: Backend, order: EdgeOrder) -> None:
    if order.stored is not None:
        cause = "adding up the weights of merged edges sorts {} of them"
        check_sort(on, len(order.stored), cause, "give the weights to from_edges on the CPU")


def can_transpose(on: Backend, segments: Segments) -> bool:
    return can_sort(on, max(segments.num_edges, segments.num_sources))


def check_transpose(on: Backend, segments: Segments) -> None:
    check_sort(on, segments.num_edges, "the gradient of x sorts the graph's {} edges", _TRAIN)
    check_sort(on, segments.num_sources, "the gradient of x sorts its {} rows", _TRAIN)


def check_backward(
    on: Backend, segments: Segments, order: EdgeOrder, wanted: Collection[str]
) -> None:
    """For a graph that came from the CPU, whose forward pass needed no sort."""
    if "x" in wanted:
        check_transpose(on, segments)
    if "edge_weights" in wanted and order.inputs is not None:
        check_sort(on, len(order.inputs), "the gradient of edge_weights sorts {} edges", _TRAIN)
