"""What a sampler gives."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Relation = tuple[str, str, str]  # (source type, name, destination type)


@dataclass(frozen=True, eq=False)
class Block:
    """The edges that one layer reads.

    `graph` is bipartite, and numbers its nodes by their place in `sources`, which holds their ids.
    The first `num_destinations` of them are its destinations. `global_graph` has the same edges,
    but its sources are the ids themselves, so it reads the whole graph's feature matrix.

    From a heterogeneous graph each field is a dict, by relation or by node type.
    """

    graph: Any
    sources: Any
    num_destinations: Any
    global_graph: Any = field(repr=False)
    # `graph`, finding the destinations' rows among the sources' so that no slice is needed.
    _rooted_graph: Any = field(repr=False)


class EdgeSample(NamedTuple):
    """Blocks for a batch of edges. The other fields are rows of the last block's output."""

    blocks: list[Block]
    src: np.ndarray  # [edges]
    dst: np.ndarray  # [edges]
    negatives: np.ndarray  # [edges, negatives]: destinations that `src` has no edge to
