"""Tables that are sharded over the ranks of torch.distributed, and their checkpoints."""

from longtail._extras import needs_extra

with needs_extra("torch", __name__):
    import torch  # noqa: F401

from longtail.distributed.checkpoint import load_checkpoint, save_checkpoint
from longtail.distributed.embedding import ShardedEmbeddingBag, data_parallel

__all__ = ["ShardedEmbeddingBag", "data_parallel", "load_checkpoint", "save_checkpoint"]
