"""Batches of data whose edges are a torch sparse `adj_t`. PyG's loaders cut only torch-sparse's.

They are given the edges as a list, and a transform makes each batch's matrix.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import to_torch_csr_tensor

from longtail.frontends.torch.conversions import entries
from longtail.graph.sampling.arguments import HOMOGENEOUS
from longtail.graph.sampling.blocks import Relation

Transform = Callable[[Any], Any] | None

_VALUES = "edge_values_of_adj_t"  # PyG takes a name with "edge" for an attribute of the edges.


def edge_stores(data: Any) -> dict[Relation, Any]:
    if isinstance(data, HeteroData):
        return dict(data.edge_items())
    return {HOMOGENEOUS: data._store} if isinstance(data, Data) else {}


def has_matrix(store: Any) -> bool:
    return isinstance(matrix := store.get("adj_t"), Tensor) and matrix.layout != torch.strided


def with_edge_lists(data: Any, transform: Transform) -> tuple[Any, Transform]:
    """What to give PyG's loader in their place."""
    stores = edge_stores(data)
    keeps_list = {key: "edge_index" in store for key, store in stores.items() if has_matrix(store)}
    if not keeps_list:
        return data, transform
    data = copy.copy(data)
    for nodes in data.node_stores:
        nodes.num_nodes = nodes.num_nodes  # The matrix may be all that says so.
    for store in map(edge_stores(data).__getitem__, keeps_list):
        destinations, sources, store[_VALUES] = entries(store.pop("adj_t"))
        store.edge_index = torch.stack([sources, destinations])
    return data, _ToMatrices(keeps_list, transform)


@dataclass
class _ToMatrices:
    keeps_list: dict[Relation, bool]
    then: Transform

    def __call__(self, batch: Any) -> Any:
        stores = edge_stores(batch)
        for key, keeps_list in self.keeps_list.items():
            store = stores[key]
            # The sampler sorted the edges. Those that PyG made bidirectional may have no values.
            values, size = store.pop(_VALUES, None), store.size()[::-1]
            store.adj_t = to_torch_csr_tensor(
                store.edge_index.flip(0), values, size, is_coalesced=values is not None
            )
            if not keeps_list:
                del store.edge_index
        return batch if self.then is None else self.then(batch)
