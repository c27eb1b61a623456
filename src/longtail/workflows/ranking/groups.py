"""The nodes of one kind, under the ids that the user's own file has for them."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.id_lists import names_a_file, read_id_list
from longtail.io.node_kinds import Kinds, without_kind
from longtail.io.nodes import format_ids, positions

logger = logging.getLogger(__name__)

NO_VECTOR = "are new to the model, and no known neighbour or feature gives them a vector"


@dataclass(frozen=True)
class NodeGroup:
    ids: pa.Array  # Ascending, so that rows come in that order and a tie goes to the lower id.
    nodes: np.ndarray  # The number of each, which is its row of the vectors.
    kind: str | None

    @classmethod
    def of(cls, node_ids: pa.Array, nodes: np.ndarray, kind: str | None) -> "NodeGroup":
        """With a `kind`, these nodes' ids start with its name."""
        ids = node_ids.take(nodes)
        ids = ids if kind is None else without_kind(kind, ids)
        order = pc.sort_indices(ids).to_numpy()
        return cls(ids.take(order), nodes[order], kind)

    @classmethod
    def among(cls, node_ids: pa.Array, kinds: Kinds | None, end: int) -> "NodeGroup":
        """A graph's sources or its destinations, which with one kind are all its nodes."""
        if kinds is None:
            return cls.of(node_ids, np.arange(len(node_ids)), None)
        return cls.of(node_ids, kinds.nodes(end), kinds.names[end])

    def __len__(self) -> int:
        return len(self.nodes)

    def where(self, kept: np.ndarray) -> "NodeGroup":
        return replace(self, ids=self.ids.filter(kept), nodes=self.nodes[kept])

    def within(self, nodes: np.ndarray) -> "NodeGroup":
        return self.where(np.isin(self.nodes, nodes, kind="table"))

    def describe(self) -> str:
        of_kind = "" if self.kind is None else f" of {self.kind!r}"
        return f"{len(self):,} id(s){of_kind} ({format_ids(self.ids)})"

    def without(self, is_lacking: np.ndarray, why: str) -> "NodeGroup":
        """`is_lacking` has an item for every node. Those that it drops are named in a warning."""
        if not (dropped := is_lacking[self.nodes]).any():
            return self
        logger.warning(f"{self.where(dropped).describe()} {why}")
        return self.where(~dropped)

    def chosen(self, sources: str, encoding: str | None) -> "NodeGroup":
        """Those that `--sources` lists."""
        asked = read_id_list(sources, "--sources", self.kind, self.ids, encoding)
        found = positions([asked], self.ids)
        unknown = NodeGroup(asked, found, self.kind).where(found < 0)
        if len(unknown) == len(asked):
            no_file = "" if names_a_file(sources) else f"there is no file {sources!r}, and "
            raise ValueError(
                f"--sources: {no_file}none of the {unknown.describe()} is known; "
                f"the known ones are like {format_ids(self.ids)}"
            )
        if len(unknown):
            logger.warning(f"--sources: {unknown.describe()} are not known, and get no rows")
        is_asked = np.zeros(len(self), bool)
        is_asked[found[found >= 0]] = True
        return self.where(is_asked)
