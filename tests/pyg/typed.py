"""A graph with two types of nodes, and what PyG's tools need around a layer."""

import torch
from torch_geometric.explain import Explainer, GNNExplainer

from pyg.pairs import EDGES, rows

TYPED_EDGES = {
    ("user", "follows", "user"): EDGES,
    ("user", "rates", "film"): EDGES[:, 2:],
    ("film", "pleases", "user"): EDGES.flip(0),
}
METADATA = ["user", "film"], list(TYPED_EDGES)


def typed_rows():
    return {"user": rows(), "film": rows(5)}


class Net(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).tanh()


def explainer_of(model, edge_mask_type, algorithm=None, node_mask_type="attributes"):
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    algorithm = algorithm or GNNExplainer(epochs=3)
    return Explainer(model, algorithm, "model", config, node_mask_type, edge_mask_type)
