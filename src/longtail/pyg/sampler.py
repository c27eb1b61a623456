"""PyG's NeighborSampler, drawing with our kernels."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from torch_geometric import sampler as pyg
from torch_geometric.sampler.base import DataType, SubgraphType

from longtail.frontends.torch.tensors import draw_seed
from longtail.graph.sampling import arguments, subgraphs
from longtail.graph.sampling.arguments import HOMOGENEOUS
from longtail.graph.sampling.population import Arrays, Population
from longtail.pyg import sampler_inputs as inputs
from longtail.runtime import set_num_threads


class NeighborSampler(pyg.NeighborSampler):
    """PyG's own code draws the negatives, and turns a subgraph into a bidirectional one."""

    def __init__(
        self, data: Any, num_neighbors: Any, subgraph_type: Any, replace: bool, disjoint: bool,
        temporal_strategy: str, time_attr: str | None, weight_attr: str | None, directed: bool,
    ) -> None:  # fmt: skip
        if not directed:
            warnings.warn("directed is deprecated; use subgraph_type='induced'", stacklevel=3)
        if isinstance(num_neighbors, int):
            arguments.hop_counts(num_neighbors, "num_neighbors")  # PyG's error would not name it.
        self.data_type, self.sample_direction = DataType.from_data(data), "forward"
        if self.data_type == DataType.remote:
            # PyG reads the stores. Of all kinds of subgraph, only this does not ask for pyg-lib.
            induced = SubgraphType.induced
            super().__init__(data, [], induced, time_attr=time_attr, weight_attr=weight_attr)
            found = inputs.of_stores(self, time_attr)
        else:
            found, self.perm = inputs.of_data(data, time_attr, weight_attr), None
            self.edge_types = list(found.graphs)
        self._population = Population(
            found.graphs, found.sizes, found.weights, found.node_times, found.edge_times,
            temporal_strategy,
        )  # fmt: skip
        self._matrices, self._index_type = found.matrices, found.index_type
        node_times = {
            kind: torch.from_numpy(each) for kind, each in self._population.node_times.items()
        }
        self.node_time = self._unwrapped(node_times) if node_times else None
        self.num_nodes = self._unwrapped(found.sizes)
        self.num_neighbors, self.replace, self.disjoint = num_neighbors, replace, disjoint
        self.subgraph_type = SubgraphType(subgraph_type if directed else "induced")
        self.temporal_strategy, self.keep_orig_edges = temporal_strategy, False
        if self.disjoint and self.subgraph_type == SubgraphType.induced:
            raise ValueError(
                "subgraph_type='induced' would join the seeds' subgraphs, which disjoint=True and "
                "time_attr keep apart; use 'directional' or 'bidirectional'"
            )

    @property
    def is_temporal(self) -> bool:
        return self._population.time_type is not None

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        """torch would round integers to compare them with floats, and let later negatives pass."""
        if neg_sampling is None or self.node_time is None or (link_times := inputs.time) is None:
            return super().sample_from_edges(inputs, neg_sampling)
        inputs, count, kind = copy.copy(inputs), len(link_times), self._population.time_type
        inputs.time = torch.from_numpy(
            arguments.times("edge_label_time", link_times.cpu(), count, "link", kind)
        )
        out = super().sample_from_edges(inputs, neg_sampling)
        *rest, times = out.metadata  # The links' times, repeated for their negatives.
        out.metadata = *rest, link_times[torch.arange(len(times)) % count]
        return out

    def _unwrapped(self, values: dict[Any, Any]) -> Any:
        return values if self.is_hetero else next(iter(values.values()))

    def _fanouts(self) -> dict[Any, list[int]]:
        """Read for each batch, as PyG does: a program may set `num_neighbors` between them."""
        counts = self.num_neighbors.get_values(self.edge_types if self.is_hetero else None)
        if isinstance(counts, dict) and not self.is_hetero:
            raise TypeError("num_neighbors is a dict, but the data has no edge types; give a list")
        return {
            key: arguments.hop_counts(hops, "num_neighbors") if len(hops) else []
            for key, hops in (counts if self.is_hetero else {HOMOGENEOUS: counts}).items()
        }

    def _sample(self, seed: Any, seed_time: Any = None, **_: Any) -> Any:
        if torch.utils.data.get_worker_info() is not None:
            set_num_threads(1)  # As torch does in its workers.
        population, is_induced = self._population, self.subgraph_type == SubgraphType.induced
        seeds = arguments.seeds(_on_host(seed), population.sizes, self.is_hetero)
        named_times = arguments.by_key(
            _on_host(seed_time), "the seeds' times", seeds, self.is_hetero
        )
        times = population.seed_times(seeds, named_times, "input_time")
        # torch seeds each worker anew in each epoch.
        key = int(draw_seed())
        draws = subgraphs.Draws(self._fanouts(), bool(self.replace), key)
        if self.disjoint:
            sample = subgraphs.sample_disjoint(population, seeds, draws, times)
        else:
            sample = subgraphs.sample_subgraph(population, seeds, draws, is_induced)
        for relation in self._matrices:  # A sparse tensor's columns ascend within each row.
            edges = sample.edges[relation]
            order = np.lexsort((edges.sources, edges.destinations))
            sample.edges[relation] = subgraphs.Edges(*(values[order] for values in edges))
        return self._output(sample, has_hops=not is_induced)

    def _output(self, sample: subgraphs.Subgraph, has_hops: bool) -> Any:
        # PyG merges the two directions by a product of places, which would overflow 32 bits.
        is_merged = self.subgraph_type == SubgraphType.bidirectional
        kind = torch.int64 if is_merged else self._index_type

        def tensors(arrays: dict[Any, np.ndarray]) -> Any:
            return self._unwrapped({k: torch.from_numpy(v).to(kind) for k, v in arrays.items()})

        def copies(arrays: Arrays) -> Any:  # Those are read-only, and views of larger arrays.
            return tensors({key: values.copy() for key, values in arrays.items()})

        edges = sample.edges.items()
        return (pyg.HeteroSamplerOutput if self.is_hetero else pyg.SamplerOutput)(
            node=copies(sample.nodes),
            row=tensors({key: each.sources for key, each in edges}),
            col=tensors({key: each.destinations for key, each in edges}),
            edge=self._unwrapped({key: torch.from_numpy(each.ids) for key, each in edges}),
            batch=None if sample.seeds is None else copies(sample.seeds),
            num_sampled_nodes=self._unwrapped(sample.nodes_by_hop) if has_hops else None,
            num_sampled_edges=self._unwrapped(sample.edges_by_hop) if has_hops else None,
        )


def _on_host(values: Any) -> Any:
    if isinstance(values, dict):
        return {kind: each.cpu() for kind, each in values.items()}
    return None if values is None else values.cpu()
