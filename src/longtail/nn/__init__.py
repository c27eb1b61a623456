"""PyTorch layers over the operators."""

from longtail._extras import needs_extra

with needs_extra("torch", __name__):
    import torch  # noqa: F401

from longtail.nn.collection import EmbeddingCollection
from longtail.nn.dgl import from_dgl_state_dict
from longtail.nn.embedding import HashedEmbedding, HashedEmbeddingBag
from longtail.nn.gat import GAT
from longtail.nn.gat_conv import GATConv
from longtail.nn.gcn import GCN
from longtail.nn.gcn_conv import GCNConv
from longtail.nn.gin import GIN
from longtail.nn.gin_conv import GINConv
from longtail.nn.graph_sage import GraphSAGE
from longtail.nn.hetero import HeteroSAGEConv
from longtail.nn.loader import NeighborLoader
from longtail.nn.sage_conv import SAGEConv

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "EmbeddingCollection",
    "GATConv",
    "GCNConv",
    "GINConv",
    "GraphSAGE",
    "HashedEmbedding",
    "HashedEmbeddingBag",
    "HeteroSAGEConv",
    "NeighborLoader",
    "SAGEConv",
    "from_dgl_state_dict",
]
