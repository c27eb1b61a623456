"""PyG's neighbour loaders, with no need of pyg-lib or torch-sparse."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import loader
from torch_geometric.loader.utils import get_edge_label_index

from longtail.pyg.sampled_matrices import Transform, with_edge_lists
from longtail.pyg.sampler import NeighborSampler


class NeighborLoader(loader.NeighborLoader):
    """PyG's arguments and batches. `is_sorted` is accepted, and never relied on."""

    def __init__(
        self, data: Any, num_neighbors: Any, input_nodes: Any = None,
        input_time: Tensor | None = None, replace: bool = False, subgraph_type: Any = "directional",
        disjoint: bool = False, temporal_strategy: str = "uniform", time_attr: str | None = None,
        weight_attr: str | None = None, transform: Transform = None,
        transform_sampler_output: Transform = None, is_sorted: bool = False,
        filter_per_worker: bool | None = None, neighbor_sampler: Any = None, directed: bool = True,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        if neighbor_sampler is None:
            neighbor_sampler = NeighborSampler(
                data, num_neighbors, subgraph_type, replace, disjoint, temporal_strategy, time_attr,
                weight_attr, directed,
            )  # fmt: skip
        data, transform = with_edge_lists(data, transform)
        super().__init__(
            data, num_neighbors, _as_tensor(input_nodes), input_time, time_attr=time_attr,
            transform=transform, transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker, neighbor_sampler=neighbor_sampler, **kwargs,
        )  # fmt: skip
        _check_count(input_time, "input_time", len(self.input_data.node), "input nodes")


class LinkNeighborLoader(loader.LinkNeighborLoader):
    """PyG's arguments and batches. `is_sorted` is accepted, and never relied on."""

    def __init__(
        self, data: Any, num_neighbors: Any, edge_label_index: Any = None,
        edge_label: Tensor | None = None, edge_label_time: Tensor | None = None,
        replace: bool = False, subgraph_type: Any = "directional", disjoint: bool = False,
        temporal_strategy: str = "uniform", neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None, time_attr: str | None = None,
        weight_attr: str | None = None, transform: Transform = None,
        transform_sampler_output: Transform = None, is_sorted: bool = False,
        filter_per_worker: bool | None = None, neighbor_sampler: Any = None, directed: bool = True,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        if neighbor_sampler is None:
            neighbor_sampler = NeighborSampler(
                data, num_neighbors, subgraph_type, replace, disjoint, temporal_strategy, time_attr,
                weight_attr, directed,
            )  # fmt: skip
        data, transform = with_edge_lists(data, transform)
        super().__init__(
            data, num_neighbors, edge_label_index, edge_label, edge_label_time,
            neg_sampling=neg_sampling, neg_sampling_ratio=neg_sampling_ratio, time_attr=time_attr,
            transform=transform, transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker, neighbor_sampler=neighbor_sampler, **kwargs,
        )  # fmt: skip
        if (links := get_edge_label_index(data, edge_label_index)[1]).ndim != 2 or len(links) != 2:
            shape = tuple(links.shape)
            raise ValueError(f"edge_label_index must have the shape (2, links), not {shape}")
        for name, values in (("edge_label", edge_label), ("edge_label_time", edge_label_time)):
            _check_count(values, name, links.shape[1], "input edges")


def _as_tensor(nodes: Any) -> Any:
    """PyG would read a mask that is no boolean tensor as the ids 0 and 1."""
    if isinstance(nodes, list | tuple) and len(nodes) == 2 and isinstance(nodes[0], str):
        return nodes[0], _as_tensor(nodes[1])
    if isinstance(nodes, Tensor) and nodes.dtype == torch.uint8:
        raise TypeError("input_nodes is uint8; make a mask .bool(), and ids .long()")
    if isinstance(nodes, Tensor) or np.ndim(nodes) != 1:
        return nodes
    return torch.tensor(values.copy()) if (values := np.asarray(nodes)).dtype == bool else nodes


def _check_count(values: Tensor | None, name: str, count: int, what: str) -> None:
    """PyG would take the first of too many, which are other seeds'."""
    if values is not None and len(values) != count:
        raise ValueError(f"{name} has {len(values)} values for {count} {what}; give one for each")
