"""The gradients of `aggregate` and `sage`, as more primitives, in the accumulator's type."""

from collections.abc import Collection
from typing import Any

from longtail.graph import limits
from longtail.graph.operators import Call, gathered_bytes
from longtail.graph.symmetric import stored_weight_gradient
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation, Backend, Buffer, Dense
from longtail.runtime.buffers import as_floats
from longtail.segments.gradients import aggregation_gradients, row_scales

_Gradients = dict[str, Any]  # By the names of `Inputs`.

_PARAMETERS = frozenset(("weight", "self_weight", "bias"))


def backward(call: Call, out: Any, gradient: Any, wanted: Collection[str]) -> _Gradients:
    """An input that had no effect is left out. Only relu without `normalize` needs `out`."""
    (adjacency, a, dense, shape, symmetric), on = call, call.adjacency.on
    dtype = accumulator(on.dtype(a.x))
    limits.check_backward(on, a.segments, adjacency.order, wanted)

    def read(value: Any, name: str) -> Buffer:
        if (values := as_floats(on, value, name)).shape != shape:
            raise ValueError(f"{name}, of the shape {tuple(values.shape)}, does not fit the output")
        return on.convert(values, dtype)

    gradient, name = read(gradient, "the gradient"), "aggregate" if dense is None else "sage"
    with on.record(f"{name} backward", gathered_bytes(a.segments, gradient) + gradient.nbytes):
        if dense is None:
            found = _of_aggregation(on, a, gradient, wanted)
        else:
            gate = read(out, "out") if dense.relu and not dense.normalize else None
            found = _of_layer(on, a, dense, gate, gradient, wanted)
    if "edge_weights" in wanted:
        if symmetric is not None:
            found["edge_weights"] = stored_weight_gradient(on, symmetric, found["edge_weights"])
        found["edge_weights"] = adjacency.to_inputs(found["edge_weights"])
    return found


def _root_name(a: Aggregation) -> str:
    return "x" if a.roots is a.x else "destinations"


def _of_aggregation(
    on: Backend, a: Aggregation, gradient: Buffer, wanted: Collection[str]
) -> _Gradients:
    rows, weights = aggregation_gradients(on, a, gradient, "x" in wanted, "edge_weights" in wanted)
    found = {"x": rows, "edge_weights": weights}
    if a.reduce == "gcn" and _root_name(a) in wanted:
        _add_roots(on, a, found, gradient, row_scales(on, a.segments, "gcn", on.dtype(gradient)))
    return found


def _of_layer(
    on: Backend, a: Aggregation, dense: Dense, gate: Buffer | None, gradient: Buffer,
    wanted: Collection[str],
) -> _Gradients:  # fmt: skip
    scatters_first = _scatters_first(on, a, gradient.shape[1], wanted)
    if dense.normalize:
        rows = on.empty(gradient.shape, on.dtype(gradient))
        on.layer(a, dense._replace(normalize=False, relu=False), rows)
        gradient = on.normalize_backward(rows, gradient, dense.relu)
    elif gate is not None and (scatters_first or not _PARAMETERS.issuperset(wanted)):
        gradient, gate = on.relu_backward(gate, gradient), None  # Else it is read once, by `outer`.

    back, root_back, gathered, found = dense.weight.T, None, None, _Gradients()
    if dense.self_weight is not None and _root_name(a) in wanted:
        root_back = dense.self_weight.T
    if scatters_first:
        scattered = _of_aggregation(on, a, gradient, ["x"])["x"]
        if "weight" in wanted:
            found["weight"] = on.outer(a.x, None, None, scattered, None)[1]
        if "x" in wanted and a.roots is a.x and a.segments.root_rows is None:
            found["x"], root_back = on.product(scattered, Dense(back, root_back), gradient), None
        elif "x" in wanted:
            found["x"] = on.product(scattered, Dense(back), None)
        del scattered
    else:
        gathers_roots = a.reduce == "gcn" and "destinations" in wanted
        if "x" in wanted or "edge_weights" in wanted or gathers_roots:
            found = _of_aggregation(on, a, on.product(gradient, Dense(back), None), wanted)
        gathered = a if "weight" in wanted else None

    if root_back is not None:
        _add_roots(on, a, found, on.product(gradient, Dense(root_back), None), None)
    if gathered or "self_weight" in wanted or "bias" in wanted:
        roots = a.roots if "self_weight" in wanted else None
        products = on.outer(gathered, roots, a.segments.root_rows, gradient, gate)
        found["bias"], weight, found["self_weight"] = products
        found.setdefault("weight", weight)
    return found


def _scatters_first(on: Backend, a: Aggregation, outputs: int, wanted: Collection[str]) -> bool:
    """Whether one scatter of the output's gradient is the cheaper way to both "x" and "weight"."""
    uses = ("x" in wanted) + ("weight" in wanted)
    if a.reduce in ("max", "min") or "edge_weights" in wanted or not uses:
        return False
    has_pair = a.reduce == "gcn" and a.roots is not a.x
    is_cheaper = not has_pair and on.scatters_first(a.segments, a.x.shape[1], outputs, uses)
    return is_cheaper and limits.can_transpose(on, a.segments)


def _add_roots(
    on: Backend, a: Aggregation, found: _Gradients, values: Buffer, scales: Buffer | None
) -> None:
    if (so_far := found.get(_root_name(a))) is not None:
        on.add_rows(so_far, a.segments.root_rows, values, scales)
    else:
        found[_root_name(a)] = values if scales is None else values * scales[:, None]
