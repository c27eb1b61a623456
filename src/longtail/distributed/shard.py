"""One rank's rows of a tensor, in the form that torch.distributed.checkpoint saves and loads."""

from typing import Any

import torch
from torch import Tensor

# The reader takes in a stored piece whole, so this bounds the memory that loading adds.
PIECE_BYTES = 1 << 26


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
        shard.local, shard.first = local.detach(), first
        return shard

    def __repr__(self) -> str:  # type: ignore[override]
        stop = self.first + len(self.local)
        return f"Shard(rows {self.first} to {stop} of the shape {tuple(self.shape)})"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.ops.aten.detach.default, torch.ops.aten.clone.default):
            return Shard(func(args[0].local), args[0].first, len(args[0]))
        raise TypeError(
            f"{func} needs a whole tensor, but this is one rank's shard; use the layer's .weight "
            "for this rank's rows, or lt.distributed.save_checkpoint to save all of them"
        )

    @property
    def _piece_rows(self) -> int:
        return max(1, PIECE_BYTES // max(1, self.local[:1].nbytes))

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
