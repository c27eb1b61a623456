"""A graph with its features and labels, from files."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from longtail.graph import Graph
from longtail.io import features as feature_files
from longtail.io import labels as label_files
from longtail.io.arrays import Archive
from longtail.io.columns import Selection
from longtail.io.edges import declared_nodes, read_edges
from longtail.io.joining import choose_nodes, join_features, join_labels, warn_of_odd_ids
from longtail.io.node_tables import Roles
from longtail.io.nodes import distinct, positions
from longtail.io.ogb import OGB_TEXT, OgbFolder
from longtail.io.options import TextOptions
from longtail.io.progress import Report, silent
from longtail.io.saved_graphs import is_saved_graph, load_saved_graph
from longtail.io.source import Source
from longtail.runtime.saving import PathLike


@dataclass(frozen=True)
class GraphData:
    """What `read_graph` found. Node v of the graph is row v of every array."""

    graph: Graph
    node_ids: np.ndarray  # Ascending: int64, uint64, or objects that are text.
    features: Any  # [nodes, width]: a NumPy array, a SciPy CSR array, or None.
    feature_names: list[str] | None  # The columns that they came from, in a table with a header.
    labels: np.ndarray | None  # An index into `classes`; -1 for a node with no label.
    classes: list[str]
    splits: dict[str, np.ndarray]  # The nodes in "train", "val" and "test", where files give them.
    directed: bool | None  # As given; None for a list that was symmetric as it stood.
    files: list[str]  # Every file that was read.


def read_graph(
    edges: PathLike, *, features: PathLike | None = None,
    labels: PathLike | Literal[False] | None = None, directed: bool | None = None,
    reverse: bool = False, edge_columns: Selection | None = None,
    weight_column: str | int | None = None, id_column: str | int | None = None,
    label_column: str | int | None = None, feature_columns: Selection | None = None,
    by_row: bool = False, first_id: int | None = None, split: str | int | None = None,
    header: bool | None = None, features_header: bool | None = None,
    labels_header: bool | None = None, delimiter: str | None = None, encoding: str | None = None,
    skip_rows: int | None = None, quotes: bool = True, decimal_comma: bool = False,
    report: Report = silent,
) -> GraphData:  # fmt: skip
    """Read an edge list, a matrix, a saved Graph or an OGB folder, with features and labels.

    Each argument is the command line's flag of the same name; `directed=False` is `--undirected`.
    An `.npz` file or a folder of edges also gives the features and labels that it holds,
    unless `labels=False` says that none are wanted.
    `report(stage, done, total)` is called as the work goes on.
    """
    text = TextOptions(header, delimiter, encoding, skip_rows, quotes, decimal_comma)
    node_text = replace(text, skip_rows=None)
    roles = Roles(id_column, label_column, feature_columns, by_row)
    edge_file = _Input(edges, text, roles)
    feature_file = label_file = None
    if features is not None:
        options = replace(node_text, header=features_header, header_flag="features-header")
        feature_file = _Input(features, options, roles)
    if labels:
        options = replace(node_text, header=labels_header, header_flag="labels-header")
        label_file = _Input(labels, options, roles)

    def join_nodes(
        name: str, edge_nodes: pa.Array, declared: range | None, ogb: OgbFolder | None
    ) -> tuple[pa.Array, Callable[[Graph], GraphData]]:
        """Every node, and the result but for its graph."""
        label_input = None if labels is False else label_file
        label_rows = _read_labels(label_input, edge_nodes, ogb, split) if label_input else None
        feature_rows = None
        if feature_file:
            feature_rows = _read_features(feature_file, edge_nodes, label_input, label_rows, report)
        nodes = choose_nodes(name, edge_nodes, declared, first_id, feature_rows, label_rows)
        matrix = join_features(feature_rows, nodes, edge_nodes) if feature_rows else None
        codes, splits = join_labels(label_rows, nodes, edge_nodes) if label_rows else (None, {})
        return nodes, partial(
            GraphData,
            node_ids=nodes.to_numpy(zero_copy_only=False),
            features=matrix,
            feature_names=feature_rows.names if feature_rows else None,
            labels=codes,
            classes=label_rows.classes if label_rows else [],
            splits=splits,
            directed=directed,
            files=[os.fspath(file.path) for file in (edge_file, feature_file, label_input) if file],
        )

    if is_saved_graph(edges):
        graph = load_saved_graph(
            edges, undirected=directed is False, reverse=reverse,
            edge_columns=edge_columns is not None, weight_column=weight_column is not None,
        )  # fmt: skip
        ids = declared_nodes(os.fspath(edges), graph.num_nodes, first_id or 0)
        every_node = pa.array(np.arange(ids.start, ids.stop))
        return join_nodes(os.fspath(edges), every_node, ids, None)[1](graph)

    ogb = OgbFolder.at(Path(edges)) if os.path.isdir(edges) else None
    if ogb:
        edge_file = _ogb_input(ogb, "edge") or edge_file
        feature_file = feature_file or _ogb_input(ogb, "node-feat")
        label_file = label_file or _ogb_input(ogb, "node-label")
    with edge_file.open() as source:
        name = source.name
        edge_list = read_edges(
            source, edge_file.text, edge_columns, weight_column, first_id, report
        )
        if source.kind == "npz" and source.size is not None:
            archive = Archive(source)
            if archive.usual(feature_files.FEATURE_ARRAYS):
                feature_file = feature_file or edge_file
            if archive.usual(label_files.LABEL_ARRAYS):
                label_file = label_file or edge_file
    num_edges = sum(map(len, edge_list.src))
    if not num_edges:
        raise ValueError(f"{name} has no edges")
    if ogb:
        if (stated := ogb.count("edge")) not in (None, num_edges):
            raise ValueError(f"{name} has {num_edges:,} edges, but its folder states {stated:,}")
        if (count := ogb.count("node")) is not None:
            edge_list.nodes = declared_nodes(name, count)
    edge_nodes = distinct(edge_list.src, edge_list.dst)
    warn_of_odd_ids(name, edge_nodes)

    nodes, data = join_nodes(name, edge_nodes, edge_list.nodes, ogb)

    report("Building the graph", 0, None)
    src, dst = positions(edge_list.src, nodes), positions(edge_list.dst, nodes)
    weights = edge_list.weights
    del edge_list  # Its 64-bit ids are the largest thing here.
    if directed is None:
        _require_symmetry(name, src, dst, nodes)
    if reverse:
        src, dst = dst, src
    return data(_build(src, dst, weights, len(nodes), undirected=directed is False))


@dataclass(frozen=True)
class _Input:
    path: PathLike
    text: TextOptions
    roles: Roles

    def open(self) -> Source:
        return Source(self.path, self.text.encoding)


def _ogb_input(ogb: OgbFolder, stem: str) -> _Input | None:
    path = ogb.file(stem)
    return None if path is None else _Input(path, OGB_TEXT, Roles(by_row=True))


def _read_labels(
    file: _Input, edge_nodes: pa.Array, ogb: OgbFolder | None, split: str | int | None
) -> label_files.Labels:
    if ogb and file.text is OGB_TEXT:
        with file.open() as source:
            labels = label_files.read_labels(source, file.text, file.roles, edge_nodes, None)
        if labels.column:
            raise ValueError(f"{file.path} has several labels for each node; one class is needed")
        labels.splits = ogb.splits(None if split is None else str(split), len(labels.codes))
        return labels
    if split is not None and not str(split).isdecimal():
        raise ValueError(f"--split is {split!r}; outside an OGB folder it is a number, from 0")
    with file.open() as source:
        index = None if split is None else int(split)
        return label_files.read_labels(source, file.text, file.roles, edge_nodes, index)


def _read_features(
    file: _Input, edge_nodes: pa.Array, label_file: _Input | None,
    labels: label_files.Labels | None, report: Report,
) -> feature_files.Features:  # fmt: skip
    roles, label = file.roles, None
    if label_file and labels:
        if os.path.realpath(file.path) == os.path.realpath(label_file.path):
            label = labels.column
        else:
            roles = replace(roles, label_elsewhere=True)
    with file.open() as source:
        return feature_files.read_features(source, file.text, roles, edge_nodes, label, report)


def _pair_keys(first: np.ndarray, second: np.ndarray, num_nodes: int) -> np.ndarray:
    keys = first.astype(np.uint64)
    keys *= np.uint64(num_nodes)
    return np.add(keys, second, out=keys, dtype=np.uint64, casting="unsafe")


def _require_symmetry(file: str, src: np.ndarray, dst: np.ndarray, nodes: pa.Array) -> None:
    forward, backward = _pair_keys(src, dst, len(nodes)), _pair_keys(dst, src, len(nodes))
    forward.sort()
    backward.sort()
    differs = forward != backward
    if not differs.any():
        return
    index = differs.argmax()
    a, b = divmod(int(min(forward[index], backward[index])), len(nodes))
    a, b = (a, b) if forward[index] < backward[index] else (b, a)
    raise ValueError(
        f"{file} is not symmetric: the edge {nodes[a].as_py()!r} -> {nodes[b].as_py()!r} has no "
        "reverse to match it. Pass --undirected to add the reverses, or --directed to keep the "
        "edges as they are"
    )


def _build(
    src: np.ndarray, dst: np.ndarray, weights: np.ndarray | None, count: int, *, undirected: bool
) -> Graph:
    if undirected and weights is not None:
        # A mean, so that listing an edge in both directions does not double its weight.
        keys = _pair_keys(np.minimum(src, dst), np.maximum(src, dst), count)
        _, first, pair, copies = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        src, dst = src[first], dst[first]
        weights = (np.bincount(pair, weights) / copies).astype(np.float32)
    return Graph.from_edges(
        src, dst, num_nodes=count, weights=weights, undirected=undirected, coalesce=undirected
    )
