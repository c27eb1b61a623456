"""What both embedding layers are: a table of rows, and the rule by which ids find them."""

import json
import math
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding import checks, state
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.initial import initial_rows
from longtail.embedding.operators import Lookup, bounds_of, look_up
from longtail.frontends.torch.table_state import state_of, watch_optimizers
from longtail.frontends.torch.tensors import new_table
from longtail.hashing.ids import whole_number
from longtail.models.layer import Saved
from longtail.runtime import dispatch
from longtail.runtime.arrays import FLOAT64

_VERSION = 1  # Of a state dict's "hasher".
_FLOAT_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_VALUES_AT_ONCE = 1 << 20


class EmbeddingTable(torch.nn.Module):
    weight: torch.nn.Parameter
    init_std: float

    def __init__(
        self, lookup: Lookup, dim: int, init_std: float, device: Any, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        self._lookup = lookup
        self.num_embeddings = int(lookup.addressing.num_slots or 0)
        self.embedding_dim = whole_number(dim, "dim", 1, 2**31)
        if not isinstance(init_std, numbers.Real) or not 0 <= init_std < math.inf:
            raise ValueError(f"init_std must be a number of at least 0, not {init_std!r}")
        self.init_std = float(init_std)
        like = torch.empty(0, device=device, dtype=dtype)
        if like.dtype not in _FLOAT_TYPES:
            raise TypeError(f"dtype must be float32, float64, float16 or bfloat16, not {dtype}")
        shape = (self.num_embeddings, self.embedding_dim)
        try:
            self.weight = torch.nn.Parameter(new_table(shape, like.dtype, like.device))
        except (MemoryError, ValueError) as error:
            raise ValueError(
                f"{shape[0]:,} rows of {dim} values need "
                f"{math.prod(shape) * like.itemsize / 1e9:,.0f} GB; use fewer slots"
            ) from error
        self.reset_parameters()
        self._watch_evictions()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._watch_evictions()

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
        given = "".join(f", {name}={value}" for name, value in options.items() if value is not None)
        return f"{self.hasher}, {self.embedding_dim}{given}"

    def reset_parameters(self) -> None:
        """Draw all rows again, from a seed that torch's generator gives."""
        self._init_seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        step = max(1, _VALUES_AT_ONCE // self.embedding_dim)
        for start in range(0, 0 if self.weight.is_meta else self.num_embeddings, step):
            rows = np.arange(start, min(start + step, self.num_embeddings))
            self.weight.detach()[start : start + step].copy_(self._initial(rows))

    def _initial(self, rows: np.ndarray) -> Tensor:
        values = initial_rows(rows, self.embedding_dim, self._init_seed, self.init_std)
        return torch.from_numpy(values).to(self.weight)

    def _look_up(self, ids: Any, offsets: Any, sample_weights: Any, hashed: bool) -> Tensor:
        lookup = self._lookup
        if self.training and lookup.addressing.has_table and not hashed:
            admit = self._admit
            if torch.compiler.is_compiling():
                admit = torch.compiler.disable(admit)
            ids, hashed = admit(ids, offsets, sample_weights), True
        if hashed:
            lookup = lookup._replace(addressing=READY_SLOTS)
        return look_up(lookup, self.weight, ids, offsets, sample_weights)

    def _admit(self, ids: Any, offsets: Any, sample_weights: Any) -> np.ndarray:
        on = dispatch.holding({"weight": self.weight})
        keys, present = self._lookup.addressing.table_keys(on, ids)
        bounds_of(on, self._lookup, keys.shape, offsets)  # A call that is refused evicts nobody.
        if sample_weights is not None:
            checks.sample_weights(on, sample_weights, keys.shape, FLOAT64)
        slots, evicted = self._lookup.addressing.admit(keys, present)
        for layer in list(self.hasher._layers) if evicted.size else ():
            state_of(layer.weight).forget(layer.weight, evicted, layer._initial(evicted))
        return slots

    def _watch_evictions(self) -> None:
        if self._lookup.addressing.has_table and self.hasher.evict:
            self.hasher._layers.add(self)
            state_of(self.weight)  # So that optimizers' steps are noticed from now on.
            watch_optimizers()

    def _saved_as(self, kind: str, **options: Any) -> Saved:
        addressing = self._lookup.addressing
        tensors = {"weight": self.weight, **state.table_arrays(addressing)}
        return Saved(kind, state.describe_addressing(addressing) | options, tensors)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        addressing = self._lookup.addressing
        config = {"version": _VERSION, "init_seed": self._init_seed}
        text = json.dumps(config | state.describe_addressing(addressing)).encode()
        # Tensors alone, so that `weights_only` and safetensors take the state dict.
        arrays = {"hasher": np.frombuffer(text, np.uint8).copy(), **state.table_arrays(addressing)}
        destination.update({prefix + name: torch.from_numpy(v) for name, v in arrays.items()})

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, strict: bool,
        missing_keys: list[str], *rest: Any,
    ) -> None:  # fmt: skip
        if prefix + "hasher" in state_dict:
            self._load_hasher(state_dict, prefix)
        else:
            missing_keys.append(prefix + "hasher")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *rest
        )

    def _load_hasher(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Takes its entries out of `state_dict`, which is torch's copy of the caller's."""
        name, addressing = prefix + "hasher", self._lookup.addressing
        try:
            config = json.loads(bytes(state_dict.pop(name).to(torch.uint8).tolist()))
            if config["version"] != _VERSION:
                raise ValueError(f"it has version {config['version']!r}; upgrade longtail")
            theirs = state.slot_rule(config)
            seed = whole_number(config["init_seed"], "init_seed", 0, 2**64 - 1)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"cannot read {name!r} of the state dict: {error}") from error
        if theirs != (ours := state.slot_rule(state.describe_addressing(addressing))):
            raise ValueError(
                f"{prefix}weight was trained with {theirs}, but this layer has {ours}, which gives "
                "ids other rows; build the layer as it was saved"
            )
        if addressing.has_table:
            keys = [key for key in state_dict if key.startswith(prefix + state.TABLE)]
            exported = {key[len(prefix + state.TABLE) :]: state_dict.pop(key).cpu() for key in keys}
            # In place, for others who hold the table, and with this layer's own way to evict.
            self.hasher.__setstate__(exported | {"evict": self.hasher.export()["evict"]})
        self._init_seed = seed
