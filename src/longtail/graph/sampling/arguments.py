"""Checks of a sampler's arguments. A plain graph is one relation between nodes of one type."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from longtail.graph import checks
from longtail.graph.sampling.blocks import Relation
from longtail.graph.structure import Graph
from longtail.runtime.arrays import FLOAT64, INT64, UINT64, as_input, convert, whole_number
from longtail.runtime.buffers import as_reals
from longtail.runtime.dispatch import host

HOMOGENEOUS: Relation = ("", "", "")
_MOST_DRAWS = 1 << 31

# By relation or node type: the name that errors give an array, and the array.
NamedArrays = dict[Any, tuple[str, Any]]


def relation(value: Any) -> Relation:
    if not (isinstance(value, tuple) and len(value) == 3 and all(type(v) is str for v in value)):
        raise TypeError(
            f"a relation must be three strings (source type, name, destination type), not {value!r}"
        )
    return value


def relations(graph: Any) -> tuple[dict[Relation, Graph], dict[str, int]]:
    """The graph of each relation, in sorted order, and the number of nodes of each type."""
    if isinstance(graph, Graph) and graph.num_sources != graph.num_destinations:
        raise ValueError(
            f"{graph!r} is bipartite; name its node types, as in "
            "{('user', 'rates', 'film'): graph, ('film', 'rated by', 'user'): graph.reverse()}"
        )
    is_typed = isinstance(graph, Mapping) and len(graph) > 0
    graphs = (
        {key: graph[key] for key in sorted(map(relation, graph))}
        if is_typed
        else {HOMOGENEOUS: graph}
    )
    sizes: dict[str, int] = {}
    for key, one in graphs.items():
        if not isinstance(one, Graph):
            raise TypeError(
                f"graph{f'[{key}]' if is_typed else ''} must be a Graph, or a dict of them by "
                f"relation, not {type(one).__name__}; build one with Graph.from_edges"
            )
        for kind, size in ((key[0], one.num_sources), (key[2], one.num_destinations)):
            if sizes.setdefault(kind, size) != size:
                raise ValueError(
                    f"graph[{key}] has {size} {kind!r} nodes, but elsewhere there are "
                    f"{sizes[kind]}; build each graph with num_nodes=(sources, destinations)"
                )
    return graphs, sizes


def fanouts(value: Any, graphs: Mapping[Relation, Graph]) -> dict[Relation, list[int]]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(graphs, hop_counts(value, "fanouts"))
    if HOMOGENEOUS in graphs:
        raise TypeError("fanouts is a dict, but the graph has no relations; give one list")
    if odd := set(value) ^ set(graphs):
        raise ValueError(
            f"fanouts must have the graph's relations, but {min(odd, key=str)} is in only one of "
            "them; a fan-out of 0 leaves a relation out"
        )
    found = {key: hop_counts(value[key], f"fanouts[{key}]") for key in graphs}
    if len({len(hops) for hops in found.values()}) > 1:
        raise ValueError(f"fanouts must have the same number of hops for each relation: {found}")
    return found


def hop_counts(value: Any, name: str) -> list[int]:
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a list such as [15, 10], one for each hop, not {value!r}")
    if len(value) == 0:
        raise ValueError(f"{name} is empty; give one for each layer, or -1 for all neighbours")
    return [
        whole_number(count, f"{name}[{hop}]", -1, _MOST_DRAWS) for hop, count in enumerate(value)
    ]


def ids(value: Any, name: str, count: int) -> np.ndarray:
    """A copy, which nobody else can change between the check and the kernels."""
    found = as_input(value, name).copy()
    if found.dtype == bool:
        raise TypeError(f"{name} must hold ids, but is a mask; pass np.flatnonzero(mask)")
    return checks.node_ids(host(), found, name, count, "the graph's num_nodes")[0].astype(np.int64)


def seeds(nodes: Any, sizes: Mapping[str, int], is_typed: bool) -> dict[str, np.ndarray]:
    if is_typed != isinstance(nodes, Mapping):
        wanted = f"a dict by node type ({', '.join(sizes)})" if is_typed else "an array of ids"
        raise TypeError(f"nodes must be {wanted} for this graph, not {type(nodes).__name__}")
    if not is_typed:
        return {"": ids(nodes, "nodes", sizes[""])}
    for kind in nodes:
        if kind not in sizes:
            raise ValueError(f"nodes has the type {kind!r}; the graph's are {', '.join(sizes)}")
    return {kind: ids(value, f"nodes[{kind!r}]", sizes[kind]) for kind, value in nodes.items()}


def by_key(value: Any, name: str, keys: Collection[Any], is_typed: bool) -> NamedArrays:
    """An optional array, or for a heterogeneous graph a dict with some of `keys`."""
    if value is None:
        return {}
    if is_typed != isinstance(value, Mapping):
        wanted = f"a dict with keys among {list(keys)}" if is_typed else "an array"
        raise TypeError(f"{name} must be {wanted} for this graph, not {type(value).__name__}")
    if not is_typed:
        return dict.fromkeys(keys, (name, value))
    if not value or any(key not in keys for key in value):
        raise ValueError(f"{name} must have some of the keys {list(keys)}, not {list(value)}")
    return {key: (f"{name}[{key!r}]", member) for key, member in value.items()}


def _reals(name: str, value: Any, count: int, each: str) -> np.ndarray:
    if getattr(getattr(value, "dtype", None), "kind", None) == "M":
        raise TypeError(f"{name} holds dates; give all times in one unit, as .astype('int64') does")
    values = as_reals(host(), value, name, (count,), f"({count},), one for each {each}")
    return convert(values, FLOAT64) if values.dtype.kind in "fV" else values


def _require(is_good: np.ndarray, name: str, values: np.ndarray, rule: str) -> None:
    if not is_good.all():
        raise ValueError(f"{name}[{is_good.argmin()}] is {values[is_good.argmin()]}, but {rule}")


def weights(name: str, value: Any, count: int) -> np.ndarray:
    values = convert(_reals(name, value, count, "edge as given"), FLOAT64)
    _require((values >= 0) & (values < np.inf), name, values, "weights must be finite and >= 0")
    return values


def times(name: str, value: Any, count: int, each: str, dtype: Any = None) -> np.ndarray:
    """A copy as int64 or float64. A change to `dtype` changes no comparison with its times."""
    values = _reals(name, value, count, each)
    if values.dtype == FLOAT64:
        _require(values == values, name, values, "every time must be a number")
        if dtype != INT64:
            return values + 0.0  # Equal times get equal bits: no -0.0.
        _require(values >= -(2.0**63), name, values, "the graph's times are 64-bit integers")
        whole = np.floor(np.where(values < 2.0**63, values, 0)).astype(INT64)
        return np.where(values < 2.0**63, whole, np.iinfo(INT64).max)
    if dtype is not None and dtype == FLOAT64:
        rule = "other times are floats, which would round it; give all times as integers"
        _require((values >= -(2**53)) & (values <= 2**53), name, values, rule)
        return values.astype(FLOAT64)
    if values.dtype == UINT64:
        _require(values < 2**63, name, values, "times must be below 2**63")
    return values.astype(INT64)
