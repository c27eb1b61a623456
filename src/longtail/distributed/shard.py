"""One rank's rows of a tensor, in the form that torch.distributed.checkpoint saves and loads."""

from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch.table_state import sharded_layer

# The reader takes in a stored piece whole, so this bounds the memory that loading adds.
_PIECE_BYTES = 1 << 26


def row_span(parameter: Tensor) -> tuple[int, int]:
    """A parameter's first row, and the number of rows on all ranks."""
    layer = sharded_layer(parameter)
    if layer is None:
        return 0, len(parameter) if parameter.ndim else 0
    return layer.local_slots.start, layer.num_embeddings


class Shard(Tensor):
    """Has the whole tensor's shape, but holds only `local`: its rows from `first` on."""

    local: Tensor
    first: int
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, local: Tensor, first: int, total: int) -> "Shard":
        shape = (total, *local.shape[1:])
        shard: Any = Tensor._make_wrapper_subclass(
            cls, shape, dtype=local.dtype, device=local.device
        )
        shard.local, shard.first = Tensor.detach(local), first
        return shard

    def __repr__(self) -> str:  # type: ignore[override]
        stop = self.first + len(self.local)
        return f"Shard(rows {self.first} to {stop} of the shape {tuple(self.shape)})"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        aten, shard = torch.ops.aten, args[0]
        if func in (aten.detach.default, aten.clone.default, aten._to_copy.default):
            return Shard(func(shard.local, **kwargs or {}), shard.first, len(shard))
        if func is aten.new_empty.default and tuple(args[1]) == shard.shape:  # For `async_save`.
            local = func(shard.local, shard.local.shape, **kwargs or {})
            return Shard(local, shard.first, len(shard))
        raise TypeError(
            f"{func} needs a whole tensor, but this is one rank's shard; use the layer's .weight "
            "for this rank's rows, or lt.distributed.save_checkpoint to save all of them. "
            "torch.distributed.checkpoint can save and load it, but not as a full state dict"
        )

    @property
    def _piece_rows(self) -> int:
        return max(1, _PIECE_BYTES // max(1, self.local[:1].nbytes))

    # These three are the checkpoint library's protocol. It is slow to import, so they do it late.

    def __create_chunk_list__(self) -> list[Any]:
        from torch.distributed.checkpoint import ChunkStorageMetadata

        corner = [0] * (self.ndim - 1)
        return [
            ChunkStorageMetadata(torch.Size([self.first + i * self._piece_rows, *corner]), p.shape)
            for i, p in enumerate(self.local.split(self._piece_rows))
        ]

    def __create_write_items__(self, name: str, unused: Any) -> list[Any]:
        from torch.distributed.checkpoint import metadata, planner

        properties = metadata.TensorProperties(self.dtype)
        return [
            planner.WriteItem(
                metadata.MetadataIndex(name, chunk.offsets),
                planner.WriteItemType.SHARD,
                tensor_data=planner.TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index: Any) -> Tensor:
        start = index.offset[0] - self.first
        piece = self.local[start : start + self._piece_rows]
        # The same memory as a storage of its own: the writer copies a view, and keeps every copy.
        return torch.from_dlpack(piece) if piece.is_cpu else piece
