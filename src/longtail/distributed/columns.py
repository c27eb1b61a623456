"""A collection's columns on their way to a sharded table: those that share it travel as one."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from longtail.embedding import checks
from longtail.embedding.columns import Feed, in_column
from longtail.embedding.operators import ARGUMENTS
from longtail.frontends.torch.tensors import as_tensor, to_buffers, to_tensor
from longtail.runtime.arrays import FLOAT32


def slots_of(feeds: Mapping[str, Feed], layer: Any) -> list[tuple[Tensor, Tensor]]:
    """Each column's flat slots and bounds, after every check. Nothing is inserted or sent."""
    found, weight = [], next(layer.parameters())
    for name, feed in feeds.items():
        try:
            on, (_, ids, bounds, weights) = to_buffers(ARGUMENTS, (weight, *feed[2:5]))
            slots = feed.lookup.addressing.slots(on, ids, layer.num_embeddings)
            if bounds is None:
                bounds = checks.even_bounds(on, len(slots), slots.shape[1] if slots.ndim > 1 else 1)
            else:
                bounds = checks.bag_bounds(on, slots.shape, bounds, True)
            if weights is not None:
                checks.sample_weights(on, weights, slots.shape, FLOAT32)
        except (TypeError, ValueError) as error:
            raise in_column(name, error) from None
        found.append((to_tensor(slots).reshape(-1), to_tensor(bounds)))
    return found


def joined(feeds: Mapping[str, Feed], layer: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """Slots, bounds and weights, with the bags of one column after those of another."""
    slots, bounds = zip(*slots_of(feeds, layer), strict=True)
    ends, start = [bounds[0][:1]], 0
    for column_slots, column_bounds in zip(slots, bounds, strict=True):
        ends.append(column_bounds[1:] + start)
        start += len(column_slots)
    by_column, weights = [as_tensor(feed.sample_weights) for feed in feeds.values()], None
    if any(some is not None for some in by_column):
        dtype = torch.promote_types(next(layer.parameters()).dtype, torch.float32)
        parts = (
            torch.ones_like(ids, dtype=dtype) if values is None else values.reshape(-1).to(dtype)
            for ids, values in zip(slots, by_column, strict=True)
        )
        weights = torch.cat(list(parts))
    return torch.cat(slots), torch.cat(ends), weights
