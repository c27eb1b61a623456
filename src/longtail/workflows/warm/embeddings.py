"""Requests for embedding layers and collections."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.models.collection import EmbeddingCollection
from longtail.models.embedding import HashedEmbeddingBag
from longtail.workflows.warm.requests import Request, refusal


def id_columns(size: int) -> list[Any]:
    """A column of ids in each layout that has kernels of its own, with and without a null.

    pandas and Polars hand their columns over in one of these layouts.
    """
    is_null = np.arange(size) == 1
    columns: list[Any] = []
    for dtype in (np.int64, np.int32, np.uint64, np.uint32):
        columns += [zeros := np.zeros(size, dtype), np.ma.array(zeros, mask=is_null)]
    for id in (0, "a", b"a"):
        columns += [[id] * size, [None if null else id for null in is_null]]
    columns.append(text := np.full(size, "a"))
    for mask in (None, is_null):
        plain = pa.array(text, mask=mask)
        large = plain.cast(pa.large_string())
        columns += [plain, large, plain.cast(pa.string_view())]
        columns += [plain.dictionary_encode(), large.dictionary_encode()]
    return columns


def embedding_requests(layer: Any, size: int) -> Iterator[Request]:
    width = len(layer.fields) if layer.fields else 1
    rows = max(size // width, 2)
    for column, flat in zip(id_columns(rows), id_columns(rows * width), strict=True):
        if (matrix := _as_matrix(flat, width)) is not None:
            yield from _lookups(layer, matrix, None, (rows, width))
        if layer.fields:
            yield from _lookups(layer, dict.fromkeys(layer.fields, column), None, (rows, width))
        elif isinstance(layer, HashedEmbeddingBag):
            # Short bags and one long one. These suit a layer with or without a last offset.
            for offsets in (np.arange(rows + 1, dtype=np.int32), np.array([0, rows])):
                yield from _lookups(layer, column, offsets, (rows,))
        else:
            yield from _lookups(layer, column, None, (rows,))


def _as_matrix(ids: Any, width: int) -> Any:
    if isinstance(ids, list):
        return [ids[start : start + width] for start in range(0, len(ids), width)]
    return ids.reshape(-1, width) if isinstance(ids, np.ndarray) else None


def _lookups(layer: Any, ids: Any, offsets: Any, shape: tuple[int, ...]) -> Iterator[Request]:
    for hashed in (False, True) if isinstance(ids, np.ndarray) else (False,):
        if not isinstance(layer, HashedEmbeddingBag):
            yield partial(layer, ids, hashed=hashed)
            continue
        for weights in (None, np.ones(shape, np.float32)):
            yield partial(layer, ids, offsets, weights, hashed=hashed)


def collection_requests(collection: EmbeddingCollection, size: int) -> Iterator[Request]:
    """One id in each row. Lists add no kernels to those of the layers, which come first."""
    layers = {name: collection[name] for name in collection}
    distinct = {id(layer): layer for layer in layers.values()}
    for layer in distinct.values():
        yield from embedding_requests(layer, size)
    taken = {key: _columns_taken(layer) for key, layer in distinct.items()}
    weights = [weights for _, _, weights in collection._saved().config["columns"] if weights]
    columns = id_columns(size)
    for turn in range(len(columns)):
        batch: dict[str, Any] = dict.fromkeys(weights, np.ones(size, np.float32))
        for name, layer in layers.items():
            kinds = taken[id(layer)]
            batch[name] = columns[turn if turn in kinds else kinds[0]]
        yield partial(collection, batch)
        yield partial(collection, batch, concat=True)


def _columns_taken(layer: Any) -> list[int]:
    """One column that its layer refuses would stop a whole batch."""

    def request(ids: Any) -> None:
        if layer.fields:
            layer(dict.fromkeys(layer.fields, ids))
        elif isinstance(layer, HashedEmbeddingBag):
            layer(ids, [0, len(ids)])
        else:
            layer(ids)

    return [turn for turn, ids in enumerate(id_columns(2)) if not refusal(partial(request, ids))]
