"""A file from `Graph.save` in place of an edge list. It is mapped, and never copied."""

import os

from longtail.graph import Graph
from longtail.runtime.saving import PathLike


def is_saved_graph(path: PathLike) -> bool:
    """Whether it begins as safetensors does: with a small 64-bit length, then JSON."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def load_saved_graph(path: PathLike, **edge_flags: bool) -> Graph:
    """`edge_flags` says which of the flags that build a graph were given."""
    if given := [f"--{name.replace('_', '-')}" for name, is_set in edge_flags.items() if is_set]:
        raise ValueError(
            f"{path} is a saved graph, which is used as it was built; leave out {given[0]}"
        )
    graph = Graph.load(path)
    if graph.num_sources != graph.num_destinations:
        raise ValueError(f"{path} holds the bipartite {graph!r}; one set of nodes is needed")
    if not graph.num_edges:
        raise ValueError(f"{path} has no edges")
    return graph
