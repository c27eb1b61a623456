"""The NeighborSampler."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from longtail.graph.adjacency import Adjacency
from longtail.graph.order import EdgeOrder
from longtail.graph.sampling import arguments
from longtail.graph.sampling import kernels as cpu
from longtail.graph.sampling.arguments import PLAIN
from longtail.graph.sampling.blocks import Block, EdgeSample, Relation
from longtail.graph.sampling.keys import NEGATIVES, stream_key
from longtail.graph.sampling.origin import Origin
from longtail.graph.structure import Graph
from longtail.runtime.arrays import is_tensor, like
from longtail.runtime.backend import Segments
from longtail.runtime.dispatch import host, uncompiled
from longtail.runtime.profiling import add_bytes, record

Numberings = dict[str, cpu.Numbering]


class NeighborSampler:
    """Samples, hop by hop, the edges into a batch of nodes.

    `graph` is a Graph, or a dict of them by (source type, name, destination type). `fanouts[0]`
    edges are drawn for each seed, `fanouts[1]` for each node found so far, and so on; -1 takes all.
    A dict gives each relation its own. A node's sample depends on `seed`, the epoch and the hop,
    and on nothing else.
    """

    @uncompiled
    def __init__(
        self, graph: Graph | Mapping[Relation, Graph],
        fanouts: Sequence[int] | Mapping[Relation, Sequence[int]], *, seed: int = 0,
        replace: bool = False,
    ) -> None:  # fmt: skip
        self._graphs, self._sizes = arguments.relations(graph)
        self._fanouts = arguments.fanouts(fanouts, self._graphs)
        self._seed, self._replace = arguments.integer(seed, "seed"), bool(replace)
        self._is_typed = not isinstance(graph, Graph)
        self._spare: list[Numberings] = []
        self._origin = Origin(self._graphs.get(PLAIN), False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_spare": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_origin" not in state:
            self._origin = Origin(None, False)
        self._origin.graph = self._origin.graph or self._graphs.get(PLAIN)

    @uncompiled
    def sample(self, nodes: Any, *, epoch: int = 0) -> list[Block]:
        """A block for each layer, the input layer first. The last one's destinations are `nodes`.

        For a heterogeneous graph `nodes` is a dict by node type.
        """
        return self._sample(nodes, arguments.integer(epoch, "epoch"), may_repeat=False)

    def _sample(self, nodes: Any, epoch: int, may_repeat: bool) -> list[Block]:
        seeds, has_repeats = arguments.seeds(nodes, self._sizes, self._is_typed), False
        with record("sample", 0), self._numberings() as found:
            for kind, ids in seeds.items():
                places = found[kind].add(ids)
                if found[kind].nodes.size < ids.size and may_repeat:
                    found[kind].repeat(ids)
                    has_repeats = True
                elif found[kind].nodes.size < ids.size:
                    at = int((places != np.arange(ids.size)).argmax())
                    name = f"nodes[{kind!r}]" if self._is_typed else "nodes"
                    raise ValueError(
                        f"{name}[{at}] is {ids[at]}, and so is {name}[{places[at]}]; "
                        "give each node once, for example through lt.unique"
                    )
            blocks = self._blocks(found, epoch, {}, has_repeats)
        return _like(blocks, *(nodes.values() if self._is_typed else [nodes]))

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
        relation = self._target(relation)
        source, _, destination = relation
        passed = src, dst
        epoch, count = arguments.integer(epoch, "epoch"), arguments.integer(negatives, "negatives")
        src = arguments.ids(src, "src", self._sizes[source])
        dst = arguments.ids(dst, "dst", self._sizes[destination])
        if src.size != dst.size:
            raise ValueError(
                f"src has {src.size} ids and dst {dst.size}; give one of each per edge"
            )
        with record("sample_edges", 0), self._numberings() as found:
            drawn = self._negatives(relation, src, dst, count, epoch)
            src_rows = found[source].add(src).astype(np.int64)
            dst_rows = found[destination].add(dst).astype(np.int64)
            drawn_rows = found[destination].add(drawn.ravel()).astype(np.int64).reshape(drawn.shape)
            visible = {}
            for key, graph in self._graphs.items():
                hidden = [(src, dst_rows)] if key == relation else []
                hidden += [(dst, src_rows)] if (key[0], key[2]) == (destination, source) else []
                if hidden:
                    segments, seeds = graph._on_host.segments, found[key[2]].nodes
                    visible[key] = cpu.visible_edges(segments, seeds, *np.hstack(hidden))
            blocks, rows = self._blocks(found, epoch, visible), (src_rows, dst_rows, drawn_rows)
        return EdgeSample(_like(blocks, *passed), *(like(values, *passed) for values in rows))

    def _target(self, relation: Relation | None) -> Relation:
        if not self._is_typed and relation is not None:
            raise ValueError(f"relation is {relation}, but the graph has no relations; omit it")
        if self._is_typed and relation not in self._graphs:
            raise ValueError(f"relation must be one of {list(self._graphs)}, not {relation}")
        return relation or PLAIN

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

    @contextmanager
    def _numberings(self) -> Iterator[Numberings]:
        """Tables as long as the graph, so they are reused; but never by two threads at once."""
        try:
            found = self._spare.pop()
        except IndexError:
            found = {kind: cpu.Numbering(size) for kind, size in self._sizes.items()}
        yield found  # After an error they may be half written, and are dropped.
        for numbering in found.values():
            numbering.clear()
        self._spare.append(found)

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
        destinations = {kind: numbering.nodes for kind, numbering in found.items()}
        sampled = {}
        for relation, graph in self._graphs.items():
            segments, weights = graph._on_host.segments, graph._on_host.weights
            indptr, positions = cpu.choose_edges(
                segments, destinations[relation[2]], self._fanouts[relation][hop], self._replace,
                stream_key(self._seed, epoch, hop, relation), visible.get(relation),
            )  # fmt: skip
            ids = cpu.take(segments.columns, positions)
            weights = None if weights is None else cpu.take(weights, positions)
            sampled[relation] = indptr, ids, found[relation[0]].add(ids), weights
            add_bytes(2 * indptr.nbytes + 2 * positions.nbytes + 4 * ids.nbytes)

        sources = {kind: numbering.nodes for kind, numbering in found.items()}
        plain, by_id, rooted = {}, {}, {}
        for relation, (indptr, ids, places, weights) in sampled.items():
            source, _, destination = relation
            size, roots = sources[source].size, destinations[destination]
            plain[relation] = _graph(Segments(indptr, places, size), weights)
            root_ids = None if self._is_typed or has_repeats else roots
            by_id[relation] = _graph(Segments(indptr, ids, self._sizes[source], root_ids), weights)
            if not self._is_typed:
                root_places = np.arange(roots.size)
                rooted[relation] = _graph(Segments(indptr, places, size, root_places), weights)
        counts = {kind: nodes.size for kind, nodes in destinations.items()}
        if self._is_typed:
            return Block(plain, sources, counts, by_id, None, has_repeats)
        return Block(
            plain[PLAIN], sources[""], counts[""], by_id[PLAIN], rooted[PLAIN], has_repeats,
            _origin=self._origin,
        )  # fmt: skip


def _like(blocks: list[Block], *passed: Any) -> list[Block]:
    """The blocks, whose sources are tensors if the caller passed one."""

    def convert(ids: Any) -> Any:
        if isinstance(ids, dict):
            return {kind: convert(values) for kind, values in ids.items()}
        return like(ids.copy(), *passed)  # A graph trusts these ids, and a tensor is writable.

    if not any(map(is_tensor, passed)):
        return blocks
    return [dataclasses.replace(block, sources=convert(block.sources)) for block in blocks]


def _graph(segments: Segments, weights: np.ndarray | None) -> Graph:
    return Graph._holding(Adjacency(host(), segments, EdgeOrder(segments.num_edges), weights))
