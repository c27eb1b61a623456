"""Batches of nodes with their sampled blocks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data

from longtail.graph import Block, Graph, NeighborSampler
from longtail.graph.sampling import arguments
from longtail.graph.sampling.blocks import Relation
from longtail.runtime import set_num_threads
from longtail.runtime.arrays import view, whole_number

_Batch = tuple[torch.Tensor, list[Block]]
_BATCH_SIZE = 1024


class NeighborLoader(data.DataLoader[_Batch]):
    """Gives `(nodes, blocks)` for each batch, with a new order and new samples in each epoch.

    `nodes` is ids or a mask, and by default all; for a heterogeneous graph, a pair of a node type
    and one of those. Other keywords, such as `num_workers`, go to torch's DataLoader. A
    `sampler` or `batch_sampler` gives positions in `nodes`, and takes the place of `shuffle`.

    The keywords from `edge_ids` to `temporal_strategy` are NeighborSampler's. `times` has a time
    for each of `nodes`, which may then repeat.
    """

    def __init__(
        self, graph: Graph | Mapping[Relation, Graph],
        fanouts: Sequence[int] | Mapping[Relation, Sequence[int]], nodes: Any = None, *,
        batch_size: int = _BATCH_SIZE, shuffle: bool = True, drop_last: bool = False,
        replace: bool = False, seed: int = 0, edge_ids: bool = False, weights: Any = None,
        node_times: Any = None, edge_times: Any = None, temporal_strategy: str = "uniform",
        times: Any = None, **loader_options: Any,
    ) -> None:  # fmt: skip
        sampler = NeighborSampler(
            graph, fanouts, seed=seed, replace=replace, edge_ids=edge_ids, weights=weights,
            node_times=node_times, edge_times=edge_times, temporal_strategy=temporal_strategy,
        )  # fmt: skip
        kind, ids = _seeds(nodes, sampler._sizes, sampler._is_typed, times is not None)
        samples = _Samples(sampler, kind)
        named_times = {} if times is None else {kind or "": ("times", times)}
        if seed_times := sampler._population.seed_times({kind or "": ids}, named_times, "times"):
            samples.timed, ids = (ids, seed_times[kind or ""]), np.arange(ids.size)
        size = whole_number(batch_size, "batch_size", 1)
        chosen = _batch_sampler(loader_options, size, bool(drop_last))
        self._batches = (
            _Batches(ids, size, shuffle, drop_last, seed)
            if chosen is None
            else _SamplerBatches(ids, chosen)
        )
        self._next_epoch = 0
        # With torch's global generator, the number of workers would change dropout's draws.
        options = {"generator": torch.Generator(), "collate_fn": _as_it_is, **loader_options}
        super().__init__(samples, None, sampler=self._batches, **options)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, as when resuming. Otherwise passes count from 0."""
        self._next_epoch = whole_number(epoch, "epoch")
        if isinstance(self._batches, _SamplerBatches):
            self._batches.set_epoch(self._next_epoch)

    def __iter__(self) -> Any:
        self._batches.epoch = self._next_epoch
        self._next_epoch += 1
        return super().__iter__()


class _Batches:
    """Runs in the main process, and sends the epoch along: persistent workers keep no count."""

    def __init__(
        self, ids: np.ndarray, size: int, shuffle: bool, drop_last: bool, seed: int
    ) -> None:
        self.ids, self.size, self.shuffle, self.seed, self.epoch = ids, size, shuffle, seed, 0
        self.count = ids.size // size if drop_last else -(-ids.size // size)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[tuple[np.ndarray, int]]:
        ids, epoch = self.ids, self.epoch
        if self.shuffle:  # NumPy promises the raw stream for all its versions, but not its shuffle.
            ids = ids[
                np.random.PCG64([self.seed, epoch]).random_raw(ids.size).argsort(kind="stable")
            ]
        return ((ids[i * self.size : (i + 1) * self.size], epoch) for i in range(self.count))


class _SamplerBatches:
    """As `_Batches`, for the batches of positions that the user's sampler draws."""

    def __init__(self, ids: np.ndarray, batch_sampler: Any) -> None:
        self.ids, self.batch_sampler, self.epoch = ids, batch_sampler, 0

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[tuple[np.ndarray, int]]:
        epoch = self.epoch
        return ((self._ids_at(positions), epoch) for positions in self.batch_sampler)

    def set_epoch(self, epoch: int) -> None:
        """This object is `loader.sampler`, on which distributed training loops call it."""
        for sampler in (self.batch_sampler, getattr(self.batch_sampler, "sampler", None)):
            if tell := getattr(sampler, "set_epoch", None):
                tell(epoch)

    def _ids_at(self, positions: Iterable[Any]) -> np.ndarray:
        name, last = "a sampler gives positions in nodes, not ids: each", self.ids.size - 1
        return self.ids[[whole_number(position, name, 0, last) for position in positions]]


class _Samples(data.Dataset[_Batch]):
    # A temporal loader's seeds and their times. A batch is then positions among them, not ids.
    timed: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, sampler: NeighborSampler, kind: str | None) -> None:
        self.sampler, self.kind = sampler, kind

    def __getitem__(self, batch: tuple[np.ndarray, int]) -> _Batch:
        if data.get_worker_info() is not None:
            set_num_threads(1)  # As torch does in its workers.
        (ids, epoch), times = batch, None
        if self.timed is not None:
            ids, times = self.timed[0][ids], self._by_type(self.timed[1][ids])
        blocks = self.sampler._sample(self._by_type(ids), epoch, may_repeat=True, times=times)
        return torch.tensor(ids), blocks

    def _by_type(self, values: np.ndarray) -> Any:
        return values if self.kind is None else {self.kind: values}


def _as_it_is(batch: Any) -> Any:
    return batch


def _batch_sampler(options: dict[str, Any], size: int, drop_last: bool) -> Iterable[Any] | None:
    """Takes `sampler` and `batch_sampler` out of the options."""
    sampler, batches = options.pop("sampler", None), options.pop("batch_sampler", None)
    for name, value in (("sampler", sampler), ("batch_sampler", batches)):
        if not isinstance(value, Iterable | None):
            raise TypeError(
                f"{name} must give positions in nodes, as those of torch.utils.data do, "
                f"but a {type(value).__name__} is not iterable"
            )
    if batches is None:
        return None if sampler is None else data.BatchSampler(sampler, size, drop_last)
    if sampler is not None or size != _BATCH_SIZE or drop_last:
        raise ValueError("batch_sampler makes the batches; omit sampler, batch_size and drop_last")
    return batches


def _seeds(
    nodes: Any, sizes: dict[str, int], is_typed: bool, may_repeat: bool
) -> tuple[str | None, np.ndarray]:
    kind = None
    if is_typed:
        kind, nodes = nodes if isinstance(nodes, tuple) and len(nodes) == 2 else (nodes, None)
        if not isinstance(kind, str) or kind not in sizes:
            raise ValueError(
                f"nodes must be a node type or (node type, ids), with a type among {list(sizes)}"
            )
    count = sizes[kind or ""]
    nodes = np.arange(count) if nodes is None else view(nodes, "nodes")
    if nodes.dtype == bool:
        if nodes.shape != (count,):
            raise ValueError(f"nodes is a mask of the shape {nodes.shape}, but needs ({count},)")
        nodes = np.flatnonzero(nodes)
    ids = arguments.ids(nodes, "nodes", count)
    in_order = np.sort(ids)
    if (repeated := in_order[1:][in_order[1:] == in_order[:-1]]).size and not may_repeat:
        raise ValueError(f"nodes has {repeated[0]} more than once; give each node once")
    return kind, ids
