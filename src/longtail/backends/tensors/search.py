"""`top_k` in torch's operators: a product for each tile of the scores, and a selection from it.

`torch.topk` may break a tie either way, and sorting a whole tile is slow. So a query's scores are
cut into blocks, and only the k blocks with the highest maxima are sorted, stably. A score in any
other block is beaten by those k maxima, or tied by one that comes before it.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from longtail.backends.tensors.device import Device
from longtail.runtime.backend import Search, unsupported
from longtail.runtime.sorting import check_sort

TILE = 1 << 25  # The most values in a tile of scores, or of items.
_QUERIES_AT_ONCE = 256  # Enough for a product to be bound by arithmetic.
_ALIGNMENT = 16  # Of a tile's rows, in values: the fastest products need it.
_SORT_COST = 8  # A sorted score takes about this many times its own memory.


class _Tiles(NamedTuple):
    queries: int
    items: int  # A multiple of `block`.
    block: int


def _tiles(queries: int, items: int, width: int, k: int) -> _Tiles:
    most = max(TILE // max(width, min(queries, _QUERIES_AT_ONCE), _SORT_COST), 1)
    size = -(-items // -(-items // most))
    block = 1 << (size // k).bit_length() // 2  # Both sorts are then about as long.
    size += -size % max(block, _ALIGNMENT)
    per_query = size + _SORT_COST * (k + min(k * block, size))
    return _Tiles(min(max(TILE // per_query, 1), queries), size, block)


def sorted_values(on: Device, values: Tensor) -> Tensor:
    check_sort(on, len(values), "exclude has {} edges to sort", "pass fewer queries at once")
    return values.sort().values


def top_k(on: Device, search: Search, k: int) -> tuple[Tensor, Tensor] | None:
    """It waits for the device at the end, and with exclusions at the start."""
    queries, items, is_cosine, excluded = search
    tiles, dtype = _tiles(len(queries), len(items), items.shape[1], k), queries.dtype
    factor_type = _exact_type(on, dtype)
    queries = (_unit_rows(queries) if is_cosine else queries).to(factor_type)
    best = on.allocate((len(queries), k), dtype).fill_(-torch.inf)
    indices = on.allocate(best.shape, torch.int64).fill_(-1)
    room = on.allocate((tiles.queries * tiles.items + 1,), dtype)  # The last is for `_exclude`.
    extremes = on.allocate((2,), dtype).zero_()
    starts = range(0, len(queries), tiles.queries)
    if excluded is not None:
        bounds = [*excluded.indptr[: -1 : tiles.queries].tolist(), len(excluded.keys)]
    for first in range(0, len(items), tiles.items):
        rows = items[first : first + tiles.items].to(dtype)
        rows, count = (_unit_rows(rows) if is_cosine else rows).to(factor_type), len(rows)
        if count < tiles.items:  # A product of another shape might round equal items apart.
            rows = functional.pad(rows, (0, 0, 0, tiles.items - count))
        for number, start in enumerate(starts):
            part = slice(start, start + tiles.queries)
            scores = _product(queries[part], rows, room)
            extremes += torch.stack(scores.aminmax()) * 0  # NaN, from any score that is not finite.
            scores[:, count:] = -torch.inf
            if excluded is not None:
                keys = excluded.keys[bounds[number] : bounds[number + 1]]
                _exclude(room, keys - start * len(items), len(items), first, tiles.items)
            _merge(on, best[part], indices[part], scores, first, tiles.block)
    return None if extremes.isnan().any() else (indices, best)


def _exact_type(on: Device, dtype: torch.dtype) -> torch.dtype:
    """torch's switch is the whole program's, so it is not ours to turn off."""
    if dtype == torch.float64 or not on.may_round_products():
        return dtype
    if on.is_ascend:
        advice = "its scores are exact, so set torch.npu.matmul.allow_hf32 = False around the call"
        raise unsupported(on, "top_k with HF32 allowed", advice)
    return torch.float64


def _unit_rows(x: Tensor) -> Tensor:
    """Scaled first, since the squares of a very long or short row would leave its type."""
    if not x.shape[1]:
        return x
    largest = x.abs().amax(1, keepdim=True)
    scaled = x / largest.masked_fill(largest == 0, 1)
    return scaled.div_((scaled * scaled).sum(1, keepdim=True).sqrt_().clamp_(min=1))


def _product(queries: Tensor, rows: Tensor, room: Tensor) -> Tensor:
    """With `out`, or in float64, autocast leaves it alone."""
    scores = room[: len(queries) * len(rows)].view(len(queries), len(rows))
    if rows.dtype == room.dtype:
        return torch.mm(queries, rows.t(), out=scores)
    return scores.copy_(torch.mm(queries, rows.t()))


def _exclude(room: Tensor, keys: Tensor, items: int, first: int, size: int) -> None:
    """Items of other tiles go to a spare place: leaving them out would wait for their count."""
    queries = keys // items
    columns = keys - queries * items - first
    places = (queries * size + columns).masked_fill_(
        (columns < 0) | (columns >= size), len(room) - 1
    )
    room.scatter_(0, places, -torch.inf)


def _merge(
    on: Device, best: Tensor, indices: Tensor, scores: Tensor, first: int, block: int
) -> None:
    """What is kept goes first, so it wins each tie: a pad even beats an excluded item."""
    k, blocks = best.shape[1], scores.view(len(scores), -1, block)
    chosen = _best_places(blocks.amax(2), k).sort(dim=1, stable=True).values
    columns = (chosen[:, :, None] * block + on.arange(block)).flatten(1)
    candidates = torch.cat([best, scores.gather(1, columns)], 1)
    places = _best_places(candidates, k)
    indices.copy_(torch.cat([indices, columns + first], 1).gather(1, places))
    best.copy_(candidates.gather(1, places))


def _best_places(scores: Tensor, k: int) -> Tensor:
    """Adding 0 removes -0.0, which a radix sort may put after 0.0."""
    return (scores + 0.0).sort(dim=1, descending=True, stable=True).indices[:, :k]
