"""EmbeddingCollection for serving."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from longtail.embedding.batches import ColumnSpec, read_batch, spec_named
from longtail.embedding.columns import look_up_columns
from longtail.models.embedding import HashedEmbedding, HashedEmbeddingBag
from longtail.models.layer import Layer, Saved, UpdatedInPlace
from longtail.runtime.arrays import BFLOAT16, FLOAT32, convert


class EmbeddingCollection(Layer, UpdatedInPlace):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self._layers = dict(saved.layers)
        if not all(
            isinstance(x, HashedEmbedding | HashedEmbeddingBag) for x in saved.layers.values()
        ):
            raise ValueError("an EmbeddingCollection holds a layer that is no embedding")
        self._specs = [
            ColumnSpec(name, key, weights, self._layers[key]._lookup)
            for name, key, weights in saved.config["columns"]
        ]
        if not self._specs or len(set(self)) < len(self):
            raise ValueError("an EmbeddingCollection has no columns, or one twice")
        self._has_bfloat16 = any(x.weight.dtype == BFLOAT16 for x in self._layers.values())

    def __getitem__(self, column: str) -> Any:
        return self._layers[spec_named(self._specs, column).layer]

    def __iter__(self) -> Iterator[str]:
        return (spec.name for spec in self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __repr__(self) -> str:
        return f"EmbeddingCollection({', '.join(f'{name!r}: {self[name]}' for name in self)})"

    def __call__(self, batch: Any, *, concat: bool = False) -> Any:
        """{column: [rows, dim]}, or with `concat` one matrix that has those side by side."""
        with self._reading:
            tables = {key: (x._lookup, x.weight, False) for key, x in self._layers.items()}
            out = look_up_columns(read_batch(batch, self._specs, tables), concat)
        if not self._has_bfloat16:
            return out
        return _widened(out) if concat else {name: _widened(part) for name, part in out.items()}


def _widened(values: np.ndarray) -> np.ndarray:
    return convert(values, FLOAT32) if values.dtype == BFLOAT16 else values
