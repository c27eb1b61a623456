"""All that a sampler draws from: each relation's edges, with their weights or times."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from longtail.graph.sampling import arguments
from longtail.graph.sampling.arguments import NamedArrays
from longtail.graph.sampling.blocks import Relation
from longtail.graph.sampling.kernels import take
from longtail.graph.sampling.neighborhoods import Neighborhoods
from longtail.graph.sampling.numbering import GroupNumbering, Numbering
from longtail.graph.structure import Graph
from longtail.runtime.arrays import FLOAT64, INT64, view

Numberings = Mapping[str, Numbering | GroupNumbering]
Arrays = dict[str, np.ndarray]  # By node type.

_EDGE = "edge as given"


class Population:
    """A relation is drawn uniformly unless it has weights, or its edges or sources have times."""

    def __init__(
        self, graphs: Mapping[Relation, Graph], sizes: Mapping[str, int], weights: NamedArrays,
        node_times: NamedArrays, edge_times: NamedArrays, temporal_strategy: str,
    ) -> None:  # fmt: skip
        if temporal_strategy not in ("uniform", "last"):
            raise ValueError(
                f"temporal_strategy must be 'uniform' or 'last', not {temporal_strategy!r}"
            )
        self.relations = {key: Neighborhoods(graph) for key, graph in graphs.items()}
        self.sizes, self._spare = sizes, list[dict[str, Numbering]]()
        self.time_type: np.dtype | None = None
        self.node_times: Arrays = {}
        if timed := [*node_times.values(), *edge_times.values()]:
            if weights:
                raise ValueError(
                    f"{next(iter(weights.values()))[0]} and {timed[0][0]} are both given, but a "
                    "sample is either weighted or temporal; omit one"
                )
            self._rank_by_time(node_times, edge_times, temporal_strategy == "last")
        for key, (name, value) in weights.items():
            self.relations[key].rank_by_weight(_stored_weights(graphs[key], name, value), name)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_spare": []}

    def _rank_by_time(
        self, node_times: NamedArrays, edge_times: NamedArrays, takes_last: bool
    ) -> None:
        named_times = {
            kind: (*named, self.sizes[kind], "node") for kind, named in node_times.items()
        }
        for key, named in edge_times.items():
            named_times[key] = *named, _num_inputs(self.relations[key].graph), _EDGE
        times = {key: arguments.times(*each) for key, each in named_times.items()}
        has_floats = any(values.size and values.dtype == FLOAT64 for values in times.values())
        self.time_type = FLOAT64 if has_floats else INT64
        for key, values in times.items():
            if values.dtype != self.time_type:
                times[key] = arguments.times(*named_times[key], self.time_type)
        self.node_times = {kind: times[kind] for kind in node_times}

        for key, edges in self.relations.items():
            found = []  # An edge can be seen once both it and its source exist.
            if key in edge_times:
                found.append(_stored_times(edges.graph, times[key], edge_times[key][0]))
            if key[0] in node_times:
                found.append(take(times[key[0]], edges.graph._on_host.segments.columns))
            if found:
                edges.rank_by_time(np.maximum(found[0], found[-1], out=found[0]), takes_last)

    def seed_times(self, seeds: Arrays, named_times: NamedArrays, argument: str) -> Arrays | None:
        """The times given, or else the nodes' own. None if there are no times to sample by."""
        if self.time_type is None:
            if named_times:
                raise ValueError(f"{argument} is given, but the graph was given no times; omit it")
            return None
        found = {}
        for kind, ids in seeds.items():
            if kind in named_times:
                found[kind] = arguments.times(*named_times[kind], ids.size, "seed", self.time_type)
            elif kind in self.node_times:
                found[kind] = self.node_times[kind][ids]
            else:
                raise ValueError(
                    f"a temporal sample needs a time for each seed, and {f'{kind!r} ' * bool(kind)}"
                    f"nodes have none of their own; pass {argument}"
                )
        return found

    @contextmanager
    def numberings(self) -> Iterator[dict[str, Numbering]]:
        """Tables as long as the graph, so they are reused; but never by two threads at once."""
        try:
            found = self._spare.pop()
        except IndexError:
            found = {kind: Numbering(size) for kind, size in self.sizes.items()}
        yield found  # After an error they may be half written, and are dropped.
        for numbering in found.values():
            numbering.clear()
        self._spare.append(found)

    def group_numberings(self, seeds: Arrays, groups: Arrays) -> Numberings:
        none = np.empty(0, np.int64)
        return {k: GroupNumbering(seeds.get(k, none), groups.get(k, none)) for k in self.sizes}


def _num_inputs(graph: Graph) -> int:
    return graph._on_host.order.num_inputs


def _listed(graph: Graph, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """A new array, for the edges before any were merged, and where those are stored."""
    _, inputs, stored = graph._on_host.order
    return values.copy() if inputs is None else take(values, inputs), stored


def _stored_weights(graph: Graph, name: str, value: Any) -> np.ndarray:
    """Merged edges add up one by one, which rounds alike on every processor."""
    graph_weights, values = graph._on_host.weights, view(value, name)
    if graph_weights is not None and (values.ctypes.data, values.shape) == (
        graph_weights.ctypes.data,
        graph_weights.shape,
    ):
        # They are `graph.weights`, in its order.
        return arguments.weights(name, values, len(graph_weights)).copy()
    listed, stored = _listed(graph, arguments.weights(name, value, _num_inputs(graph)))
    return listed if stored is None else np.bincount(stored, listed, graph.num_edges).astype(float)


def _stored_times(graph: Graph, times: np.ndarray, name: str) -> np.ndarray:
    listed, stored = _listed(graph, times)
    if stored is None:
        return listed
    merged = np.empty(graph.num_edges, times.dtype)
    merged[stored] = listed
    if (differs := merged[stored] != listed).any():
        at = differs.argmax()
        raise ValueError(
            f"{name} has {listed[at]} and {merged[stored[at]]} for edges that the graph merged "
            "into one; build it without coalesce"
        )
    return merged
