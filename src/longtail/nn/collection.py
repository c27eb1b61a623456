"""Many columns and their embedding layers, in one call."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from longtail.embedding.batches import Source, check_rows, check_weights, read_batch, source_named
from longtail.embedding.cells import is_matrix
from longtail.embedding.columns import Feed, check_alike, look_up_columns
from longtail.embedding.operators import Lookup
from longtail.frontends.torch.tools import is_dynamo_compiling, is_in_fsdp
from longtail.models.layer import Saved
from longtail.nn.embedding import HashedEmbedding, HashedEmbeddingBag
from longtail.nn.embedding_table import EmbeddingTable
from longtail.nn.linear import has_hooks
from longtail.nn.reparametrized import PARAMETER_HOOKS, parameter, refresh
from longtail.runtime.dispatch import refuse_script

_FORWARDS = (HashedEmbeddingBag.forward, HashedEmbedding.forward)


class EmbeddingCollection(nn.Module):
    """Looks up many columns of a batch at once. `layers` gives each column's hashed layer.

    Columns may share a layer. `weights` gives, for a column of ids, the name of the batch's
    column that has a weight for each.
    """

    __prepare_scriptable__ = refuse_script

    def __init__(
        self, layers: Mapping[str, EmbeddingTable], *, weights: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        _check_layers(layers)
        weights = check_weights({} if weights is None else weights, layers)
        keys = _keys_of(layers)
        self._sources = [
            Source(name, keys[id(layer)], weights.get(name), layer._lookup)
            for name, layer in layers.items()
        ]
        for layer in layers.values():
            self.add_module(keys[id(layer)], layer)

    def __getitem__(self, column: str) -> Any:
        return self._modules[source_named(self._sources, column).layer]

    def __iter__(self) -> Iterator[str]:
        return iter([source.name for source in self._sources])

    def __len__(self) -> int:
        return len(self._sources)

    def extra_repr(self) -> str:
        return "\n".join(
            f"{s.name!r}: {s.layer}" + ("" if s.weights is None else f", weights={s.weights!r}")
            for s in self._sources
        )

    def forward(self, batch: Any, *, concat: bool = False) -> Any:
        """{column: [rows, dim]}, or with `concat` one matrix that has those side by side.

        `batch` is a dict of columns, a pandas or Polars DataFrame, or an Arrow Table or RecordBatch.
        """
        if is_dynamo_compiling() and not (torch.compiler.is_exporting() or self._traces(batch)):
            return torch.compiler.disable(self._look_up)(batch, concat)
        return self._look_up(batch, concat)

    def _traces(self, batch: Any) -> bool:
        """Whether the compiler can follow the call. Otherwise it runs between two graphs."""
        if not isinstance(batch, Mapping) or self._sharded():
            return False
        names = [
            n for source in self._sources for n in (source.name, source.weights) if n is not None
        ]
        return all(name in batch and _is_tensors(batch[name]) for name in names)

    def _layers(self) -> dict[str, Any]:
        return {key: _inner(layer) for key, layer in self._modules.items()}

    def _sharded(self) -> dict[str, Any]:
        return {key: layer for key, layer in self._layers().items() if _is_sharded(layer)}

    def _look_up(self, batch: Any, concat: bool) -> Any:
        if not (apart := self._apart()):
            return self._fused(self._read(batch, apart), concat)
        if sharded := self._sharded():
            found = self._with_shards(batch, apart, sharded)
        else:
            check_rows(feeds := self._read(batch, apart))
            found = self._locally(feeds, apart)
        parts = {source.name: found[source.name] for source in self._sources}
        if not concat:
            return parts
        check_alike(dict.fromkeys(parts, 0), {name: out.dtype for name, out in parts.items()})
        return torch.cat(list(parts.values()), 1)

    def _apart(self) -> dict[str, bool]:
        """The layers that the one pass cannot stand in for, and whether each must be called."""
        apart, are_all_hooked = {}, _has_global_hooks()
        for key, layer in self._modules.items():
            if not _is_plain(layer) or (are_all_hooked and _inner(layer).fields is None):
                apart[key] = True
            elif type(layer)._look_up is not EmbeddingTable._look_up:  # type: ignore[union-attr]
                apart[key] = not _is_sharded(layer)
        return apart

    def _read(self, batch: Any, apart: Mapping[str, bool]) -> dict[str, Feed]:
        tables = {
            key: _called(key, _inner(layer)) if apart and apart.get(key) else _opened(layer)
            for key, layer in self._modules.items()
        }
        return read_batch(batch, self._sources, tables)

    def _fused(self, feeds: dict[str, Feed], concat: bool) -> Any:
        out = look_up_columns(feeds, concat)
        # Another thread's load, with assign=True, may have come between a weight and its keys.
        while swapped := self._swapped(feeds):
            feeds = {n: feed._replace(inserts=False) for n, feed in (feeds | swapped).items()}
            out = look_up_columns(feeds, concat)
        return out

    def _swapped(self, feeds: dict[str, Feed]) -> dict[str, Feed]:
        swapped = {}
        for source in self._sources:
            if (feed := feeds.get(source.name)) is not None:
                layer: Any = self._modules[source.layer]
                if (weight := layer._parameters.get("weight", feed.weight)) is not feed.weight:
                    swapped[source.name] = feed._replace(weight=weight)
        return swapped

    def _locally(self, feeds: dict[str, Feed], apart: Mapping[str, bool]) -> dict[str, Tensor]:
        """One pass for the columns whose layers allow it, and a call for each of the others."""
        sources = [source for source in self._sources if source.name in feeds]
        fused = {s.name: feeds[s.name] for s in sources if s.layer not in apart}
        found: dict[str, Tensor] = self._fused(fused, False) if fused else {}
        for source in sources:
            if source.layer in apart:
                try:
                    found[source.name] = _call(self._modules[source.layer], feeds[source.name])
                except (TypeError, ValueError) as error:
                    error.add_note(f"This happened in the column {source.name!r}.")
                    raise
        return found

    def _with_shards(
        self, batch: Any, apart: Mapping[str, bool], sharded: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        """Whatever can refuse a batch comes first, in a block that ends alike on all ranks."""
        with ExitStack() as together:
            for layer in {layer._ranks: layer for layer in sharded.values()}.values():
                together.enter_context(layer._reading_batch())
            check_rows(feeds := self._read(batch, apart))
            exchanges, later, now = [], {}, {}
            for key, layer in self._layers().items():
                own = {s.name: feeds[s.name] for s in self._sources if s.layer == key}
                if key in sharded and not apart[key]:
                    exchanges.append(layer._join_columns(own))
                elif key in sharded or layer._lookup.addressing.has_table:
                    later |= own  # These talk to the other ranks too.
                    next(iter(sharded.values()))._check_columns(own, layer)
                else:
                    now |= own
            found = self._locally(now, apart)
        found |= self._locally(later, apart)
        for exchange in exchanges:
            found |= exchange()
        return found

    def _saved(self) -> Saved:
        columns = [[source.name, source.layer, source.weights] for source in self._sources]
        return Saved("EmbeddingCollection", {"columns": columns}, {}, self._layers())


def _check_layers(layers: Any) -> None:
    if not isinstance(layers, Mapping):
        raise TypeError(f"layers must be a dict from columns to layers, not {layers!r:.60}")
    if not layers:
        raise ValueError("layers is empty; give each column its layer, as in {'user': users}")
    for name, layer in layers.items():
        if not isinstance(name, str):
            raise TypeError(f"the names of columns must be text, not {name!r:.60}")
        if not isinstance(layer, EmbeddingTable):
            raise TypeError(
                f"layers[{name!r}] must be a HashedEmbeddingBag or a HashedEmbedding, "
                f"not {type(layer).__name__}"
            )


def _keys_of(layers: Mapping[str, EmbeddingTable]) -> dict[int, str]:
    """Each layer's name in state dicts, by its id. The order of the columns has no say in it."""
    keys: dict[int, str] = {}
    for name in sorted(layers):
        if id(layers[name]) not in keys:
            key = "layer_" + re.sub(r"\W", "_", name, flags=re.ASCII)
            while key in keys.values():
                key += "_"
            keys[id(layers[name])] = key
    return keys


def _is_tensors(column: Any) -> bool:
    return all(isinstance(part, Tensor) for part in (column if type(column) is tuple else [column]))


def _inner(layer: Any) -> Any:
    """FSDP and activation checkpointing put a wrapper in a layer's place."""
    if isinstance(layer, EmbeddingTable):
        return layer
    return next(part for part in layer.modules() if isinstance(part, EmbeddingTable))


def _is_sharded(layer: Any) -> bool:
    return hasattr(type(layer), "_join_columns")


def _has_global_hooks() -> bool:
    forward = modules._global_forward_hooks or modules._global_forward_pre_hooks
    return bool(forward or modules._global_backward_hooks or modules._global_backward_pre_hooks)


def _is_plain(layer: Any) -> bool:
    """Whether a call of the layer would do nothing but compute its weight and look ids up."""
    if type(layer).forward not in _FORWARDS or "forward" in layer.__dict__:
        return False
    if not has_hooks(layer):
        return True
    if layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return False
    return all(isinstance(hook, PARAMETER_HOOKS) for hook in layer._forward_pre_hooks.values())


def _opened(layer: Any) -> tuple[Lookup, Any, bool]:
    lookup = layer._lookup
    inserts = lookup.addressing.has_table and layer._inserts(False)
    if is_in_fsdp(layer):
        lookup = lookup._replace(sparse=False)
    if layer._forward_pre_hooks:
        refresh(layer)
    return lookup, parameter(layer, "weight"), inserts


def _called(key: str, layer: EmbeddingTable) -> tuple[Lookup, None, bool]:
    if layer.fields is not None:
        raise ValueError(
            f"{key} has fields, so it cannot be called for one column, which its hook, wrapper or "
            "own forward needs; put that on the collection, or give each column a layer"
        )
    return layer._lookup, None, False


def _call(layer: Any, feed: Feed) -> Any:
    """The layer as it would be called by hand."""
    lookup, _, ids, bounds, weights, _ = feed
    if lookup.mode is None:
        return layer(ids)
    if bounds is None and not is_matrix(ids):
        if isinstance(ids, Tensor):
            ids, weights = ids[:, None], None if weights is None else weights[:, None]
        else:
            bounds = torch.arange(len(ids) + 1)
    if bounds is not None and not lookup.include_last_offset:
        bounds = bounds[:-1]
    return layer(ids, bounds, weights)
