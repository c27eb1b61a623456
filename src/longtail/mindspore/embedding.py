"""The embedding layer that takes raw ids, as a Cell."""

from typing import Any

import mindspore
from mindspore import Parameter, Tensor
from mindspore.common.initializer import Normal, initializer

from longtail.embedding import checks, state
from longtail.embedding.addressing import READY_SLOTS, Addressing
from longtail.embedding.operators import Lookup
from longtail.frontends.mindspore.compiling import compilable
from longtail.frontends.mindspore.embedding import look_up
from longtail.hashing import Hasher
from longtail.mindspore.base import FixedTypeCell, checked_type
from longtail.models.layer import Saved
from longtail.runtime.arrays import whole_number


class HashedEmbeddingBag(FixedTypeCell):
    """Hashes ids, gathers their rows of `weight` and pools each bag: "sum", "mean" or "max".

    With `fields`, a count or a list of names, each column of the ids is hashed on its own.
    `padding_id` stands for a missing id, which is left out. Rows start normal with `init_std`.
    """

    def __init__(
        self, hasher: Hasher, dim: int, *, mode: str = "mean", include_last_offset: bool = False,
        fields: Any = None, padding_id: int | None = None, init_std: float = 1.0,
        dtype: Any = mindspore.float32,
    ) -> None:  # fmt: skip
        super().__init__()
        if not isinstance(hasher, Hasher):
            raise TypeError(
                f"hasher must be a Hasher, such as lt.Hasher(1000), not {hasher!r:.60}; for a "
                "SlotTable, whose ids MindSpore's checkpoints would lack, call lt.embedding_bag"
            )
        self._addressing = Addressing(hasher, fields, padding_id)
        self.mode, self.include_last_offset = checks.mode(mode), bool(include_last_offset)
        self.num_embeddings = hasher.num_slots
        self.embedding_dim = whole_number(dim, "dim", 1, 2**31)
        rule, shape = Normal(checks.init_std(init_std)), (self.num_embeddings, self.embedding_dim)
        self.weight = Parameter(initializer(rule, shape, checked_type(dtype)), "weight")

    @property
    def hasher(self) -> Hasher:
        return self._addressing.hasher

    @property
    def fields(self) -> tuple[str | int, ...] | None:
        return self._addressing.fields

    @property
    def padding_id(self) -> int | None:
        return self._addressing.padding_id

    def extend_repr(self) -> str:
        return f"{self.hasher}, {self.embedding_dim}, mode={self.mode!r}"

    def construct(
        self, input: Any, offsets: Any = None, per_sample_weights: Any = None, hashed: bool = False
    ) -> Tensor:
        """A row for each bag. With `hashed`, the input is ready slots."""
        options = self._addressing, hashed, self.mode, self.include_last_offset
        return _pool(*options, self.weight, input, offsets, per_sample_weights)

    def _saved(self) -> Saved:
        options = {"mode": self.mode, "include_last_offset": self.include_last_offset}
        config = state.describe_addressing(self._addressing) | options
        return Saved("HashedEmbeddingBag", config, {"weight": self.weight})


def _run(
    addressing: Addressing, hashed: bool, mode: str, include_last_offset: bool, *arrays: Any
) -> Tensor:
    lookup = Lookup(READY_SLOTS if hashed else addressing, checks.mode(mode), include_last_offset)
    return look_up(lookup, *arrays)


_pool = compilable(_run, "HashedEmbeddingBag")
