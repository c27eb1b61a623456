"""Many columns and their embedding layers, in one call."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from longtail.embedding.batches import ColumnSpec, check_rows, check_weights, read_batch, spec_named
from longtail.embedding.columns import Feed, check_alike
from longtail.frontends.torch.embedding_columns import look_up_columns
from longtail.frontends.torch.tools import is_dynamo_compiling, is_exporting
from longtail.models.layer import Saved
from longtail.nn.collection_layers import (
    call_layer,
    fused_inputs,
    has_global_hooks,
    is_plain,
    is_sharded,
    unfused_inputs,
    unwrapped,
)
from longtail.nn.embedding_table import EmbeddingTable
from longtail.runtime.dispatch import refuse_script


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
        self._specs = [
            ColumnSpec(name, keys[id(layer)], weights.get(name), layer._lookup)
            for name, layer in layers.items()
        ]
        # An optimizer's state goes by position, so the columns' order must have no say in it.
        for _, layer in sorted(layers.items()):
            self.add_module(keys[id(layer)], layer)

    def __getitem__(self, column: str) -> Any:
        return self._modules[spec_named(self._specs, column).layer]

    def __iter__(self) -> Iterator[str]:
        return iter([spec.name for spec in self._specs])

    def __len__(self) -> int:
        return len(self._specs)

    def extra_repr(self) -> str:
        return "\n".join(
            f"{s.name!r}: {s.layer}" + ("" if s.weights is None else f", weights={s.weights!r}")
            for s in self._specs
        )

    def forward(self, batch: Any, *, concat: bool = False) -> Any:
        """{column: [rows, dim]}, or with `concat` one matrix that has those side by side.

        `batch` is a dict of columns, or a table of pandas, Polars or Arrow.
        """
        if is_dynamo_compiling() and not (is_exporting() or self._is_traceable(batch)):
            return torch.compiler.disable(self._look_up)(batch, concat)
        return self._look_up(batch, concat)

    def _is_traceable(self, batch: Any) -> bool:
        """Whether the compiler can follow the call. Otherwise it runs between two graphs."""
        if not isinstance(batch, Mapping) or self._sharded():
            return False
        names = [n for spec in self._specs for n in (spec.name, spec.weights) if n is not None]
        return all(name in batch and _is_tensors(batch[name]) for name in names)

    def _layers(self) -> dict[str, Any]:
        return {key: unwrapped(layer) for key, layer in self._modules.items()}

    def _sharded(self) -> dict[str, Any]:
        return {key: layer for key, layer in self._layers().items() if is_sharded(layer)}

    def _look_up(self, batch: Any, concat: bool) -> Any:
        if not (unfused := self._unfused_layers()):
            feeds = self._read(batch, unfused)
            if is_exporting():
                check_rows(feeds)  # Or torch would take a list column to have several rows.
            return self._fused(feeds, concat)
        if sharded := self._sharded():
            found = self._with_shards(batch, unfused, sharded)
        else:
            check_rows(feeds := self._read(batch, unfused))
            found = self._look_up_locally(feeds, unfused)
        parts = {spec.name: found[spec.name] for spec in self._specs}
        if not concat:
            return parts
        check_alike(dict.fromkeys(parts, 0), {name: out.dtype for name, out in parts.items()})
        return torch.cat(list(parts.values()), 1)

    def _unfused_layers(self) -> dict[str, bool]:
        """The layers that the fused pass cannot replace, and whether each needs a module call."""
        unfused, are_all_hooked = {}, has_global_hooks()
        for key, layer in self._modules.items():
            if not is_plain(layer) or (are_all_hooked and unwrapped(layer).fields is None):
                unfused[key] = True
            elif type(layer)._look_up is not EmbeddingTable._look_up:  # type: ignore[union-attr]
                unfused[key] = not is_sharded(layer)
        return unfused

    def _read(self, batch: Any, unfused: Mapping[str, bool]) -> dict[str, Feed]:
        tables = {
            key: unfused_inputs(key, unwrapped(layer))
            if unfused and unfused.get(key)
            else fused_inputs(layer)
            for key, layer in self._modules.items()
        }
        return read_batch(batch, self._specs, tables)

    def _fused(self, feeds: dict[str, Feed], concat: bool) -> Any:
        out = look_up_columns(feeds, concat)
        # Another thread's load, with assign=True, may have come between a weight and its keys.
        while replaced := self._with_replaced_weights(feeds):
            feeds = {n: feed._replace(inserts=False) for n, feed in (feeds | replaced).items()}
            out = look_up_columns(feeds, concat)
        return out

    def _with_replaced_weights(self, feeds: dict[str, Feed]) -> dict[str, Feed]:
        replaced = {}
        for spec in self._specs:
            if (feed := feeds.get(spec.name)) is not None:
                layer: Any = self._modules[spec.layer]
                if (weight := layer._parameters.get("weight", feed.weight)) is not feed.weight:
                    replaced[spec.name] = feed._replace(weight=weight)
        return replaced

    def _look_up_locally(
        self, feeds: dict[str, Feed], unfused: Mapping[str, bool]
    ) -> dict[str, Tensor]:
        """One pass for the columns whose layers allow it, and a call for each of the others."""
        specs = [spec for spec in self._specs if spec.name in feeds]
        fused = {s.name: feeds[s.name] for s in specs if s.layer not in unfused}
        found: dict[str, Tensor] = self._fused(fused, False) if fused else {}
        for spec in specs:
            if spec.layer in unfused:
                try:
                    found[spec.name] = call_layer(self._modules[spec.layer], feeds[spec.name])
                except (TypeError, ValueError) as error:
                    error.add_note(f"This happened in the column {spec.name!r}.")
                    raise
        return found

    def _with_shards(
        self, batch: Any, unfused: Mapping[str, bool], sharded: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        """Whatever can refuse a batch comes first, in a block that ends alike on all ranks."""
        with ExitStack() as together:
            for layer in {layer._ranks: layer for layer in sharded.values()}.values():
                together.enter_context(layer._reading_batch())
            check_rows(feeds := self._read(batch, unfused))
            exchanges, later, now = [], dict[str, Feed](), dict[str, Feed]()
            for key, layer in self._layers().items():
                layer_feeds = {s.name: feeds[s.name] for s in self._specs if s.layer == key}
                if key in sharded and not unfused[key]:
                    exchanges.append(layer._join_columns(layer_feeds))
                elif key in sharded or layer._lookup.addressing.has_table:
                    later |= layer_feeds  # These talk to the other ranks too.
                    next(iter(sharded.values()))._check_columns(layer_feeds, layer)
                else:
                    now |= layer_feeds
            found = self._look_up_locally(now, unfused)
        found |= self._look_up_locally(later, unfused)
        for exchange in exchanges:
            found |= exchange()
        return found

    def _saved(self) -> Saved:
        columns = [[spec.name, spec.layer, spec.weights] for spec in self._specs]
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
