"""A call's arguments, read as PyG reads them. A ValueError says why they have no fused form."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from longtail.frontends.torch.tensors import FLOAT_TYPES, PLAIN_TYPES
from longtail.frontends.torch.tools import is_intercepted
from longtail.layers.inputs import Size
from longtail.pyg.fallback import reduction_of
from longtail.runtime.dispatch import BACK_ENDS


def pair_of(layer: Any, x: Any, may_be_sparse: bool = False) -> tuple[Tensor, Tensor | None]:
    """The features of the sources, and of the destinations if there are any."""
    if isinstance(x, Tensor):
        _check_features(layer, x, may_be_sparse)
        return x, x
    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise ValueError("x is neither a tensor nor a pair")
    if layer.flow != "source_to_target":
        raise ValueError("x is a pair, and the flow is from target to source")
    _check_features(layer, x[0], may_be_sparse)
    if x[1] is not None:
        _check_features(layer, x[1], may_be_sparse)
    return x[0], x[1]


def _check_features(layer: Any, x: Any, may_be_sparse: bool) -> None:
    if type(x) not in PLAIN_TYPES and not (isinstance(x, Tensor) and is_intercepted()):
        raise ValueError(f"x is a {type(x).__name__}")
    if not x.is_cpu and x.device.type not in BACK_ENDS:
        raise ValueError(f"longtail has no kernels for the device {x.device.type}")
    if x.dtype not in FLOAT_TYPES:
        raise ValueError(f"x is {x.dtype}")
    if x.layout is not torch.strided and (x.requires_grad or not may_be_sparse):
        raise ValueError("x is sparse")
    if x.ndim < 2 or layer.node_dim not in (-2, x.ndim - 2):
        raise ValueError("node_dim is not the last dimension of x but one")


def is_edge_list(edge_index: Any) -> bool:
    """False for a sparse tensor."""
    if not isinstance(edge_index, Tensor):
        raise ValueError(f"edge_index is a {type(edge_index).__name__}")
    return edge_index.layout is torch.strided


def edges_of(
    layer: Any, edge_index: Any, x: Tensor, roots: Tensor | None, size: Any
) -> tuple[Tensor, Size | None]:
    """The edges and the `size` that mean to the layers' algebra what these mean to PyG."""
    if not is_edge_list(edge_index):
        return _matrix(layer, edge_index, x), None
    if isinstance(edge_index, EdgeIndex):
        edge_index, size = edge_index.as_tensor(), edge_index.sparse_size()
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise ValueError(f"edge_index is {edge_index.dtype}")
    if layer.flow != "source_to_target":
        edge_index = edge_index.flip(0)
    if size is not None:
        for count, rows in zip(size, (x, roots), strict=True):
            if count is not None and rows is not None and count != rows.shape[-2]:
                raise ValueError("size is not that of the features")
    return edge_index, size if roots is None else None


def _matrix(layer: Any, matrix: Tensor, x: Tensor) -> Tensor:
    if layer.flow != "source_to_target" or x.ndim != 2:
        raise ValueError("a sparse matrix comes with another flow, or with a batch of features")
    if layer._reads_values:
        # Without `fuse` PyG drops the values, and with it reads `aggr` in place of `aggr_module`.
        if not layer.fuse or not names_its_aggregator(layer):
            raise ValueError("a sparse matrix comes with an aggregator that is not named by aggr")
        if matrix.dtype != x.dtype:
            raise ValueError(f"the sparse matrix is {matrix.dtype} and the features {x.dtype}")
    return matrix.coalesce() if matrix.layout is torch.sparse_coo else matrix


def names_its_aggregator(layer: Any) -> bool:
    return bool(reduction_of(layer) == ("sum" if layer.aggr == "add" else layer.aggr))
