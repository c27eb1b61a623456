"""Importing this registers every operator that a saved program may name.

It loads each part that `dispatch` finds by name: the compiler misses one that loads as it traces.
"""

from longtail.frontends.torch import (  # noqa: F401
    attention,
    conversions,
    embedding,
    graph,
    hashing,
    retrieval,
    simt,
    special,
    tensors,
)
