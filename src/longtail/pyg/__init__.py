"""Subclasses of PyG's layers, models and loaders, which give PyG's results."""

from longtail._extras import needs_extra

with needs_extra("pyg", __name__, "The layers of longtail.nn need no PyG"):
    import torch_geometric  # noqa: F401

from longtail.pyg.acceleration import accelerate
from longtail.pyg.gat_conv import GATConv
from longtail.pyg.gcn_conv import GCNConv
from longtail.pyg.gin_conv import GINConv
from longtail.pyg.loaders import LinkNeighborLoader, NeighborLoader
from longtail.pyg.models import GAT, GCN, GIN, GraphSAGE
from longtail.pyg.sage_conv import SAGEConv

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "GATConv",
    "GCNConv",
    "GINConv",
    "GraphSAGE",
    "LinkNeighborLoader",
    "NeighborLoader",
    "SAGEConv",
    "accelerate",
]
