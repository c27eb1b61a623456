"""The NeighborSampler."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longtail.graph.adjacency import Adjacency
from longtail.graph.order import EdgeOrder
from longtail.graph.sampling import arguments
from longtail.graph.sampling import kernels as cpu
from longtail.graph.sampling.arguments import HOMOGENEOUS
from longtail.graph.sampling.blocks import Block, EdgeSample, Relation
from longtail.graph.sampling.keys import NEGATIVES, stream_key
from longtail.graph.sampling.neighborhoods import Frontier
from longtail.graph.sampling.numbering import Numbering
from longtail.graph.sampling.origin import Origin
from longtail.graph.sampling.population import Numberings, Population
from longtail.graph.structure import Graph
from longtail.runtime.arrays import INT64, is_tensor, like, whole_number
from longtail.runtime.backend import Segments
from longtail.runtime.dispatch import host, uncompiled
from longtail.runtime.profiling import record


class NeighborSampler:
    """Samples, hop by hop, the edges into a batch of nodes.

    `graph` is a Graph, or a dict of them by (source type, name, destination type). `fanouts[0]`
    edges are drawn for each seed, `fanouts[1]` for each node found so far, and so on; -1 takes all.
    A dict gives each relation its own. A node's sample depends on `seed`, the epoch, the hop and
    its seed's time, and on nothing else.

    `weights` biases the draws. With `node_times` or `edge_times`, a seed sees nothing later than
    its own time; `temporal_strategy="last"` takes the latest of the rest. Edges' values are in the
    order that the graph was built from, and dicts for a heterogeneous graph.
    """

    _has_edge_ids = False

    @uncompiled
    def __init__(
        self, graph: Graph | Mapping[Relation, Graph],
        fanouts: Sequence[int] | Mapping[Relation, Sequence[int]], *, seed: int = 0,
        replace: bool = False, edge_ids: bool = False, weights: Any = None, node_times: Any = None,
        edge_times: Any = None, temporal_strategy: str = "uniform",
    ) -> None:  # fmt: skip
        self._graphs, self._sizes = arguments.relations(graph)
        self._fanouts = arguments.fanouts(fanouts, self._graphs)
        self._seed, self._replace = whole_number(seed, "seed"), bool(replace)
        self._is_typed, self._has_edge_ids = not isinstance(graph, Graph), bool(edge_ids)
        self._population = Population(
            self._graphs, self._sizes,
            arguments.by_key(weights, "weights", self._graphs, self._is_typed),
            arguments.by_key(node_times, "node_times", self._sizes, self._is_typed),
            arguments.by_key(edge_times, "edge_times", self._graphs, self._is_typed),
            temporal_strategy,
        )  # fmt: skip
        if temporal_strategy != "uniform" and self._population.time_type is None:
            raise ValueError(f"{temporal_strategy=} needs node_times or edge_times")
        self._origin = Origin(self._graphs.get(HOMOGENEOUS), weights is not None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_population" not in state:  # From release 1.
            self._population = Population(self._graphs, self._sizes, {}, {}, {}, "uniform")
            self._origin = Origin(None, False)
        self._origin.graph = self._origin.graph or self._graphs.get(HOMOGENEOUS)

    @uncompiled
    def sample(self, nodes: Any, *, epoch: int = 0, times: Any = None) -> list[Block]:
        """A block for each layer, the input layer first. The last one's destinations are `nodes`.

        A temporal sampler takes a time for each, by default from `node_times`. For a heterogeneous
        graph `nodes` and `times` are dicts by node type.
        """
        return self._sample(nodes, whole_number(epoch, "epoch"), False, times)

    def _sample(self, nodes: Any, epoch: int, may_repeat: bool, times: Any = None) -> list[Block]:
        seeds, population = arguments.seeds(nodes, self._sizes, self._is_typed), self._population
        named_times = arguments.by_key(times, "times", seeds, self._is_typed)
        seed_times = population.seed_times(seeds, named_times, "times")
        with record("sample", 0):
            if seed_times is None:
                with population.numberings() as found:
                    repeats = [
                        self._start(found[k], k, ids, may_repeat) for k, ids in seeds.items()
                    ]
                    blocks = self._blocks(found, epoch, {}, any(repeats))
            else:
                groups = {kind: values.view(INT64) for kind, values in seed_times.items()}
                blocks = self._blocks(population.group_numberings(seeds, groups), epoch, {}, True)
        return _like(blocks, *(nodes.values() if self._is_typed else [nodes]))

    def _start(self, numbering: Numbering, kind: str, ids: np.ndarray, may_repeat: bool) -> bool:
        """Numbers the seeds, and says whether any is there twice."""
        places = numbering.add(ids)
        if numbering.nodes.size == ids.size:
            return False
        if may_repeat:
            numbering.repeat(ids)
            return True
        at = int((places != np.arange(ids.size)).argmax())
        name = f"nodes[{kind!r}]" if self._is_typed else "nodes"
        raise ValueError(
            f"{name}[{at}] is {ids[at]}, and so is {name}[{places[at]}]; "
            "give each node once, for example through lt.unique"
        )

    @uncompiled
    def sample_edges(
        self, src: Any, dst: Any, *, negatives: int = 1, epoch: int = 0,
        relation: Relation | None = None,
    ) -> EdgeSample:  # fmt: skip
        """Blocks for predicting the edges from `src` to `dst`, which they do not contain.

        Their reverses are hidden too. Each edge gets `negatives` other destinations, drawn
        uniformly from those that its source has no edge to, in the graph or among these. A
        heterogeneous graph needs the edges' `relation`, and hides the reverses in every relation
        that runs the other way.
        """
        if self._population.time_type is not None:
            raise ValueError(
                "sample_edges would draw negatives with knowledge of the future; give sample() "
                "both ends of each edge with a time before it, or use longtail.pyg's "
                "LinkNeighborLoader"
            )
        relation = self._target(relation)
        source, _, destination = relation
        passed = src, dst
        epoch, count = whole_number(epoch, "epoch"), whole_number(negatives, "negatives")
        src = arguments.ids(src, "src", self._sizes[source])
        dst = arguments.ids(dst, "dst", self._sizes[destination])
        if src.size != dst.size:
            raise ValueError(
                f"src has {src.size} ids and dst {dst.size}; give one of each per edge"
            )
        with record("sample_edges", 0), self._population.numberings() as found:
            drawn = self._negatives(relation, src, dst, count, epoch)
            src_rows = found[source].add(src).astype(np.int64)
            dst_rows = found[destination].add(dst).astype(np.int64)
            drawn_rows = found[destination].add(drawn.ravel()).astype(np.int64).reshape(drawn.shape)
            visible = {}
            for key, edges in self._population.relations.items():
                hidden = [(src, dst_rows)] if key == relation else []
                hidden += [(dst, src_rows)] if (key[0], key[2]) == (destination, source) else []
                if hidden:
                    visible[key] = edges.without(found[key[2]].nodes, *np.hstack(hidden))
            blocks, rows = self._blocks(found, epoch, visible), (src_rows, dst_rows, drawn_rows)
        return EdgeSample(_like(blocks, *passed), *(like(values, *passed) for values in rows))

    def _target(self, relation: Relation | None) -> Relation:
        if not self._is_typed and relation is not None:
            raise ValueError(f"relation is {relation}, but the graph has no relations; omit it")
        if self._is_typed and relation not in self._graphs:
            raise ValueError(f"relation must be one of {list(self._graphs)}, not {relation}")
        return relation or HOMOGENEOUS

    def _negatives(
        self, relation: Relation, src: np.ndarray, dst: np.ndarray, count: int, epoch: int
    ) -> np.ndarray:
        segments, one_type = self._graphs[relation]._on_host.segments, relation[0] == relation[2]
        key = stream_key(self._seed, epoch, NEGATIVES, relation)
        drawn, stuck = cpu.draw_negatives(segments, src, dst, one_type, key, count)
        if stuck >= 0:
            raise ValueError(
                f"src[{stuck}] is {src[stuck]}, which the graph and this batch link to every "
                "destination, so it has no negatives; leave its edges out, or pass negatives=0"
            )
        return drawn

    def _blocks(
        self, found: Numberings, epoch: int, visible: Mapping[Relation, cpu.Visible],
        has_repeats: bool = False,
    ) -> list[Block]:  # fmt: skip
        hops = len(next(iter(self._fanouts.values())))
        return [self._block(found, epoch, hop, visible, has_repeats) for hop in range(hops)][::-1]

    def _block(
        self, found: Numberings, epoch: int, hop: int, visible: Mapping[Relation, cpu.Visible],
        has_repeats: bool,
    ) -> Block:  # fmt: skip
        time_type = self._population.time_type

        def frontiers() -> dict[str, Frontier]:
            if time_type is None:
                return {kind: Frontier(each.nodes) for kind, each in found.items()}
            # A node's group is the bits of its time.
            return {
                k: Frontier(n.nodes, n.groups, n.groups.view(time_type)) for k, n in found.items()
            }

        before, sampled = frontiers(), {}
        for relation, edges in self._population.relations.items():
            sampled[relation] = edges.expand(
                before[relation[2]], found[relation[0]], self._fanouts[relation][hop],
                self._replace, stream_key(self._seed, epoch, hop, relation), visible.get(relation),
            )  # fmt: skip

        after, plain, by_id, rooted, edge_ids = frontiers(), {}, {}, None, {}
        for relation, (indptr, positions, ids, places) in sampled.items():
            edges, (source, _, destination) = self._population.relations[relation], relation
            size, roots = after[source].nodes.size, before[destination].nodes
            weights = edges.graph_weights(positions)
            plain[relation] = _graph(Segments(indptr, places, size), weights)
            root_ids = None if self._is_typed or has_repeats else roots
            by_id[relation] = _graph(Segments(indptr, ids, self._sizes[source], root_ids), weights)
            if not self._is_typed:
                rooted = _graph(Segments(indptr, places, size, np.arange(roots.size)), weights)
            if self._has_edge_ids:
                edge_ids[relation] = edges.edge_ids(positions)

        def field(values: dict[Any, Any]) -> Any:
            return values if self._is_typed else next(iter(values.values()))

        times = {kind: each.times for kind, each in after.items()}
        return Block(
            field(plain), field({kind: each.nodes for kind, each in after.items()}),
            field({kind: each.nodes.size for kind, each in before.items()}), field(by_id), rooted,
            has_repeats, field(edge_ids) if self._has_edge_ids else None,
            None if time_type is None else field(times), self._origin,
        )  # fmt: skip


def _like(blocks: list[Block], *passed: Any) -> list[Block]:
    """The blocks, whose arrays are tensors if the caller passed one."""

    def convert(ids: Any) -> Any:
        if isinstance(ids, dict):
            return {kind: convert(values) for kind, values in ids.items()}
        # A graph trusts these ids, and a tensor is writable.
        return None if ids is None else like(ids.copy(), *passed)

    if not any(map(is_tensor, passed)):
        return blocks
    names = "sources", "edge_ids", "times"
    return [
        dataclasses.replace(block, **{name: convert(getattr(block, name)) for name in names})
        for block in blocks
    ]


def _graph(segments: Segments, weights: np.ndarray | None) -> Graph:
    return Graph._holding(Adjacency(host(), segments, EdgeOrder(segments.num_edges), weights))
