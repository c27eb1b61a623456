"""`longtail warm`: every layer of a model, on every form of request that it takes."""

import logging
from collections.abc import Iterator
from pathlib import Path

from longtail.models import load_model, updates
from longtail.models.collection import EmbeddingCollection
from longtail.models.embedding import HashedEmbedding, HashedEmbeddingBag
from longtail.models.hetero import HeteroSAGEConv
from longtail.models.layer import Layer
from longtail.runtime import cache, scheduler
from longtail.workflows.warm.embeddings import collection_requests, embedding_requests
from longtail.workflows.warm.graphs import graph_requests, hetero_requests
from longtail.workflows.warm.requests import Request, refusal, sizes_up_to


def warm(path: str, max_size: int, mmap: bool) -> Path:
    """Gives the folder that holds the kernels."""
    with cache.filling() as folder:
        model = load_model(path, mmap=mmap)
        scheduler.loops()  # A service may have more threads than this machine.
        updates.load_kernels()
        layers = {id(part): (name, part) for name, part in model.items() if isinstance(part, Layer)}
        for name, layer in layers.values():
            logging.getLogger("longtail").info("Warming %s", name)
            for size in sizes_up_to(max_size):
                refusals = [refusal(request) for request in _requests(layer, size)]
                if all(refusals):
                    raise ValueError(f"{name} took no request of the size {size}: {refusals[0]}")
    return folder


def _requests(layer: Layer, size: int) -> Iterator[Request]:
    if isinstance(layer, HashedEmbedding | HashedEmbeddingBag):
        return embedding_requests(layer, size)
    if isinstance(layer, EmbeddingCollection):
        return collection_requests(layer, size)
    if isinstance(layer, HeteroSAGEConv):
        return hetero_requests(layer, size)
    return graph_requests(layer, size)
