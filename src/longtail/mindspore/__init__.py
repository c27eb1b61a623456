"""MindSpore Cells, for PyNative and graph mode."""

from longtail._extras import needs_extra

with needs_extra("mindspore", __name__):
    import mindspore  # noqa: F401

from longtail.mindspore.embedding import HashedEmbeddingBag
from longtail.mindspore.sage_conv import SAGEConv

__all__ = ["HashedEmbeddingBag", "SAGEConv"]
