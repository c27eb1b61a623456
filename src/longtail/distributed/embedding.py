"""An embedding table whose rows are spread over the ranks."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from longtail.distributed import columns, exchange, refusals
from longtail.distributed.exchange import Call
from longtail.distributed.optimizer_state import mark_optimizer_states
from longtail.distributed.ranks import Ranks
from longtail.distributed.routing import Route, even_bounds, route
from longtail.distributed.shard import Shard
from longtail.embedding import checks, state
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.columns import Feed
from longtail.embedding.operators import ARGUMENTS, bounds_of
from longtail.frontends.torch.table_state import sharded_layer, state_of
from longtail.frontends.torch.tensors import new_table, to_buffers
from longtail.frontends.torch.tools import is_exporting
from longtail.hashing import SlotTable
from longtail.nn import HashedEmbeddingBag
from longtail.runtime.arrays import FLOAT32, is_tensor
from longtail.runtime.buffers import as_floats
from longtail.runtime.capacity import describe_memory

_VALUES_AT_ONCE = 1 << 20


class ShardedEmbeddingBag(HashedEmbeddingBag):
    """`HashedEmbeddingBag` with `weight` cut by rows over the ranks of `process_group`.

    Every rank builds it, calls it and runs its backward pass, each with a batch of its own, which
    may be empty. The table's gradient is the mean over the ranks, as DistributedDataParallel's is.
    `weight` holds the slots in `local_slots`.
    """

    def __init__(
        self, hasher: Any, dim: int, *, mode: str = "mean", include_last_offset: bool = False,
        fields: Any = None, padding_id: int | None = None, sparse: bool = True,
        init_std: float = 1.0, device: Any = None, dtype: torch.dtype | None = None,
        process_group: Any = None,
    ) -> None:  # fmt: skip
        is_set_up = torch.distributed.is_initialized()
        ranks = Ranks.of(process_group) if is_set_up else Ranks()
        with ranks.task("the building of a layer"):
            if isinstance(hasher, SlotTable):
                raise TypeError(
                    "hasher must be a Hasher: each rank's SlotTable would give an id another row"
                )
            if not is_set_up:
                raise ValueError(
                    "torch.distributed is not set up; call init_process_group() first and launch "
                    "with torchrun, or use lt.nn.HashedEmbeddingBag in a single process"
                )
            super().__init__(
                hasher, dim, mode=mode, include_last_offset=include_last_offset, fields=fields,
                padding_id=padding_id, sparse=sparse, init_std=init_std, device="meta", dtype=dtype,
            )  # fmt: skip
            self._ranks, self._bounds = ranks, even_bounds(self.num_embeddings, ranks.size)
            self._check_agreement()
            self.weight = self._allocate(torch.empty(0, device=device).device)
            self._draw_rows()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":  # FSDP puts its own tensor here, as it wraps the layer.
            refusals.refuse_resharding(self, value)
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._claim_weight()

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        refusals.refuse_resharding(self, param)
        super().register_parameter(name, param)
        self._claim_weight()

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # Which may replace the weight.
        self._claim_weight()
        return self

    def _claim_weight(self) -> None:
        if (weight := self._parameters.get("weight")) is not None:
            state_of(weight).sharded_by = weakref.ref(self)
            mark_optimizer_states()

    @property
    def local_slots(self) -> range:
        return range(*self._bounds[self._ranks.rank : self._ranks.rank + 2])

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, local_slots={self.local_slots}"

    def reset_parameters(self) -> None:
        """Draw all rows again, from a seed that rank 0's generator gives. Every rank calls this."""
        self._init_seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        if not self.weight.is_meta:
            with self._ranks.task("the drawing of a layer's rows"):
                self._draw_rows()

    def _draw_rows(self) -> None:
        self._init_seed = self._ranks.gather(self._init_seed)[0]
        slots, step = self.local_slots, max(1, _VALUES_AT_ONCE // self.embedding_dim)
        for at in range(0, 0 if self.weight.is_meta else len(slots), step):
            some = slots[at : at + step]
            self.weight.detach()[at : at + step] = self._initial(np.arange(some.start, some.stop))

    def _check_agreement(self) -> None:
        rule = state.slot_rule(state.describe_addressing(self._lookup.addressing))
        layers = self._ranks.gather(f"{rule} and {self.embedding_dim} × {self.weight.dtype}")
        for rank, layer in enumerate(layers):
            if layer != layers[0]:
                raise ValueError(
                    f"rank 0 has {layers[0]}, but rank {rank} has {layer}; "
                    "build the same layers in the same order on every rank"
                )
        if self.num_embeddings < self._ranks.size:
            raise ValueError(
                f"hasher has {self.num_embeddings} slots for {self._ranks.size} ranks; "
                "give it at least one for each"
            )

    def _allocate(self, device: torch.device) -> torch.nn.Parameter:
        shape, dtype = (len(self.local_slots), self.embedding_dim), self.weight.dtype
        try:
            return torch.nn.Parameter(new_table(shape, dtype, device))
        except (MemoryError, ValueError) as error:
            raise ValueError(
                f"a rank's {shape[0]:,} rows of {shape[1]} values need "
                f"{shape[0] * shape[1] * dtype.itemsize / 1e9:,.0f} GB; use more ranks "
                f"({describe_memory()})"
            ) from error

    def _look_up(self, ids: Any, offsets: Any, sample_weights: Any, hashed: bool) -> Tensor:
        if torch.compiler.is_compiling() and not is_exporting():
            return torch.compiler.disable(self._look_up)(ids, offsets, sample_weights, hashed)
        refusals.refuse_tracers()
        # The seed is the same on every rank, and differs between layers.
        name = f"{type(self).__name__} {self._init_seed % 2**32:08x}"
        with self._ranks.task(f"the forward pass of {name}"):
            refusals.refuse_replication(weight := self.weight)
            refusals.refuse_tangents(weight, sample_weights)
            with self._refusing():
                plan = self._route(ids, offsets, sample_weights, hashed)
            call = Call(self._ranks, name, self._lookup, plan, offsets)
            out, for_backward = exchange.forward(call, weight, sample_weights)
        return exchange.attach(out, for_backward, weight, sample_weights)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """Inside a task, bad input becomes a ValueError on the other ranks."""
        try:
            yield
        except (TypeError, ValueError) as error:
            self._ranks.report(ValueError(f"rank {self._ranks.rank} refused its batch: {error}"))
            raise

    # These three are for an EmbeddingCollection that holds the layer.

    @contextmanager
    def _reading_batch(self) -> Iterator[None]:
        refusals.refuse_tracers()
        with self._ranks.task("the reading of a collection's batch"), self._refusing():
            yield

    _check_columns = staticmethod(columns.slots_of)

    def _join_columns(self, feeds: Mapping[str, Feed]) -> Callable[[], dict[str, Tensor]]:
        """Check and hash the columns now. The result looks them all up in one exchange."""
        slots, bounds, weights = columns.joined(feeds, self)
        offsets = bounds if self.include_last_offset else bounds[:-1]

        def look_up() -> dict[str, Tensor]:
            out = self._look_up(slots, offsets, weights, True)
            if len(feeds) == 1:
                return dict.fromkeys(feeds, out)
            parts = out.view(len(feeds), len(out) // len(feeds), self.embedding_dim).unbind()
            return dict(zip(feeds, parts, strict=True))

        return look_up

    def _route(self, ids: Any, offsets: Any, sample_weights: Any, hashed: bool) -> Route:
        """Also makes every check, so that nothing travels for a batch that is refused."""
        lookup = self._lookup.replace(addressing=READY_SLOTS) if hashed else self._lookup
        on, buffers = to_buffers(ARGUMENTS, (self.weight, ids, offsets, sample_weights))
        weight, ids, offsets, sample_weights = buffers
        as_floats(on, weight, "weight")
        slots = lookup.addressing.slots(on, ids, self.num_embeddings)
        bounds_of(on, lookup, slots.shape, offsets)
        if sample_weights is not None:
            checks.sample_weights(on, sample_weights, slots.shape, FLOAT32)
        with on.record("route ids", 4 * slots.nbytes):
            return route(on, slots, self._bounds)

    def _saved(self) -> NoReturn:
        raise TypeError(
            "a ShardedEmbeddingBag holds only this rank's rows; use lt.distributed.save_checkpoint,"
            " then load_checkpoint into a HashedEmbeddingBag and save that"
        )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # A plain tensor would pass for a copy that every rank has, and only one would be saved.
        shard = Shard(self.weight, self.local_slots.start, self.num_embeddings)
        destination[prefix + "weight"] = shard

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        name, slots = prefix + "weight", self.local_slots
        saved: Any = state_dict.get(name)
        if is_tensor(saved):
            is_shard = isinstance(saved, Shard)
            if len(saved) != self.num_embeddings or (is_shard and saved.first != slots.start):
                raise ValueError(
                    f"{name} is {saved if is_shard else f'of the shape {tuple(saved.shape)}'}, but "
                    f"this rank holds the rows {slots.start} to {slots.stop} of "
                    f"{self.num_embeddings}; lt.distributed.load_checkpoint reshards a table"
                )
            state_dict[name] = saved.local if is_shard else saved[slots.start : slots.stop]
        super()._load_from_state_dict(state_dict, prefix, *rest)


def data_parallel(model: torch.nn.Module, **options: Any) -> DistributedDataParallel:
    """`DistributedDataParallel(model, **options)`, which leaves the sharded tables alone."""
    shards = [
        name
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if sharded_layer(parameter) is not None
    ]
    ignored = [*getattr(model, "_ddp_params_and_buffers_to_ignore", ()), *shards]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)
    return DistributedDataParallel(model, **options)
