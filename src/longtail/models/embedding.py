"""Embedding layers for serving."""

from typing import Any

import numpy as np

from longtail.embedding import checks
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.operators import Lookup, look_up
from longtail.embedding.quantized import Quantized
from longtail.embedding.state import restore_addressing, table_of
from longtail.models.layer import Layer, Saved, UpdatedInPlace
from longtail.runtime.arrays import BFLOAT16, FLOAT32, convert
from longtail.runtime.dispatch import host


class _Embedding(Layer, UpdatedInPlace):
    def __init__(self, saved: Saved, mode: str | None, include_last_offset: bool = False) -> None:
        super().__init__(saved)
        if not isinstance(weight := saved.tensors["weight"], Quantized):
            weight = checks.table(host(), saved.floats("weight", None, None), None)
        addressing = restore_addressing(saved.config, saved.tensors)
        self.hasher, self.fields = addressing.hasher, addressing.fields
        checks.num_rows(len(weight), addressing.num_slots)
        self.weight = weight
        self._lookup = Lookup(addressing, mode, include_last_offset)
        self._mark_served()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._source = self._saved()  # Release 1's has a copy of the ids, which no update erases.
        self._mark_served()

    def _mark_served(self) -> None:
        if self._lookup.addressing.has_table:
            self.hasher._is_served = True

    def _saved(self) -> Saved:
        tensors = {"weight": self.weight, **table_of(self._lookup.addressing)}
        return self._source._replace(tensors=tensors)

    def _take_values_of(self, newer: Any) -> None:
        self._source, self.weight = newer._source, newer.weight
        if self._lookup.addressing.has_table:  # The table has changed in place.
            self._source = self._saved()
        else:
            self.hasher, self._lookup = newer.hasher, newer._lookup

    def _look_up(self, ids: Any, offsets: Any, sample_weights: Any, hashed: bool) -> Any:
        with self._reading:
            lookup = self._lookup.replace(addressing=READY_SLOTS) if hashed else self._lookup
            out = look_up(lookup, self.weight, ids, offsets, sample_weights)
        is_bfloat16 = type(out) is np.ndarray and out.dtype.kind == BFLOAT16.kind
        return convert(out, FLOAT32) if is_bfloat16 else out


class HashedEmbedding(_Embedding):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved, None)

    def __call__(self, input: Any, *, hashed: bool = False) -> np.ndarray:
        return self._look_up(input, None, None, hashed)


class HashedEmbeddingBag(_Embedding):
    def __init__(self, saved: Saved) -> None:
        config = saved.config
        super().__init__(saved, checks.mode(config["mode"]), bool(config["include_last_offset"]))

    def __call__(
        self, input: Any, offsets: Any = None, per_sample_weights: Any = None, *,
        hashed: bool = False,
    ) -> np.ndarray:  # fmt: skip
        return self._look_up(input, offsets, per_sample_weights, hashed)
