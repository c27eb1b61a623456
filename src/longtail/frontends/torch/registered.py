"""Importing this registers every operator that a saved program may name."""

from longtail.frontends.torch import embedding_operators, graph_operators, hashing, special

__all__ = ["embedding_operators", "graph_operators", "hashing", "special"]
