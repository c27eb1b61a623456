"""Graphs, aggregation and attention over their edges, and the fused GraphSAGE layer."""

from longtail.graph.attend import attention
from longtail.graph.operators import aggregate, sage
from longtail.graph.sampling import Block, EdgeSample, NeighborSampler
from longtail.graph.structure import Graph

__all__ = ["Block", "EdgeSample", "Graph", "NeighborSampler", "aggregate", "attention", "sage"]
