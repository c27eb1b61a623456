"""What a sampler needs of PyG's data: its graphs, and the attributes that bias the draws."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from longtail.frontends.torch.conversions import entries
from longtail.graph import Graph
from longtail.graph.sampling.arguments import HOMOGENEOUS, NamedArrays
from longtail.graph.sampling.blocks import Relation
from longtail.pyg.sampled_matrices import edge_stores, has_matrix


class _Inputs(NamedTuple):
    sizes: dict[str, int]
    graphs: dict[Relation, Graph]
    index_type: torch.dtype  # Of the data's edges, and so of a batch's.
    weights: NamedArrays
    node_times: NamedArrays
    edge_times: NamedArrays
    matrices: list[Relation]  # Those whose edges are a torch sparse `adj_t`.


def of_data(data: Any, time_attr: str | None, weight_attr: str | None) -> _Inputs:
    edges = edge_stores(data)
    if isinstance(data, HeteroData):
        kinds = dict.fromkeys([*data.node_types, *(kind for key in edges for kind in key[::2])])
        nodes = {kind: data[kind] for kind in kinds}
    else:
        nodes = {"": data._store}
    sizes = {kind: store.num_nodes for kind, store in nodes.items()}
    for kind, size in sizes.items():
        if size is None:
            raise ValueError(f"{_path(kind)} has an unknown number of nodes; set its num_nodes")
    ends = {key: _ends(store, _path(key)) for key, store in edges.items()}
    node_times, edge_times = _attribute(nodes, time_attr), _attribute(edges, time_attr)
    if not isinstance(data, HeteroData) and node_times:  # One store holds both kinds.
        (edge_times if data.is_node_attr(time_attr) else node_times).clear()
    weights = _attribute(edges, weight_attr)
    if time_attr is not None and not (node_times or edge_times):
        raise ValueError(f"time_attr is {time_attr!r}, but no nodes or edges have that attribute")
    if weight_attr is not None and not weights:
        raise ValueError(f"weight_attr is {weight_attr!r}, but no edges have that attribute")
    matrices = [key for key, store in edges.items() if has_matrix(store)]
    return _Inputs(sizes, *_graphs(ends, sizes), weights, node_times, edge_times, matrices)


def of_stores(sampler: Any, time_attr: str | None) -> _Inputs:
    """From what PyG's sampler has read of a FeatureStore and a GraphStore."""
    if sampler.is_hetero:
        sizes, times = sampler.num_nodes, sampler.node_time or {}
        names = sampler.to_rel_type.items()
        columns = {key: (sampler.row_dict[name], sampler.colptr_dict[name]) for key, name in names}
    else:
        sizes, columns = {"": sampler.num_nodes}, {HOMOGENEOUS: (sampler.row, sampler.colptr)}
        times = {} if sampler.node_time is None else {"": sampler.node_time}
    if time_attr is not None and not times:
        raise ValueError(
            f"time_attr is {time_attr!r}, but PyG finds no such times of nodes in the FeatureStore "
            "(without node types, only 'time'); for times of edges, pass a Data or a HeteroData"
        )
    ends = {
        key: (sources, torch.repeat_interleave(pointers.diff()))
        for key, (sources, pointers) in columns.items()
    }
    node_times = {kind: (f"the times of {_path(kind)}", each) for kind, each in times.items()}
    return _Inputs(sizes, *_graphs(ends, sizes), {}, node_times, {}, [])


def _path(key: Any) -> str:
    return "data" if key in ("", HOMOGENEOUS) else f"data[{key!r}]"


def _attribute(stores: dict[Any, Any], name: str | None) -> NamedArrays:
    return {
        key: (f"{_path(key)}.{name}", torch.as_tensor(store[name]).detach().cpu())
        for key, store in stores.items()
        if name in store
    }


def _ends(store: Any, path: str) -> tuple[Tensor, Tensor]:
    """The sources and destinations, in the order of the edges' attributes."""
    if has_matrix(store):
        destinations, sources, _ = entries(store.adj_t)
        listed = store.get("edge_index")
        if listed is not None and not torch.equal(listed, torch.stack([sources, destinations])):
            raise ValueError(
                f"{path}.edge_index and adj_t differ in their edges or in their order, which the "
                "edges' attributes must share; delete one, or make adj_t with ToSparseTensor"
            )
    elif "adj_t" in store and hasattr(store.adj_t, "coo"):  # torch-sparse's.
        destinations, sources, _ = store.adj_t.coo()
    elif "edge_index" in store:
        if store.edge_index.ndim != 2 or len(store.edge_index) != 2:
            shape = tuple(store.edge_index.shape)
            raise ValueError(f"{path}.edge_index must have the shape (2, edges), not {shape}")
        sources, destinations = store.edge_index
    elif "adj" in store or "adj_t" in store:
        raise TypeError(f"{path} has its edges in adj or a dense adj_t; give it an edge_index")
    else:
        sources = destinations = torch.empty(0, dtype=torch.int64)
    if "adj_t" in store and store.num_edges != len(sources):
        raise ValueError(
            f"{path}.adj_t has {len(sources)} entries, but its edges' attributes have "
            f"{store.num_edges}; coalesce the edges before making the matrix"
        )
    return sources, destinations


def _graphs(
    ends: dict[Relation, tuple[Tensor, Tensor]], sizes: dict[str, int]
) -> tuple[dict[Relation, Graph], torch.dtype]:
    graphs = {}
    for key, pair in ends.items():
        # `as_tensor` opens PyG's Index, which an EdgeIndex's rows are.
        src, dst = ((ids.as_tensor() if hasattr(ids, "as_tensor") else ids).cpu() for ids in pair)
        try:
            graphs[key] = Graph.from_edges(src, dst, num_nodes=(sizes[key[0]], sizes[key[2]]))
        except (TypeError, ValueError) as error:
            raise type(error)(f"in the edges of {_path(key)}, {error}") from None
    is_narrow = {sources.dtype for sources, _ in ends.values()} == {torch.int32}
    return graphs, torch.int32 if is_narrow else torch.int64
