"""One `gcn` layer with bias and relu, as each peer runs it fastest."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

import longtail as lt
from benchmarks.workloads import dgl_graph, import_dgl, torch_csr

Call = Callable[[], torch.Tensor]
BAG = "`F.embedding_bag` and matmul"


class Peers:
    """Holds each peer's form of a graph, built outside the timing."""

    def __init__(self, graph: lt.Graph) -> None:
        # With a self loop on each node, "gcn" is a plain mean, which saves the peers two passes.
        nodes = np.arange(graph.num_nodes)
        indices = np.insert(graph.indices, graph.indptr[:-1], nodes)
        self.csr = torch_csr(lt.Graph.from_csr(graph.indptr + np.arange(nodes.size + 1), indices))
        self.counts = self.csr.crow_indices().diff().float()[:, None]
        self.dgl = dgl_graph(graph)

    def bag(self, x: torch.Tensor) -> torch.Tensor:
        # Only "sum" has torch's fast path.
        indices, offsets = self.csr.col_indices(), self.csr.crow_indices()
        sums = functional.embedding_bag(indices, x, offsets, mode="sum", include_last_offset=True)
        return sums.div_(self.counts)

    def layers(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> dict[str, Call]:
        import torch_geometric

        pyg = torch_geometric.nn.SAGEConv(*weight.shape, root_weight=False)
        pyg.load_state_dict({"lin_l.weight": weight.T, "lin_l.bias": bias})
        dgl = import_dgl().nn.SAGEConv(*weight.shape, "gcn")
        dgl.load_state_dict({"fc_neigh.weight": weight.T, "bias": bias})

        def bag() -> torch.Tensor:
            if weight.shape[0] > weight.shape[1]:
                return self.bag(x @ weight).add_(bias).relu_()
            return torch.addmm(bias, self.bag(x), weight).relu_()

        return {
            BAG: bag,
            "PyG on torch CSR": lambda: pyg(x, self.csr).relu_(),
            "DGL": lambda: dgl(self.dgl, x).relu_(),
        }
