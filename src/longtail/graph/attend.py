"""`attention`: its checks, its forward pass, and its gradient as more primitives."""

import math
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

from longtail.graph import limits
from longtail.graph.adjacency import Adjacency
from longtail.graph.loops import with_loops
from longtail.graph.operators import check_devices, check_graph, gathered_bytes
from longtail.graph.structure import Graph
from longtail.hashing.algorithms.fmix import key_of
from longtail.runtime import dispatch
from longtail.runtime.arrays import accumulator, is_tensor, type_name, whole_number
from longtail.runtime.backend import DRAWS, Aggregation, Backend, Buffer, Segments, Softmax
from longtail.runtime.buffers import as_floats
from longtail.segments.cache import cached
from longtail.segments.gradients import transpose


class Inputs(NamedTuple):
    x: Any
    source_scores: Any
    destination_scores: Any


class Options(NamedTuple):
    negative_slope: float
    dropout: float = 0.0
    # Each node attends to itself once, whatever loops the graph has. In a bipartite graph those
    # are the nodes whose numbers both sides have.
    self_loops: bool = False


class Call(NamedTuple):
    """A call whose arguments are checked."""

    on: Backend
    softmax: Softmax
    x: Buffer


@dispatch.unscriptable
def attention(
    graph: Graph, x: Any, source_scores: Any, destination_scores: Any, *,
    negative_slope: float = 0.2, dropout: float = 0.0, seed: Any = None,
) -> Any:  # fmt: skip
    """For each node and head, the sum of its sources' rows of `x`, weighted by a softmax.

    `x` is [sources, heads, width], and the scores are [sources, heads] and [destinations, heads].
    The softmax is over a node's edges, of `leaky_relu(source's score + destination's score)`.
    `dropout` zeroes that share of the weights and scales up the rest; `seed` decides which.
    """
    check_graph(graph)
    options = Options(checked_slope(negative_slope), checked_share(dropout, "dropout"))
    return apply(graph, Inputs(x, source_scores, destination_scores), options, seed)


def checked_slope(slope: Any) -> float:
    if not isinstance(slope, numbers.Real):
        raise TypeError(f"negative_slope must be a number, not {type(slope).__name__}")
    if not -math.inf < float(slope) < math.inf:
        raise ValueError(f"negative_slope must be finite, not {slope}")
    return float(slope)


def checked_share(share: Any, name: str) -> float:
    if not isinstance(share, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(share).__name__}")
    if not 0 <= float(share) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {share}")
    return float(share)


def apply(graph: Graph, inputs: Inputs, options: Options, seed: Any = None) -> Any:
    """`seed` is an integer, or a tensor of one, which a compiled program can draw anew."""
    if not options.dropout:
        seed = None
    elif seed is None:
        raise ValueError("dropout needs a seed; pass a new one for each step, such as its number")
    elif not is_tensor(seed):
        seed = whole_number(seed, "seed", 0, 2**64 - 1)
    if front := dispatch.front_end("attention", *inputs):
        return front.apply(graph, inputs, options, seed)
    return forward(checked(graph._adjacency, inputs, options, seed))


def checked(adjacency: Adjacency, inputs: Inputs, options: Options, seed: Any) -> Call:
    on, segments = adjacency[:2]
    check_devices(on, inputs._asdict())
    x = as_floats(on, inputs.x, "x")
    if x.ndim != 3 or len(x) != segments.num_sources:
        raise ValueError(
            f"x must have the shape ({segments.num_sources}, heads, width), a row for each of the "
            f"graph's sources, not {tuple(x.shape)}"
            + ("; for one head pass x[:, None]" if x.ndim == 2 else "")
        )
    sources = _scores(on, inputs.source_scores, "source", segments.num_sources, x)
    destinations = _scores(on, inputs.destination_scores, "destination", segments.num_rows, x)
    if options.self_loops:
        segments = with_loops(on, segments, True).segments
    threshold = round(checked_share(options.dropout, "dropout") * DRAWS)
    key = key_of(whole_number(seed, "seed", -(2**63)) % 2**64) if threshold else 0
    softmax = Softmax(segments, sources, destinations, options.negative_slope, key, threshold)
    return Call(on, softmax, x)


def _scores(on: Backend, value: Any, end: str, rows: int, x: Buffer) -> Buffer:
    scores, dtype = as_floats(on, value, name := f"{end}_scores"), accumulator(on.dtype(x))
    if scores.shape != (rows, x.shape[1]):
        raise ValueError(
            f"{name} must have the shape ({rows}, {x.shape[1]}), for each of the graph's {end}s "
            f"and each head of x, not {tuple(scores.shape)}"
        )
    if scores.itemsize > dtype.itemsize:
        found, wanted = type_name(on.dtype(scores)), type_name(on.dtype(x))
        raise TypeError(f"{name} is {found} but x is {wanted}; convert either")
    return on.convert(scores, dtype)


def forward(call: Call) -> Buffer:
    on, softmax, x = call
    out = on.empty((softmax.segments.num_rows, *x.shape[1:]), on.dtype(x))
    with on.record("attention", gathered_bytes(softmax.segments, x) + out.nbytes):
        on.attend(softmax, x, out)
    return out


def backward(call: Call, gradient: Any, wanted: Collection[str]) -> dict[str, Buffer]:
    """By the names of `Inputs`, in the accumulator's type. The softmax is worked out again."""
    on, softmax, x = call
    segments, dtype = softmax.segments, accumulator(on.dtype(x))
    limits.check_transpose(on, segments)
    gradient = on.convert(as_floats(on, gradient, "the gradient"), dtype)
    if gradient.shape != (segments.num_rows, *x.shape[1:]):
        shape = tuple(gradient.shape)
        raise ValueError(f"the gradient, of the shape {shape}, does not fit the output")
    with on.record("attention backward", 2 * gathered_bytes(segments, gradient) + x.nbytes):
        of_edges = on.edge_dot_heads(segments, x, gradient)
        weights, of_destinations = on.softmax_backward(softmax, of_edges)
        found, (transposed, positions) = {}, transpose(on, segments)
        found["destination_scores"] = of_destinations
        if "source_scores" in wanted:
            edges = transposed.indptr, positions, segments.num_edges
            by_source = cached(on, transposed, "edges by source", lambda: Segments(*edges))
            found["source_scores"] = on.empty(softmax.source_scores.shape, dtype)
            on.reduce(Aggregation(by_source, of_edges), found["source_scores"])
        del of_edges
        if "x" in wanted:
            found["x"] = on.reduce_heads(transposed, gradient, weights, positions)
    return found
