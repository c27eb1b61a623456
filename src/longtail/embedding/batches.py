"""A batch of named columns as the `Feed`s of one lookup, for a collection of layers."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from longtail.embedding.addressing import Addressing
from longtail.embedding.cells import count_rows, is_matrix, no_ids, read_cells
from longtail.embedding.columns import Feed, check_alike
from longtail.embedding.id_weights import read_weights
from longtail.embedding.operators import Lookup
from longtail.embedding.short_lists import as_integers
from longtail.runtime.arrays import INT64, is_tensor

# By a layer's key: its lookup, its weight, and whether it inserts ids.
_Tables: TypeAlias = Mapping[str, tuple[Lookup, Any, bool]]


class ColumnSpec:
    """A column of ids, the key of its layer, and the column of its weights if it has one."""

    def __init__(self, name: str, layer: str, weights: str | None, lookup: Lookup) -> None:
        self.name, self.layer, self.weights = name, layer, weights
        if weights is not None and lookup.mode is None:
            raise ValueError(
                f"weights names the column {name!r}, but its HashedEmbedding takes no weights; "
                "use a HashedEmbeddingBag"
            )
        if lookup.addressing.fields is not None:
            self._field = self._find_field(lookup.addressing)

    def _find_field(self, whole: Addressing) -> tuple[Addressing, Addressing, int | None]:
        """The layer's addressing, that of this field alone, and its mask in a SlotTable."""
        if self.name not in whole.fields:
            raise ValueError(
                f"the layer of the column {self.name!r} has the fields {list(whole.fields)}; name "
                "the column as one of them, or give it a layer without fields"
            )
        if not whole.has_table:
            field = Addressing(whole.hasher.for_field(self.name), None, whole.padding_id)
            return whole, field, None
        mask = int(whole._field_masks[whole.fields.index(self.name)])
        padding = None if whole._padding is None else whole._padding ^ mask
        return whole, Addressing(whole.hasher, None, padding), mask

    def as_field(self, feed: Feed) -> Feed:
        """The feed as a lookup without fields, which finds the rows that this field's ids have."""
        lookup, weight, ids, bounds, weights, inserts = feed
        whole, field, mask = self._field
        if whole is not lookup.addressing:
            whole, field, mask = self._field = self._find_field(lookup.addressing)
        lookup = Lookup(field, lookup.mode, lookup.include_last_offset, lookup.sparse)
        ids = ids if mask is None else self._keys(field, ids, mask)
        return Feed(lookup, weight, ids, bounds, weights, inserts)

    def _keys(self, field: Addressing, ids: Any, mask: int) -> Any:
        """Whatever is no id stays as it is, for the lookup to refuse."""
        if type(ids) is np.ndarray and ids.dtype == INT64:
            return ids ^ mask
        if is_tensor(ids):
            return ids.long() ^ mask if "int" in str(ids.dtype) else ids
        try:
            values, present = field._as_ids(ids)
        except (TypeError, ValueError):
            return ids
        return values ^ mask if present.all() else np.ma.array(values ^ mask, mask=~present)


def spec_named(specs: list[ColumnSpec], column: str) -> ColumnSpec:
    for spec in specs:
        if spec.name == column:
            return spec
    names = [spec.name for spec in specs]
    raise KeyError(f"the collection has no column {column!r}; it has {names!r:.200}")


def check_weights(weights: Any, columns: Iterable[str]) -> dict[str, str]:
    """A collection's option, as a dict."""
    if not isinstance(weights, Mapping):
        raise TypeError(
            f"weights must be a dict from columns of ids to those of weights, not {weights!r:.60}"
        )
    for name, other in weights.items():
        if name not in columns:
            raise ValueError(f"weights names {name!r}, but the columns are {list(columns)!r:.200}")
        if not isinstance(other, str):
            raise TypeError(
                f"weights[{name!r}] must be the name of a column of the batch, not {other!r:.60}"
            )
    return dict(weights)


def read_batch(batch: Any, specs: Iterable[ColumnSpec], tables: _Tables) -> dict[str, Feed]:
    """The values of ids and offsets, and the numbers of rows, are left for the lookup to check."""
    if type(batch) is not dict:
        batch = _wanted_columns(batch, specs)
    feeds, listed, fields = {}, [], []
    for spec in specs:
        name, weights = spec.name, None
        lookup, weight, inserts = tables[spec.layer]
        if name not in batch:
            raise _lacks(name, batch)
        ids, bounds = read_cells(column := batch[name], name)
        if isinstance(ids, np.ndarray) and ids.dtype.kind == "f":
            ids = no_ids(ids, name)
        if lookup.mode is None and (bounds is not None or is_matrix(ids)):
            raise TypeError(
                f"batch[{name!r}] has a list in each row, but a HashedEmbedding takes one id; give "
                "the column a HashedEmbeddingBag, which pools a list and also takes single ids"
            )
        if spec.weights is not None:
            if spec.weights not in batch:
                raise _lacks(spec.weights, batch)
            is_flat = bounds is not None and (type(column) is tuple or is_tensor(column))
            named = batch[spec.weights], spec.weights
            weights = read_weights(*named, (ids, bounds), name, lookup.addressing, is_flat)
        if type(ids) is list:
            listed.append(name)
        if lookup.addressing.fields is not None:
            fields.append(spec)
        feeds[name] = Feed(lookup, weight, ids, bounds, weights, inserts)
    if listed:
        as_integers(feeds, listed)
    for spec in fields:
        feeds[spec.name] = spec.as_field(feeds[spec.name])
    return feeds


def check_rows(feeds: Mapping[str, Feed]) -> None:
    """For columns that will not all meet in one lookup."""
    check_alike({name: count_rows(feed.ids, feed.bounds) for name, feed in feeds.items()}, {})


def _wanted_columns(batch: Any, specs: Iterable[ColumnSpec]) -> dict[str, Any]:
    if isinstance(batch, Mapping):
        names = list(batch.keys())
    elif hasattr(type(batch), "column_names"):
        names = batch.column_names
    elif hasattr(type(batch), "columns") and hasattr(type(batch), "shape"):
        names = list(batch.columns)
    else:
        raise TypeError(
            "batch must be a dict of columns, a pandas or Polars DataFrame, or an Arrow Table or "
            f"RecordBatch, not {type(batch).__name__}"
        )
    columns, is_doubled = {}, len(known := set(names)) < len(names)
    for name in (n for spec in specs for n in (spec.name, spec.weights) if n is not None):
        if name not in known:
            raise _lacks(name, names)
        if is_doubled and names.count(name) > 1:
            raise ValueError(f"batch has {names.count(name)} columns named {name!r}; keep one")
        columns[name] = batch[name]
    return columns


def _lacks(name: str, names: Iterable[Any]) -> ValueError:
    return ValueError(f"batch lacks the column {name!r}; it has {list(names)!r:.200}")
