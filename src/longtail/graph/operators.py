"""`aggregate` and `sage`: their checks and their forward pass."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from longtail.graph import checks
from longtail.graph.adjacency import Adjacency
from longtail.graph.structure import Graph
from longtail.graph.symmetric import SYMMETRIC, Normalized, normalized
from longtail.runtime import dispatch
from longtail.runtime.arrays import type_name
from longtail.runtime.backend import Aggregation, Backend, Buffer, Dense, Segments
from longtail.runtime.buffers import as_floats, as_output

REDUCTIONS = ("sum", "mean", "max", "min", "gcn")


class Inputs(NamedTuple):
    """A call's arrays as the caller passed them. `aggregate` is the call without a `weight`."""

    x: Any
    destinations: Any  # The second of a pair, or None.
    edge_weights: Any
    weight: Any = None
    self_weight: Any = None
    bias: Any = None


class Options(NamedTuple):
    reduce: str  # Of `REDUCTIONS`, or of `SYMMETRIC`.
    normalize: bool = False
    relu: bool = False
    transposed: bool = False  # The weights are [out, in], as layers of torch hold them.


class Call(NamedTuple):
    """A call whose arguments are checked."""

    adjacency: Adjacency
    a: Aggregation
    dense: Dense | None
    shape: tuple[int, int]  # The output's.
    symmetric: Normalized | None = None


@dispatch.unscriptable
def aggregate(
    graph: Graph, x: Any, *, reduce: str = "mean", edge_weights: Any = None, out: Any = None
) -> Any:
    """Reduce, for each node, the rows of `x` at the sources of its edges.

    `reduce` is "sum", "mean", "max", "min" or "gcn". `x` is [sources, width], or a pair (sources,
    destinations) for "gcn" on a bipartite graph. `edge_weights` has one value for each edge as it
    was given, and takes the place of the graph's own.
    """
    _check_options(graph, reduce, None)
    return apply(graph, Inputs(*_split_pair(x), edge_weights), Options(reduce), out)


@dispatch.unscriptable
def sage(
    graph: Graph, x: Any, weight: Any, *, reduce: str = "mean", self_weight: Any = None,
    bias: Any = None, edge_weights: Any = None, normalize: bool = False,
    activation: str | None = None, out: Any = None,
) -> Any:  # fmt: skip
    """`activation(normalize(aggregate(x) @ weight + x @ self_weight + bias))`, in one pass.

    The weights are [in, out]. `normalize` scales each row to length 1, and `activation` is None or
    "relu". On a bipartite graph, "gcn" and `self_weight` take `x` as (sources, destinations).
    """
    _check_options(graph, reduce, activation)
    if weight is None:
        raise TypeError("weight must be a matrix, not None; without one, use aggregate")
    inputs = Inputs(*_split_pair(x), edge_weights, weight, self_weight, bias)
    return apply(graph, inputs, Options(reduce, bool(normalize), activation == "relu"), out)


def apply(graph: Graph, inputs: Inputs, options: Options, out: Any = None) -> Any:
    if front := dispatch.front_end("graph", *inputs):
        return front.apply(graph, inputs, options, out)
    if out is not None:
        return write(graph._adjacency, inputs, options, out)
    if graph._adjacency.on.name != dispatch.HOST:
        check_devices(graph._adjacency.on, inputs._asdict())
    return forward(checked(graph._adjacency, inputs, options))


def write(adjacency: Adjacency, inputs: Inputs, options: Options, out: Any) -> Any:
    check_devices(on := adjacency.on, inputs._asdict() | {"out": out})
    call = checked(adjacency, inputs, options)
    forward(call, as_output(on, out, call.shape, (on.dtype(call.a.x),), inputs._asdict()))
    return out


def forward(call: Call, out: Buffer | None = None) -> Buffer:
    on, a, dense = call.adjacency.on, call.a, call.dense
    out = on.empty(call.shape, on.dtype(a.x)) if out is None else out
    name = "aggregate" if dense is None else "sage"
    with on.record(name, gathered_bytes(a.segments, a.x) + out.nbytes):
        if dense is None:
            on.reduce(a, out)
        else:
            on.layer(a, dense, out)
    return out


def checked(adjacency: Adjacency, inputs: Inputs, options: Options) -> Call:
    on, segments, (x, roots, edge_weights, weight, self_weight, bias) = *adjacency[:2], inputs
    x = _matrix(on, x, "x" if roots is None else "x[0]", segments.num_sources, "sources")
    if roots is None:
        roots, has_roots = x, segments.root_rows is not None or segments.num_rows == len(x)
        if not has_roots and (options.reduce == "gcn" or self_weight is not None):
            raise ValueError(
                f"{'gcn' if self_weight is None else 'self_weight'} needs each destination's own "
                "row, and the graph is bipartite; pass x as a pair (sources, destinations)"
            )
    elif segments.root_rows is not None:
        raise ValueError(
            "this graph finds its destinations' rows in x; pass one matrix, not a pair"
        )
    else:
        roots = _matrix(on, roots, "x[1]", segments.num_rows, "destinations")[:]  # Never x itself.
        _check_type(on, roots, "x[1]", x)
        if options.reduce == "gcn" and roots.shape[1] != x.shape[1]:
            raise ValueError(
                f"gcn adds x[0] and x[1], but their widths are {x.shape[1]} and {roots.shape[1]}"
            )
    dense = None
    if weight is not None:
        weight = _parameter(on, weight, "weight", x, (x.shape[1], None), options)
        if self_weight is not None:
            shape = roots.shape[1], weight.shape[1]
            self_weight = _parameter(on, self_weight, "self_weight", x, shape, options)
        if bias is not None:
            bias = _parameter(on, bias, "bias", x, weight.shape[1:], options)
        dense = Dense(weight, self_weight, bias, options.normalize, options.relu)
    if edge_weights is not None:
        edge_weights = checks.edge_values(on, edge_weights, "edge_weights", adjacency.order[0])
    shape = segments.num_rows, (x if dense is None else weight).shape[1]
    if options.reduce in SYMMETRIC:
        found = normalized(adjacency, edge_weights, options.reduce, on.dtype(x))
        a = Aggregation(found.segments, x, "sum", found.weights, roots)
        return Call(adjacency, a, dense, shape, found)
    if edge_weights is not None or adjacency.weights is not None:
        edge_weights = adjacency.stored_weights(edge_weights, on.dtype(x))
    return Call(
        adjacency, Aggregation(segments, x, options.reduce, edge_weights, roots), dense, shape
    )


def gathered_bytes(segments: Segments, rows: Buffer) -> int:
    row_bytes = math.prod(rows.shape[1:]) * rows.itemsize
    return int(segments.num_edges * row_bytes + segments.columns.nbytes)


def check_devices(on: Backend, named: Mapping[str, Any]) -> None:
    for name, value in named.items():
        if on.name == dispatch.HOST and dispatch.device_of(value) != on.name:
            device = dispatch.backend_of({name: value}).name
            raise ValueError(
                f"{name} is on {device}, but the graph is on the CPU; "
                f"move the graph, once, with graph = graph.to({device!r})"
            )
    dispatch.require_device(on.name, "the graph", named)


def check_graph(graph: Any) -> None:
    if not isinstance(graph, Graph):
        raise TypeError(
            f"graph must be a Graph, not {type(graph).__name__}; "
            "build one with Graph.from_edges, from_csr or from_sparse"
        )


def _check_options(graph: Any, reduce: Any, activation: Any) -> None:
    check_graph(graph)
    checked_reduction(reduce)
    checked_activation(activation)


def checked_reduction(reduce: Any) -> str:
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce must be one of {', '.join(REDUCTIONS)}, not {reduce!r}")
    return str(reduce)


def checked_activation(activation: Any) -> str | None:
    if activation not in (None, "relu"):
        raise ValueError(
            f"activation must be None or 'relu', not {activation!r}; apply others to the result"
        )
    return activation


def _split_pair(x: Any) -> tuple[Any, Any]:
    is_pair = isinstance(x, (tuple, list)) and len(x) == 2 and getattr(x[0], "ndim", 0) == 2
    return (x[0], x[1]) if is_pair else (x, None)


def _matrix(on: Backend, value: Any, name: str, rows: int, of: str) -> Buffer:
    values = as_floats(on, value, name)
    if values.ndim != 2 or values.shape[0] != rows:
        raise ValueError(
            f"{name} must have the shape ({rows}, width), a row for each of the graph's {of}, not "
            f"{tuple(values.shape)}; if the last nodes have no edges, "
            "build the graph with num_nodes"
        )
    return values


def _parameter(
    on: Backend, value: Any, name: str, x: Buffer, shape: tuple[int | None, ...], options: Options
) -> Buffer:
    """None in `shape` is any size."""
    if (values := on.read(value, name)).dtype != x.dtype:
        _check_type(on, as_floats(on, value, name), name, x)
    values = values.T if options.transposed and values.ndim == 2 else values
    found = values.shape
    if len(found) != len(shape) or found[0] != shape[0] or shape[-1] not in (None, found[-1]):
        advice = "; weights are [in, out], so transpose a torch Linear's" if len(shape) == 2 else ""
        raise ValueError(
            f"{name} must have the shape {str(tuple(shape)).replace('None', 'out')}, "
            f"not {tuple(found)}{advice}"
        )
    return values


def _check_type(on: Backend, values: Buffer, name: str, x: Buffer) -> None:
    if values.dtype != x.dtype:
        found, wanted = type_name(on.dtype(values)), type_name(on.dtype(x))
        raise TypeError(f"{name} is {found} but x is {wanted}; convert either")
