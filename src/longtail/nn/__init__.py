"""PyTorch layers over the operators."""

from longtail.nn.dgl import from_dgl_state_dict
from longtail.nn.embedding import HashedEmbedding, HashedEmbeddingBag
from longtail.nn.graph_sage import GraphSAGE
from longtail.nn.hetero import HeteroSAGEConv
from longtail.nn.loader import NeighborLoader
from longtail.nn.sage_conv import SAGEConv

__all__ = [
    "GraphSAGE",
    "HashedEmbedding",
    "HashedEmbeddingBag",
    "HeteroSAGEConv",
    "NeighborLoader",
    "SAGEConv",
    "from_dgl_state_dict",
]
