"""The graphs that the benchmarks run on, and the peers' views of them."""

import os
import sys
import types
import warnings

import numpy as np
import torch

import longtail as lt
from benchmarks import real_data
from benchmarks.synthetic import edges_of as edges_of
from benchmarks.synthetic import products as products

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def star(leaves: int = 200_000) -> lt.Graph:
    """One hub, joined both ways to every other node."""
    return lt.Graph.from_edges(np.arange(1, leaves + 1), np.zeros(leaves, int), undirected=True)


def real_graph(name: str) -> lt.Graph:
    """tolokers, musae_facebook or pubmed, with every edge once in each direction."""
    if name == "tolokers":
        edges = np.load(real_data.find("tolokers/tolokers.npz"))["edges"]
    else:
        file = "facebook_edges.csv" if name == "musae_facebook" else "edges.csv"
        edges = np.loadtxt(real_data.find(f"{name}/{file}"), np.int64, delimiter=",", skiprows=1)
    return lt.Graph.from_edges(*edges.T, undirected=True, coalesce=True)


def features(rows: int, width: int, seed: int = 0) -> torch.Tensor:
    """Values in ±1, on huge pages for every contender alike."""
    values = np.random.default_rng(seed).random((rows, width), np.float32)
    return torch.from_numpy(values).mul_(2).sub_(1)


def torch_csr(graph: lt.Graph, index_type: torch.dtype = torch.int32) -> torch.Tensor:
    """The transposed adjacency matrix, which is PyG's fastest input."""
    indptr, indices = (torch.tensor(a, dtype=index_type) for a in (graph.indptr, graph.indices))
    shape = (graph.num_destinations, graph.num_sources)
    return torch.sparse_csr_tensor(indptr, indices, torch.ones(graph.num_edges), shape)


def import_dgl() -> types.ModuleType:
    """DGL 2.1 runs on current torch once an empty module stands in for its graphbolt."""
    os.environ.setdefault("DGLBACKEND", "pytorch")
    sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))
    import dgl

    return dgl


def dgl_graph(graph: lt.Graph, index_type: torch.dtype = torch.int32):
    indptr, indices = (torch.tensor(a, dtype=index_type) for a in (graph.indptr, graph.indices))
    edge_ids = torch.empty(0, dtype=index_type)
    return import_dgl().graph(("csc", (indptr, indices, edge_ids)), num_nodes=graph.num_nodes)
