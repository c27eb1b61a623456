"""`aggregate` and `sage`: their checks, and the choice of who runs them."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.backends.cpu.layer import Layer, apply_layer
from longtail.backends.cpu.reduce import reduce_segments
from longtail.graph import checks
from longtail.graph.parts import Handled, Parts
from longtail.graph.structure import Graph
from longtail.runtime import devices
from longtail.runtime.arrays import as_floats, as_output, empty, is_tensor, like, type_name
from longtail.runtime.profiling import record

REDUCTIONS = ("sum", "mean", "max", "min", "gcn")
AGGREGATE_INPUTS = ("x", "own", "edge_weights")
SAGE_INPUTS = ("x", "own", "weight", "self_weight", "bias", "edge_weights")

Reader = Callable[[Any, str], Any]  # `as_floats`, for the host or for a device.


def aggregate(
    graph: Graph, x: Any, *, reduce: str = "mean", edge_weights: Any = None, out: Any = None
) -> Any:
    """Reduce, for each node, the rows of `x` at the sources of its edges.

    `reduce` is "sum", "mean", "max", "min" or "gcn". `x` is [sources, width], or a pair (sources,
    destinations) for "gcn" on a bipartite graph. `edge_weights` has one value for each edge as it
    was given, and takes the place of the graph's own.
    """
    _check_options(graph, reduce, None)
    x, own = _split_pair(x)
    if _needs_torch(out, x, own, edge_weights):
        from longtail.frontends.torch import graph as differentiable

        return differentiable.aggregate(
            *differentiable.describe(graph), x, own, reduce, edge_weights
        )
    result = run_aggregate(graph._held, x, own, reduce, edge_weights, out)
    return _as_given(result, out, x, own, edge_weights)


def sage(
    graph: Graph,
    x: Any,
    weight: Any,
    *,
    reduce: str = "mean",
    self_weight: Any = None,
    bias: Any = None,
    edge_weights: Any = None,
    normalize: bool = False,
    activation: str | None = None,
    out: Any = None,
) -> Any:
    """`activation(normalize(aggregate(x) @ weight + x @ self_weight + bias))`, in one pass.

    The weights are [in, out]. `normalize` scales each row to length 1, and `activation` is None or
    "relu". On a bipartite graph, "gcn" and `self_weight` take `x` as (sources, destinations).
    """
    _check_options(graph, reduce, activation)
    x, own = _split_pair(x)
    inputs = (x, own, weight, self_weight, bias, edge_weights)
    options = (reduce, bool(normalize), activation == "relu")
    if _needs_torch(out, *inputs):
        from longtail.frontends.torch import graph as differentiable

        handle, rows = differentiable.describe(graph)
        return differentiable.sage(handle, rows, *inputs, *options)
    return _as_given(run_sage(graph._held, *inputs, *options, out), out, *inputs)


def run_aggregate(
    parts: Any, x: Any, own: Any, reduce: str, edge_weights: Any, out: Any = None
) -> Any:
    """An array from a graph on the host, and a tensor from one on a device."""
    if type(parts) is not Parts:
        from longtail.backends.triton import layer as forward

        named = dict(zip(AGGREGATE_INPUTS, (x, own, edge_weights), strict=True))
        return forward.run_aggregate(parts, named, reduce, out)
    inputs = {"x": x, "destinations": own, "edge_weights": edge_weights}
    x, own = checked_features(parts, x, own, reduce, False)
    given = checked_edge_weights(parts, edge_weights)
    shape = (parts.segments.num_rows, x.shape[1])
    result = _output(out, shape, x.dtype, inputs)
    with record("aggregate", gathered_bytes(parts, x) + result.nbytes):
        weights = parts.stored_weights(given, x.dtype)
        return reduce_segments(parts.segments, x, reduce, result, weights, own)


def run_sage(
    parts: Any,
    x: Any,
    own: Any,
    weight: Any,
    self_weight: Any,
    bias: Any,
    edge_weights: Any,
    reduce: str,
    normalize: bool,
    relu: bool,
    out: Any = None,
) -> Any:
    if type(parts) is not Parts:
        from longtail.backends.triton import layer as forward

        inputs = (x, own, weight, self_weight, bias, edge_weights)
        named = dict(zip(SAGE_INPUTS, inputs, strict=True))
        return forward.run_sage(parts, named, reduce, normalize, relu, out)
    named = {"x": x, "destinations": own, "edge_weights": edge_weights}
    named |= {"weight": weight, "self_weight": self_weight, "bias": bias}
    x, own = checked_features(parts, x, own, reduce, self_weight is not None)
    weight, self_weight, bias = checked_parameters(x, own, weight, self_weight, bias)
    given = checked_edge_weights(parts, edge_weights)
    result = _output(out, (parts.segments.num_rows, weight.shape[1]), x.dtype, named)
    with record("sage", gathered_bytes(parts, x) + result.nbytes):
        layer = Layer(weight, self_weight, bias, normalize, relu)
        weights = parts.stored_weights(given, x.dtype)
        return apply_layer(parts.segments, x, own, reduce, weights, layer, result)


def _on_host(value: Any, name: str) -> np.ndarray:
    if type(value) is not np.ndarray and devices.off_host(value):
        device = devices.holding({name: value}).name
        raise ValueError(
            f"{name} is on {device}, but the graph is on the CPU; "
            f"move the graph, once, with graph = graph.to({device!r})"
        )
    return as_floats(value, name)


def checked_features(
    parts: Handled, x: Any, own: Any, reduce: str, has_self_weight: bool, read: Reader = _on_host
) -> tuple[Any, Any]:
    """The sources' features, and the matrix that holds the destinations' own rows."""
    segments = parts.segments
    x = _matrix(read, x, "x" if own is None else "x[0]", segments.num_sources, "sources")
    if own is None:
        has_own_rows = segments.own_rows is not None or segments.num_rows == segments.num_sources
        if (reduce == "gcn" or has_self_weight) and not has_own_rows:
            raise ValueError(
                f"{'self_weight' if has_self_weight else 'gcn'} needs each destination's own row, "
                "and the graph is bipartite; pass x as a pair (sources, destinations)"
            )
        return x, x
    if segments.own_rows is not None:
        raise ValueError(
            "this graph finds its destinations' rows in x; pass one matrix, not a pair"
        )
    own = _matrix(read, own, "x[1]", segments.num_rows, "destinations")[:]  # Never x itself.
    _check_type(own, "x[1]", x)
    if reduce == "gcn" and own.shape[1] != x.shape[1]:
        raise ValueError(
            f"gcn adds x[0] and x[1], but their widths are {x.shape[1]} and {own.shape[1]}"
        )
    return x, own


def checked_parameters(
    x: Any, own: Any, weight: Any, self_weight: Any, bias: Any, read: Reader = _on_host
) -> tuple[Any, Any, Any]:
    weight = _parameter(read, weight, "weight", x, (x.shape[1], None))
    if self_weight is not None:
        self_weight = _parameter(
            read, self_weight, "self_weight", x, (own.shape[1], weight.shape[1])
        )
    if bias is not None:
        bias = _parameter(read, bias, "bias", x, (weight.shape[1],))
    return weight, self_weight, bias


def checked_edge_weights(parts: Parts, edge_weights: Any) -> np.ndarray | None:
    if edge_weights is None:
        return None
    return checks.edge_values(edge_weights, "edge_weights", parts.order.num_given)


def _check_options(graph: Any, reduce: Any, activation: Any) -> None:
    if not isinstance(graph, Graph):
        raise TypeError(
            f"graph must be a Graph, not {type(graph).__name__}; "
            "build one with Graph.from_edges, from_csr or from_sparse"
        )
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce must be one of {', '.join(REDUCTIONS)}, not {reduce!r}")
    checked_activation(activation)


def checked_activation(activation: Any) -> str | None:
    if activation not in (None, "relu"):
        raise ValueError(
            f"activation must be None or 'relu', not {activation!r}; apply others to the result"
        )
    return activation


def _split_pair(x: Any) -> tuple[Any, Any]:
    is_pair = isinstance(x, tuple | list) and len(x) == 2 and getattr(x[0], "ndim", 0) == 2
    return (x[0], x[1]) if is_pair else (x, None)


def _needs_torch(out: Any, *inputs: Any) -> bool:
    """Whether autograd, autocast or a compiler must see the call."""
    tensors = [value for value in inputs if is_tensor(value)]
    if not tensors:
        return False
    torch = sys.modules["torch"]
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if out is None:
        return needs_gradient or torch.compiler.is_compiling() or devices.autocasts(tensors[0])
    if needs_gradient:
        raise ValueError("out cannot carry a gradient; omit it, or call under torch.no_grad()")
    return False


def _as_given(result: Any, out: Any, *inputs: Any) -> Any:
    if out is None and type(result) is np.ndarray:
        return like(result, next(filter(is_tensor, inputs), None))
    return result if out is None else out


def _matrix(read: Reader, value: Any, name: str, rows: int, of: str) -> Any:
    values = read(value, name)
    if values.ndim != 2 or values.shape[0] != rows:
        raise ValueError(
            f"{name} must have the shape ({rows}, width), a row for each of the graph's {of}, not "
            f"{tuple(values.shape)}; if the last nodes have no edges, "
            "build the graph with num_nodes"
        )
    return values


def _parameter(read: Reader, value: Any, name: str, x: Any, shape: tuple[int | None, ...]) -> Any:
    values = read(value, name)
    _check_type(values, name, x)
    sizes = zip(values.shape, shape, strict=False)
    if values.ndim != len(shape) or any(wanted not in (None, size) for size, wanted in sizes):
        advice = "; weights are [in, out], so transpose a torch Linear's" if len(shape) == 2 else ""
        raise ValueError(
            f"{name} must have the shape {str(shape).replace('None', 'out')}, "
            f"not {tuple(values.shape)}{advice}"
        )
    return values


def _check_type(values: np.ndarray, name: str, x: np.ndarray) -> None:
    if values.dtype != x.dtype:
        raise TypeError(
            f"{name} is {type_name(values.dtype)} but x is {type_name(x.dtype)}; convert either"
        )


def _output(
    out: Any, shape: tuple[int, int], dtype: np.dtype, inputs: dict[str, Any]
) -> np.ndarray:
    return empty(shape, dtype) if out is None else as_output(out, shape, (dtype,), **inputs)


def gathered_bytes(parts: Parts, x: np.ndarray) -> int:
    segments = parts.segments
    return segments.num_edges * x.shape[1] * x.itemsize + segments.columns.nbytes
