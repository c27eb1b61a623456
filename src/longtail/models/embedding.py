"""Embedding layers for serving."""

from typing import Any

import numpy as np

from longtail.embedding import checks
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.operators import Lookup, look_up
from longtail.embedding.state import restore_addressing
from longtail.models.layer import Layer, Saved
from longtail.runtime.arrays import BFLOAT16, FLOAT32, convert
from longtail.runtime.dispatch import host


class _Embedding(Layer):
    def __init__(self, saved: Saved, mode: str | None, include_last_offset: bool = False) -> None:
        super().__init__(saved)
        weight = saved.floats("weight", None, None)
        addressing = restore_addressing(saved.config, saved.tensors, len(weight))
        self.hasher, self.fields = addressing.hasher, addressing.fields
        self.weight = checks.table(host(), weight, addressing.num_slots)
        self._lookup = Lookup(addressing, mode, include_last_offset)

    def _look_up(self, ids: Any, offsets: Any, sample_weights: Any, hashed: bool) -> Any:
        lookup = self._lookup._replace(addressing=READY_SLOTS) if hashed else self._lookup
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
