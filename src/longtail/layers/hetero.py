"""SAGEConv over typed relations."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from longtail.graph import Block
from longtail.graph.sampling.blocks import Relation
from longtail.layers.toolkit import (
    Array,
    Features,
    Submodule,
    Toolkit,
    call_submodule,
    check_rows,
    checked_input,
)

COMBINERS = ("sum", "mean", "max", "min")


class HeteroConv(Protocol):
    relations: list[Relation]
    node_types: list[str]
    combine: str
    activation: str | None

    def _conv(self, relation: Relation, /) -> Any: ...

    def _root(self, kind: str, width: int, /) -> tuple[Array, Array | None] | Submodule:
        """The weight and bias of a type that is only ever a source, or a map to call."""


def node_types_of(relations: Iterable[Relation]) -> list[str]:
    return list(dict.fromkeys(kind for relation in relations for kind in relation[::2]))


def hetero_conv(
    kit: Toolkit, layer: HeteroConv, x_dict: Any, graphs: Any, edge_weights: Any, gathered: bool
) -> dict[str, Array]:
    require_keys(x_dict, layer.node_types, "x_dict")
    x = roots = {k: kit.as_features(x_dict[k], f"x_dict[{k!r}]") for k in layer.node_types}
    if isinstance(block := graphs, Block):
        require_keys(block.graph, layer.relations, "the block's graph")
        graphs, x, roots = _on_block(kit, block, x, gathered)
    require_keys(graphs, layer.relations, "edge_index_dict")
    parts: dict[str, list[Array]] = {kind: [] for kind in layer.node_types}
    for relation in layer.relations:
        source, _, destination = relation
        weights = None if edge_weights is None else edge_weights.get(relation)
        conv, pair = layer._conv(relation), (x[source], roots[destination])
        parts[destination].append(conv(pair, graphs[relation], edge_weight=weights))
    return {kind: _combine(kit, layer, kind, parts[kind], roots[kind]) for kind in layer.node_types}


def _on_block(
    kit: Toolkit, block: Block, x: dict[str, Features], gathered: bool
) -> tuple[Any, dict[str, Features], dict[str, Features]]:
    sizes = {relation[0]: graph.num_sources for relation, graph in block.global_graph.items()}
    for kind, rows in x.items():
        ids, name = block.sources[kind], f"x_dict[{kind!r}]"
        if gathered or kind in sizes:
            check_rows(rows, len(ids) if gathered else sizes[kind], gathered, name)
        elif len(ids):
            check_rows(rows, max(rows.shape[0], int(ids.max()) + 1), False, name)
    counts = block.num_destinations
    if not (gathered or any(kit.may_cast(rows) for rows in x.values())):
        roots = {k: kit.take_rows(rows, block.sources[k][: counts[k]]) for k, rows in x.items()}
        return block.global_graph, x, roots
    x = x if gathered else {k: kit.take_rows(rows, block.sources[k]) for k, rows in x.items()}
    return block.graph, x, {k: kit.first_rows(rows, counts[k]) for k, rows in x.items()}


def _combine(
    kit: Toolkit, layer: HeteroConv, kind: str, parts: list[Array], roots: Features
) -> Array:
    if parts:
        join = {"max": kit.maximum, "min": kit.minimum}.get(layer.combine, kit.add)
        out = functools.reduce(join, parts)
        out = out / len(parts) if layer.combine == "mean" else out
    elif callable(root := layer._root(kind, roots.shape[1])):
        out = call_submodule(kit, root, roots)
    else:
        weight, bias = root
        out = kit.project(checked_input(kit, roots, weight, f"x_dict[{kind!r}]"), weight, bias)
    return kit.relu(out) if layer.activation else out


def require_keys(passed: Any, wanted: list[Any], name: str) -> None:
    if not isinstance(passed, Mapping):
        raise TypeError(
            f"{name} must be a dict with the keys {wanted}, not {type(passed).__name__}"
        )
    for key in wanted:
        if key not in passed:
            raise ValueError(f"{name} lacks {key!r}; it has {list(passed)}")
