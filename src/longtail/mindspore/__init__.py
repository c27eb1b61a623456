"""MindSpore Cells, for PyNative and graph mode."""

from longtail.mindspore.embedding import HashedEmbeddingBag
from longtail.mindspore.sage_conv import SAGEConv

__all__ = ["HashedEmbeddingBag", "SAGEConv"]
