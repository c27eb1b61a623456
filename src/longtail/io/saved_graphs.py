"""A file from `Graph.save` in place of an edge list. With one kind of node it is never copied."""

import os

import numpy as np
import pyarrow as pa

from longtail.graph import Graph
from longtail.io.nodes import EdgeList
from longtail.io.options import flag_name
from longtail.runtime.arrays import index_type
from longtail.runtime.saving import PathLike


def is_safetensors(path: PathLike) -> bool:
    """As a saved graph or model is: it begins with a small 64-bit length, then JSON."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def load_saved_graph(path: PathLike, **edge_flags: bool) -> Graph:
    """`edge_flags` says which of the flags that build a graph were given."""
    if flags := [flag_name(name) for name, is_set in edge_flags.items() if is_set]:
        raise ValueError(
            f"{path} is a saved graph, which is used as it was built; leave out {flags[0]}"
        )
    graph = Graph.load(path)
    if not graph.num_edges:
        raise ValueError(f"{path} has no edges")
    return graph


def stored_ends(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The source and the destination of each edge, in the order of `graph.weights`."""
    rows = np.arange(graph.num_destinations, dtype=index_type(graph.num_destinations))
    return graph.indices, np.repeat(rows, np.diff(graph.indptr))


def as_edge_list(graph: Graph, first_id: int) -> EdgeList:
    src, dst = (pa.array(ends.astype(np.int64) + first_id) for ends in stored_ends(graph))
    return EdgeList([src], [dst], None if graph.weights is None else graph.weights.astype("f"))
