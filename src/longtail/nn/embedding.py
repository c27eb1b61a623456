"""Embedding layers that take raw ids."""

from typing import Any

import torch
from torch import Tensor

from longtail.embedding import checks
from longtail.embedding.addressing import Addressing
from longtail.embedding.operators import Lookup
from longtail.models.layer import Saved
from longtail.nn.embedding_table import EmbeddingTable


class HashedEmbedding(EmbeddingTable):
    """`torch.nn.Embedding` for any ids. `hasher` is a Hasher or a SlotTable.

    With `fields`, a count or a list of names, each column of the ids is hashed on its own.
    `padding_id` stands for a missing id, which gives zeros. Rows start normal with `init_std`.
    """

    def __init__(
        self, hasher: Any, dim: int, *, fields: Any = None, padding_id: int | None = None,
        sparse: bool = True, init_std: float = 1.0, device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:  # fmt: skip
        lookup = Lookup(_addressing(hasher, fields, padding_id), None, False, bool(sparse))
        super().__init__(lookup, dim, init_std, device, dtype)

    def forward(self, input: Any, *, hashed: bool = False) -> Tensor:
        """A row for each id. With `hashed`, the input is ready slots."""
        return self._look_up(input, None, None, hashed)

    def _saved(self) -> Saved:
        return self._saved_as("HashedEmbedding")


class HashedEmbeddingBag(EmbeddingTable):
    """`torch.nn.EmbeddingBag` for any ids, with the other arguments of `HashedEmbedding`."""

    def __init__(
        self, hasher: Any, dim: int, *, mode: str = "mean", include_last_offset: bool = False,
        fields: Any = None, padding_id: int | None = None, sparse: bool = True,
        init_std: float = 1.0, device: Any = None, dtype: torch.dtype | None = None,
    ) -> None:  # fmt: skip
        addressing = _addressing(hasher, fields, padding_id)
        lookup = Lookup(addressing, checks.mode(mode), bool(include_last_offset), bool(sparse))
        super().__init__(lookup, dim, init_std, device, dtype)

    @property
    def mode(self) -> str:
        return str(self._lookup.mode)

    @property
    def include_last_offset(self) -> bool:
        return self._lookup.include_last_offset

    def forward(
        self, input: Any, offsets: Any = None, per_sample_weights: Any = None, *,
        hashed: bool = False,
    ) -> Tensor:  # fmt: skip
        """A row for each bag. With `hashed`, the input is ready slots."""
        return self._look_up(input, offsets, per_sample_weights, hashed)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _saved(self) -> Saved:
        return self._saved_as(
            "HashedEmbeddingBag", mode=self.mode, include_last_offset=self.include_last_offset
        )


def _addressing(hasher: Any, fields: Any, padding_id: int | None) -> Addressing:
    if hasher is None:
        raise TypeError("hasher must be a Hasher or a SlotTable, not None")
    return Addressing(hasher, fields, padding_id)
