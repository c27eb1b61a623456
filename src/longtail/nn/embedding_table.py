"""What both embedding layers are: a table of rows, and the rule by which ids find them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding import checks, state
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.initial import initial_rows
from longtail.embedding.operators import Lookup
from longtail.frontends.torch.embedding import look_up
from longtail.frontends.torch.table_state import known_state, state_of, watch_optimizers
from longtail.frontends.torch.tensors import FLOAT_TYPES, draw_seed, new_table, token_for
from longtail.frontends.torch.tools import is_in_fsdp
from longtail.hashing import SlotTable
from longtail.hashing.observers import Handover
from longtail.models.layer import Saved
from longtail.nn import embedding_growth as growth
from longtail.nn import embedding_state_dict as entries
from longtail.nn.reparametrized import eval_parameters, parameter
from longtail.nn.wrappers import watch_wrappers
from longtail.runtime.arrays import whole_number
from longtail.runtime.capacity import describe_memory
from longtail.runtime.concurrency import uninterrupted
from longtail.runtime.dispatch import refuse_script, uncompiled

_VALUES_AT_ONCE = 1 << 20


class EmbeddingTable(torch.nn.Module):
    weight: torch.nn.Parameter
    init_std: float
    __prepare_scriptable__ = refuse_script

    def __init__(
        self, lookup: Lookup, dim: int, init_std: float, device: Any, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        self._lookup = lookup
        self.num_embeddings = int(lookup.addressing.num_slots or 0)
        self.embedding_dim = whole_number(dim, "dim", 1, 2**31)
        self.init_std = checks.init_std(init_std)
        like = torch.empty(0, device=device, dtype=dtype)
        if like.dtype not in FLOAT_TYPES:
            raise TypeError(f"dtype must be float32, float64, float16 or bfloat16, not {dtype}")
        shape = (self.num_embeddings, self.embedding_dim)
        try:
            self.weight = torch.nn.Parameter(new_table(shape, like.dtype, like.device))
        except (MemoryError, ValueError) as error:
            raise ValueError(
                f"{shape[0]:,} rows of {dim} values need "
                f"{math.prod(shape) * like.itemsize / 1e9:,.0f} GB; use fewer slots "
                f"({describe_memory()})"
            ) from error
        self.reset_parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._join_table()

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._join_table()

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # Which may replace the weight.
        self._join_table()
        return self

    @property
    def hasher(self) -> Any:
        return self._lookup.addressing.hasher

    @property
    def fields(self) -> tuple[str | int, ...] | None:
        return self._lookup.addressing.fields

    @property
    def padding_id(self) -> int | None:
        return self._lookup.addressing.padding_id

    def extra_repr(self) -> str:
        options = {"fields": self.fields, "padding_id": self.padding_id}
        shown = "".join(f", {name}={value}" for name, value in options.items() if value is not None)
        return f"{self.hasher}, {self.embedding_dim}{shown}"

    def reset_parameters(self) -> None:
        """Draw all rows again, from a seed that torch's generator gives."""
        self._init_seed = int(draw_seed())
        self._draw(self.weight.detach(), 0)

    @uncompiled
    def resize(self, capacity: int) -> None:
        """Grow to `capacity` rows, with every layer on the same SlotTable.

        Each id keeps its vector, gradient and optimizer state, and `weight` stays the same object.
        Of the Hashers, only one with `recipe="identity"` can grow.
        """
        growth.resize(self, capacity)

    def _draw(self, values: Tensor, first: int) -> None:
        step = max(1, _VALUES_AT_ONCE // self.embedding_dim)
        for start in range(first, 0 if values.is_meta else len(values), step):
            rows = np.arange(start, min(start + step, len(values)))
            values[start : start + step].copy_(self._initial(rows))

    def _initial(self, rows: np.ndarray) -> Tensor:
        values = initial_rows(rows, self.embedding_dim, self._init_seed, self.init_std)
        return torch.from_numpy(values).to(next(self.parameters()))

    def _look_up(self, ids: Any, offsets: Any, sample_weights: Any, hashed: bool) -> Tensor:
        lookup = self._lookup
        inserts = lookup.addressing.has_table and self._inserts(hashed)
        if hashed:
            lookup = lookup.replace(addressing=READY_SLOTS)
        if is_in_fsdp(self):
            lookup = lookup.replace(sparse=False)
        weight = parameter(self, "weight")
        out = look_up(lookup, weight, ids, offsets, sample_weights, inserts)
        # Another thread's load, with assign=True, may have come between the weight and its keys.
        while self._parameters.get("weight", weight) is not weight:
            weight = self._parameters["weight"]
            out = look_up(lookup, weight, ids, offsets, sample_weights)
        return out

    def _inserts(self, hashed: bool) -> bool:
        if is_in_fsdp(self):
            raise ValueError(
                "FSDP cannot shard a layer on a SlotTable, whose keys would differ between the "
                "ranks; use DistributedDataParallel, or a Hasher"
            )
        return self.training and not hashed

    def _join_table(self) -> None:
        watch_wrappers()
        weight = self._parameters.get("weight")
        if weight is not None and weight.itemsize == 2:
            state_of(weight).is_table = True
        if self._lookup.addressing.is_identity and weight is not None:
            watch_optimizers()  # They tell the weight's state of themselves, for `resize`.
            state_of(weight)
        if self._lookup.addressing.has_table:
            table = self.hasher
            table._add_observer(self)
            if table._token is None:
                table._token = token_for(table)
            if weight is not None:
                state_of(weight).join(table)

    def _check_handover(self, is_removal: bool) -> None:
        if is_removal:
            self._plain_weight("remove cannot erase rows of")
        elif known_state(self._parameters.get("weight")) is None:
            raise ValueError(
                "the SlotTable is full, and an eviction cannot reset a weight that pruning or a "
                "parametrization computes, or that torch.func has swapped in; raise its capacity"
            )

    def _plain_weight(self, refusal: str) -> Tensor:
        if not isinstance(weight := self._parameters.get("weight"), torch.nn.Parameter):
            raise ValueError(
                f"{refusal} a weight that pruning or a parametrization computes, or that "
                "torch.func has swapped in; make it a plain parameter first, as prune.remove and "
                "parametrize.remove_parametrizations do"
            )
        return weight

    def _on_handover(self, handover: Handover, done: set[int]) -> None:
        loaded = {id(weight) for layer in handover.loaded or () for weight in layer.parameters()}
        for weight in self.parameters():  # Those of a reparametrized weight too.
            has_rows = weight.shape == (self.num_embeddings, self.embedding_dim)
            if has_rows and not weight.is_meta and id(weight) not in done:
                done.add(id(weight))
                fresh = None if id(weight) in loaded else self._initial(handover.rows)
                state_of(weight).apply_handover(weight, handover, fresh)

    def _plan_growth(self, capacity: int, done: set[int]) -> Callable[[], None]:
        return growth.plan(self, capacity, done)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """No lookup in a SlotTable, and no signal handler, runs during the block."""
        with self.hasher._exclusive() if self._lookup.addressing.has_table else uninterrupted():
            yield

    def _saved_as(self, kind: str, **options: Any) -> Saved:
        addressing = self._lookup.addressing
        tensors = {**eval_parameters(self, "weight"), **state.table_of(addressing)}
        return Saved(kind, state.describe_addressing(addressing) | options, tensors)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        ours = entries.write(self._lookup.addressing, self._init_seed)
        destination.update({prefix + name: values for name, values in ours.items()})

    def _fqn_modifiers(self) -> dict[str, str]:
        """torch's `get_state_dict` looks up each entry's name as attributes, by way of these."""
        return {"table": "_entry_names"}

    @property
    def _entry_names(self) -> SimpleNamespace:
        return SimpleNamespace(table=SimpleNamespace(**SlotTable(1).export()))

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, strict: bool,
        missing_keys: list[str], unexpected_keys: list[str], errors: list[str],
    ) -> None:  # fmt: skip
        """Everything is read and checked first. Then the rows and keys change in one step."""
        addressing, seed, table = self._lookup.addressing, self._init_seed, None
        absent = [name for name in self._parameters if prefix + name not in state_dict]
        is_partial = bool(absent) or prefix + entries.HASHER not in state_dict
        if prefix + entries.HASHER in state_dict:
            seed, table = entries.take(addressing, state_dict, prefix)
        elif addressing.is_identity:  # torch's own layers lack it, and give ids the same rows.
            entries.check_padding(self._lookup, state_dict, prefix)
        else:
            missing_keys.append(prefix + entries.HASHER)
        if addressing.has_table and is_partial and entries.is_strict_load():
            missing_keys += [prefix + name for name in absent]
            return
        with self._exclusive():
            count, lists = len(errors), (missing_keys, unexpected_keys, errors)
            super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, *lists)
            if len(errors) == count:
                self._init_seed = seed
                self._join_table()
                if table is not None:
                    is_assigned = local_metadata.get("assign_to_params_buffers", False)
                    self._take_keys(table, not absent, is_assigned)

    def _take_keys(self, table: SlotTable, has_rows: bool, is_assigned: bool) -> None:
        layers, loaded = self.hasher._live_observers(), [self] if has_rows else []
        if is_assigned and len(self.hasher):  # Rows that move may be an earlier state dict's.
            for weight in (
                w for layer in layers if layer not in loaded for w in layer.parameters()
            ):
                weight.data = weight.data.clone()
        self.hasher._replace_with(table, loaded)
        for weight in (weight for layer in layers for weight in layer.parameters()):
            state_of(weight).synced_epoch = self.hasher._epoch
