"""Tables that are sharded over the ranks of torch.distributed, and their checkpoints."""

from longtail.distributed.checkpoint import load_checkpoint, save_checkpoint
from longtail.distributed.embedding import ShardedEmbeddingBag, data_parallel

__all__ = ["ShardedEmbeddingBag", "data_parallel", "load_checkpoint", "save_checkpoint"]
