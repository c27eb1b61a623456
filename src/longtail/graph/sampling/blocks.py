"""What a sampler gives."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from longtail.graph.sampling.origin import Origin

Relation = tuple[str, str, str]  # (source type, name, destination type)


@dataclass(frozen=True, eq=False)
class Block:
    """The edges that one layer reads.

    `graph` is bipartite, and numbers its nodes by their place in `sources`, which holds their ids.
    The first `num_destinations` of them are its destinations. `global_graph` has the same edges,
    but its sources are the ids themselves, so it reads the whole graph's feature matrix.

    `edge_ids`, if the sampler was asked for them, says which input edge each of `graph`'s is.
    `times`, in a temporal sample, is the time as of which each of `sources` was sampled.

    From a heterogeneous graph each field is a dict, by relation or by node type.
    """

    graph: Any
    sources: Any
    num_destinations: Any
    global_graph: Any = field(repr=False)
    # `graph`, finding the destinations' rows among the sources' so that no slice is needed.
    _rooted_graph: Any = field(repr=False)
    # A node may be a destination twice. Roots must be distinct, so `global_graph` has none.
    _has_repeats: bool = field(default=False, repr=False)
    edge_ids: Any = field(default=None, repr=False)
    times: Any = field(default=None, repr=False)
    _origin: Origin | None = field(default=None, repr=False)

    def to(self, device: Any) -> "Block":
        """The block with its graphs on `device`. `sources` stays on the host."""

        def move(graph: Any) -> Any:
            if isinstance(graph, dict):
                return {relation: move(member) for relation, member in graph.items()}
            return None if graph is None else graph.to(device)

        names = ("graph", "global_graph", "_rooted_graph")
        return replace(self, **{name: move(getattr(self, name)) for name in names})


class EdgeSample(NamedTuple):
    """Blocks for a batch of edges. The other fields are rows of the last block's output."""

    blocks: list[Block]
    src: Any  # [edges]
    dst: Any  # [edges]
    negatives: Any  # [edges, negatives]: destinations that `src` has no edge to, nor is given one
