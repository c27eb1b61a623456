"""Graphs, aggregation over their edges, and the fused GraphSAGE layer."""

from longtail.graph.operators import aggregate, sage
from longtail.graph.structure import Graph

__all__ = ["Graph", "aggregate", "sage"]
