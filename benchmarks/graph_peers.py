"""One `gcn` layer with bias and relu, as each peer runs it fastest."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import longtail as lt
from benchmarks import matmul
from benchmarks.harness import race
from benchmarks.workloads import dgl_graph, import_dgl, torch_csr

Call = Callable[[], torch.Tensor]
BAG, PYG, DGL = "`F.embedding_bag` and matmul", "PyG on torch CSR", "DGL"


class Peers:
    """Holds each peer's form of a graph, built outside the timing."""

    def __init__(self, graph: lt.Graph) -> None:
        # With a self loop on each node, "gcn" is a plain mean, which saves the peers two passes.
        nodes = np.arange(graph.num_nodes)
        indices = np.insert(graph.indices, graph.indptr[:-1], nodes)
        self.csr = torch_csr(lt.Graph.from_csr(graph.indptr + np.arange(nodes.size + 1), indices))
        self.counts = self.csr.crow_indices().diff().float()[:, None]
        self.dgl = dgl_graph(graph)

    def bag(self, x: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        # Only "sum" has torch's fast path.
        indices, offsets = self.csr.col_indices(), self.csr.crow_indices()
        sums = functional.embedding_bag(indices, x, offsets, mode="sum", include_last_offset=True)
        sums = sums.to(dtype or x.dtype)  # Dividing by another type would take a slow path.
        return sums.div_(self.counts.to(sums.dtype))

    def layer(
        self, peer: str, library: str, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
    ) -> Call:
        """A peer's layer on one library's matrix product. `weight` is outputs by inputs."""
        outputs, inputs = weight.shape
        if peer == BAG:
            product = partial(matmul.product, library)
            if inputs > outputs:
                return lambda: self.bag(product(x, weight)).add_(bias).relu_()
            return lambda: product(self.bag(x), weight, bias, relu=True)
        if peer == PYG:
            from torch_geometric.nn import SAGEConv

            conv, arguments = SAGEConv(inputs, outputs, root_weight=False), (x, self.csr)
            conv.load_state_dict({"lin_l.weight": weight, "lin_l.bias": bias})
        else:
            conv, arguments = import_dgl().nn.SAGEConv(inputs, outputs, "gcn"), (self.dgl, x)
            conv.load_state_dict({"fc_neigh.weight": weight, "bias": bias})
        matmul.using(library, conv)
        return lambda: conv(*arguments).relu_()

    def bfloat16_layers(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
    ) -> dict[str, Call]:
        """`BAG` from and to bfloat16. Without instructions for that type, float32 is faster."""
        wide = weight.float(), bias.float()
        trials = {
            "bfloat16": partial(matmul.product, matmul.TORCH, x[:1024], weight),
            "float32": partial(matmul.product, matmul.TORCH, x[:1024].float(), wide[0]),
        }
        times = race(trials, rounds=1)
        forms = {}
        if times["bfloat16"] < 2 * times["float32"]:
            has_onednn = torch.ops.mkldnn._is_mkldnn_bf16_supported()
            for library in (matmul.TORCH, matmul.ONEDNN)[: 1 + has_onednn]:
                call = self.layer(BAG, library, x, weight, bias)
                forms[f"{matmul.named(BAG, library)}, in bfloat16"] = call

        def widened(library: str) -> torch.Tensor:
            return self.layer(BAG, library, x.float(), *wide)().bfloat16()

        def mixed(library: str) -> torch.Tensor:
            if x.shape[1] > len(weight):
                products = matmul.product(library, x.float(), wide[0]).bfloat16()
                return self.bag(products).add_(bias).relu_()
            return matmul.product(library, self.bag(x, torch.float32), *wide, relu=True).bfloat16()

        for library in matmul.LIBRARIES:
            forms[f"{matmul.named(BAG, library)}, in float32"] = partial(widened, library)
            forms[f"{matmul.named(BAG, library)}, product in float32"] = partial(mixed, library)
        return forms
