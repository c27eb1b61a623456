"""The layers of a collection: which of them the fused pass can replace, and calling the others."""

from typing import Any

from torch.nn.modules import module as modules

from longtail.embedding.columns import Feed
from longtail.embedding.operators import Lookup
from longtail.frontends.torch.embedding_columns import as_bags
from longtail.frontends.torch.tools import is_in_fsdp
from longtail.nn.embedding import HashedEmbedding, HashedEmbeddingBag
from longtail.nn.embedding_table import EmbeddingTable
from longtail.nn.linear import has_hooks
from longtail.nn.reparametrized import PARAMETER_HOOKS, parameter, refresh

_FORWARDS = (HashedEmbeddingBag.forward, HashedEmbedding.forward)


def unwrapped(layer: Any) -> Any:
    """FSDP and activation checkpointing put a wrapper in a layer's place."""
    if isinstance(layer, EmbeddingTable):
        return layer
    return next(part for part in layer.modules() if isinstance(part, EmbeddingTable))


def is_sharded(layer: Any) -> bool:
    return hasattr(type(layer), "_join_columns")


def has_global_hooks() -> bool:
    forward = modules._global_forward_hooks or modules._global_forward_pre_hooks
    return bool(forward or modules._global_backward_hooks or modules._global_backward_pre_hooks)


def is_plain(layer: Any) -> bool:
    """Whether a call of the layer would do nothing but compute its weight and look ids up."""
    if type(layer).forward not in _FORWARDS or "forward" in layer.__dict__:
        return False
    if not has_hooks(layer):
        return True
    if layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return False
    return all(isinstance(hook, PARAMETER_HOOKS) for hook in layer._forward_pre_hooks.values())


def fused_inputs(layer: Any) -> tuple[Lookup, Any, bool]:
    """What a call of the layer would look its ids up with, and whether it would insert them."""
    lookup = layer._lookup
    inserts = lookup.addressing.has_table and layer._inserts(False)
    if is_in_fsdp(layer):
        lookup = lookup.replace(sparse=False)
    if layer._forward_pre_hooks:
        refresh(layer)
    return lookup, parameter(layer, "weight"), inserts


def unfused_inputs(key: str, layer: EmbeddingTable) -> tuple[Lookup, None, bool]:
    """`fused_inputs`, for a layer that will find its own weight when it is called."""
    if layer.fields is not None:
        raise ValueError(
            f"{key} has fields, so it cannot be called for one column, which its hook, wrapper or "
            "own forward needs; put that on the collection, or give each column a layer"
        )
    return layer._lookup, None, False


def call_layer(layer: Any, feed: Feed) -> Any:
    """The layer as it would be called by hand."""
    if feed.lookup.mode is None:
        return layer(feed.ids)
    ids, bounds, weights = as_bags(feed)
    if bounds is not None and not feed.lookup.include_last_offset:
        bounds = bounds[:-1]
    return layer(ids, bounds, weights)
