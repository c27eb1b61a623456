"""The items that score highest against each query."""

from longtail.retrieval.operators import top_k

__all__ = ["top_k"]
