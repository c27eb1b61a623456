"""Neighbour sampling, for training on batches of nodes or edges."""

from longtail.graph.sampling.blocks import Block, EdgeSample
from longtail.graph.sampling.sampler import NeighborSampler

__all__ = ["Block", "EdgeSample", "NeighborSampler"]
