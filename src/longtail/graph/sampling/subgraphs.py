"""A sample as one subgraph, in which a hop expands only the nodes that the hop before it found."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail.graph.sampling.blocks import Relation
from longtail.graph.sampling.kernels import choose_edges, take
from longtail.graph.sampling.keys import stream_key
from longtail.graph.sampling.neighborhoods import Frontier, Neighborhoods
from longtail.graph.sampling.numbering import Numbering
from longtail.graph.sampling.population import Arrays, Numberings, Population
from longtail.runtime.profiling import record


class Edges(NamedTuple):
    """Between places among the subgraph's nodes, in the order of their destinations."""

    sources: np.ndarray
    destinations: np.ndarray
    ids: np.ndarray


class Subgraph(NamedTuple):
    nodes: Arrays  # The seeds, then what each hop found.
    edges: dict[Relation, Edges]
    seeds: Arrays | None  # If disjoint: each node's seed, numbered across all types.
    nodes_by_hop: dict[str, list[int]]  # The seeds' count comes first.
    edges_by_hop: dict[Relation, list[int]]


class Draws(NamedTuple):
    fanouts: Mapping[Relation, Sequence[int]]
    replace: bool
    seed: int


def sample_subgraph(
    population: Population, seeds: Arrays, draws: Draws, is_induced: bool = False
) -> Subgraph:
    """An induced one has every edge between its nodes. A seed given twice has two places."""
    with record("sample", 0), population.numberings() as found:
        for kind, ids in seeds.items():
            found[kind].add(ids)
            if found[kind].nodes.size < ids.size:
                found[kind].repeat(ids)
        sample = _grow(population, found, draws, None)
        if is_induced:
            for key, edges in population.relations.items():
                sample.edges[key] = _all_edges(edges, found[key[0]], found[key[2]].nodes)
    return sample


def sample_disjoint(
    population: Population, seeds: Arrays, draws: Draws, times: Arrays | None
) -> Subgraph:
    """Each seed has nodes of its own, and sees only its own past."""
    groups, count = {}, 0
    for kind, ids in seeds.items():
        groups[kind], count = np.arange(count, count + ids.size), count + ids.size
    with record("sample", 0):
        found = population.group_numberings(seeds, groups)
        by_seed = None if times is None else np.concatenate([times[kind] for kind in seeds])
        sample = _grow(population, found, draws, by_seed)
    return sample._replace(seeds={kind: numbering.groups for kind, numbering in found.items()})


def _grow(population: Population, found: Numberings, draws: Draws, times: Any) -> Subgraph:
    counts = {kind: [numbering.nodes.size] for kind, numbering in found.items()}
    parts: dict[Relation, list[Edges]] = {key: [] for key in population.relations}
    for hop in range(max(map(len, draws.fanouts.values()), default=0)):
        frontiers, ends = {}, {kind: numbering.nodes.size for kind, numbering in found.items()}
        for kind, numbering in found.items():
            new = slice(ends[kind] - counts[kind][-1], None)
            groups = None if numbering.groups is None else numbering.groups[new]
            limits = None if times is None else times[groups]
            frontiers[kind] = Frontier(numbering.nodes[new], groups, limits)
        for key, edges in population.relations.items():
            frontier, end, fanout = frontiers[key[2]], ends[key[2]], draws.fanouts[key][hop]
            if fanout == 0 or frontier.nodes.size == 0:
                parts[key].append(_NO_EDGES)
                continue
            stream = stream_key(draws.seed, 0, hop, key)
            drawn = edges.expand(frontier, found[key[0]], fanout, draws.replace, stream)
            rows = np.arange(end - frontier.nodes.size, end).repeat(np.diff(drawn.indptr))
            parts[key].append(Edges(drawn.places, rows, edges.edge_ids(drawn.positions)))
        for kind, numbering in found.items():
            counts[kind].append(numbering.nodes.size - ends[kind])
    return Subgraph(
        {kind: numbering.nodes for kind, numbering in found.items()},
        {key: _joined(hops) for key, hops in parts.items()}, None, counts,
        {key: [edges.ids.size for edges in hops] for key, hops in parts.items()},
    )  # fmt: skip


_NO_EDGES = Edges(*np.empty((3, 0), np.int64))


def _joined(hops: list[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(_NO_EDGES, *hops, strict=True)))


def _all_edges(edges: Neighborhoods, sources: Numbering, destinations: np.ndarray) -> Edges:
    segments = edges.graph._on_host.segments
    indptr, positions = choose_edges(segments, destinations)
    places = sources.find(take(segments.columns, positions))
    kept, rows = np.flatnonzero(places >= 0), np.arange(destinations.size).repeat(np.diff(indptr))
    return Edges(places[kept], rows[kept], edges.edge_ids(positions[kept]))
