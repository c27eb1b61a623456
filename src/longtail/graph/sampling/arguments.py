"""Checks of a sampler's arguments. A plain graph is one relation between nodes of one type."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from longtail.graph import checks
from longtail.graph.sampling.blocks import Relation
from longtail.graph.structure import Graph
from longtail.runtime.arrays import as_input
from longtail.runtime.dispatch import host

PLAIN: Relation = ("", "", "")
_MOST_DRAWS = 1 << 31


def integer(value: Any, name: str, least: int = 0, most: int = 2**64) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= operator.index(value) <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return operator.index(value)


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
        {key: graph[key] for key in sorted(map(relation, graph))} if is_typed else {PLAIN: graph}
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
        return dict.fromkeys(graphs, _hops(value, "fanouts"))
    if PLAIN in graphs:
        raise TypeError("fanouts is a dict, but the graph has no relations; give one list")
    if odd := set(value) ^ set(graphs):
        raise ValueError(
            f"fanouts must have the graph's relations, but {min(odd, key=str)} is in only one of "
            "them; a fan-out of 0 leaves a relation out"
        )
    found = {key: _hops(value[key], f"fanouts[{key}]") for key in graphs}
    if len({len(hops) for hops in found.values()}) > 1:
        raise ValueError(f"fanouts must have the same number of hops for each relation: {found}")
    return found


def _hops(value: Any, name: str) -> list[int]:
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a list such as [15, 10], one for each hop, not {value!r}")
    if len(value) == 0:
        raise ValueError(f"{name} is empty; give one for each layer, or -1 for all neighbours")
    return [integer(count, f"{name}[{hop}]", -1, _MOST_DRAWS) for hop, count in enumerate(value)]


def ids(value: Any, name: str, count: int) -> np.ndarray:
    """A copy, which nobody else can change between the check and the kernels."""
    found = as_input(value, name).copy()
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
