"""Hashed lookups, the gradients of their rows, and updates of those rows."""

from longtail.embedding.operators import embedding_bag

__all__ = ["embedding_bag"]
