"""Inputs that reach every bucket of the kernels."""

import numpy as np
import torch

import longtail as lt

# Each side of every bound: the buckets, direct accumulation, a piece, and a batch of pieces.
DEGREES = [0, 1, 2, 7, 8, 15, 16, 17, 31, 32, 33, 127, 128, 129, 256, 0, 32 * 128 + 1, 3]


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).standard_normal(shape)).to(dtype)


def exactly(values):
    return values.detach().double().numpy()


def random_ids(size, dtype=np.int64):
    return np.random.default_rng(size).integers(-(2**63), 2**63, size).astype(dtype)


def graph_of(degrees, sources=None):
    """On the NPU, with its edges."""
    dst = np.repeat(np.arange(len(degrees)), degrees)
    src = random_ids(len(dst)) % (sources or len(degrees))
    graph = lt.Graph.from_edges(src, dst, num_nodes=(sources or len(degrees), len(degrees)))
    return graph.to("npu:0"), src, dst
