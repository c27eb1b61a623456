"""Subclasses of PyG's layers, models and loaders, which give PyG's results."""

try:
    import torch_geometric  # noqa: F401
except ModuleNotFoundError as error:
    if error.name not in ("torch", "torch_geometric"):
        raise
    raise ModuleNotFoundError(
        f"longtail.pyg needs {error.name}; install it with pip install 'longtail[pyg]'. "
        "The layers of longtail.nn need no PyG",
        name=error.name,
    ) from error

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
