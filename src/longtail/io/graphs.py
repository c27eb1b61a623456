"""A graph with its features and labels, from files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from longtail.graph import Graph
from longtail.io.building import build_graph, require_symmetry
from longtail.io.columns import Selection
from longtail.io.edges import declared_nodes, read_edges, refuse_times
from longtail.io.feature_column import check_encoding
from longtail.io.joining import warn_of_odd_ids
from longtail.io.node_files import NodeFiles
from longtail.io.node_kinds import Kinds, check_if_bipartite, number_by_kind
from longtail.io.node_tables import ColumnRoles
from longtail.io.nodes import EdgeList, distinct, positions
from longtail.io.ogb import OgbFolder, find_ogb_folder
from longtail.io.options import TextOptions
from longtail.io.parts import Input, input_files
from longtail.io.progress import Report, silent
from longtail.io.saved_graphs import as_edge_list, is_safetensors, load_saved_graph, stored_ends
from longtail.runtime.saving import PathLike

_AS_OGB = (
    ". OGB's own loader gives ogbn-products and ogbn-proteins as --undirected --keep-repeats does, "
    "and the others as --directed does"
)


class ListedEdges(NamedTuple):
    """In the file's order, after --reverse, and before reverses are added or repeats merged."""

    src: np.ndarray  # Node numbers.
    dst: np.ndarray
    times: np.ndarray | None  # int64 or float64. Dates are microseconds since 1970.
    weights: np.ndarray | None


@dataclass(frozen=True)
class GraphData:
    """What `read_graph` found. Node v of the graph is row v of every array."""

    graph: Graph
    node_ids: np.ndarray  # Ascending: int64, uint64, or objects that are text.
    features: Any  # [nodes, width]: a NumPy array, a SciPy CSR array, or None.
    feature_names: list[str] | None  # The columns that they came from, in a table with a header.
    # An index into `classes`; -1 for a node with no label. For the tasks regress and multilabel,
    # [nodes, targets] with NaN for a gap, and `classes` names the targets.
    labels: np.ndarray | None
    classes: list[str]
    splits: dict[str, np.ndarray]  # The nodes in "train", "val" and "test", where files give them.
    directed: bool | None  # As given; None for a list that was symmetric as it stood.
    files: list[str]  # Every file that was read.
    # How each column of a table became features. `read_graph` takes it, to treat another alike.
    feature_encoding: list[dict[str, Any]] | None = None
    edge_names: tuple[str, str] | None = None  # The columns of the ends, in a table with a header.
    kinds: Kinds | None = None  # With `bipartite`.
    has_features: np.ndarray | None = None  # Whether the features had a row for each node.
    listed: ListedEdges | None = None  # With `keep_listed` or a `time_column`.


def files_known_early(*paths: str | None) -> list[str]:
    """An OGB folder may hold outputs too, so its inputs are known only from `GraphData.files`."""
    return input_files(*(path for path in paths if path and not find_ogb_folder(Path(path))))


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
    bipartite: bool | None = None, keep_repeats: bool | None = None,
    categories: Selection | None = None, missing_label: str | None = None,
    feature_encoding: list[dict[str, Any]] | None = None, report: Report = silent,
    time_column: str | int | None = None, keep_listed: bool = False, task: str = "classify",
) -> GraphData:  # fmt: skip
    """Read an edge list, a matrix, a saved Graph or an OGB folder, with features and labels.

    Each argument is the command line's flag of the same name; `directed=False` is `--undirected`.
    An `.npz` file or a folder of edges also gives the features and labels that it holds,
    unless `labels=False` says that none are wanted.
    `keep_listed`, which is no flag, keeps the edges in the file's order as `listed`.
    `report(stage, done, total)` is called as the work goes on.
    """
    if first_id is not None and abs(first_id) >= 2**63 - 2**40:
        raise ValueError(f"--first-id is {first_id}; the nodes' ids must fit 64 bits")
    if task not in ("classify", "regress", "multilabel"):
        raise ValueError(f"task is {task!r}; labels are read for classify, regress or multilabel")
    check_encoding(feature_encoding)
    text = TextOptions(header, delimiter, encoding, skip_rows, quotes, decimal_comma)
    node_text = replace(text, skip_rows=None)
    roles = ColumnRoles(
        id_column,
        label_column,
        feature_columns,
        by_row,
        categories,
        missing_label,
        feature_encoding,
        task=task,
    )
    nodes = NodeFiles(
        features, replace(node_text, header=features_header, header_flag="features-header"),
        labels, replace(node_text, header=labels_header, header_flag="labels-header"),
        roles, None if split is None else str(split), first_id, report,
    )  # fmt: skip
    name, raw = os.fspath(edges), find_ogb_folder(Path(edges))
    if is_safetensors(edges):
        refuse_times(name, time_column, "a saved graph")
        graph = load_saved_graph(
            edges, undirected=directed is False and not bipartite,
            reverse=reverse and not bipartite, edge_columns=edge_columns is not None,
            weight_column=weight_column is not None,
        )  # fmt: skip
        nodes.files.append(name)
        if not bipartite:
            return _as_it_was_built(name, graph, nodes, directed, keep_listed)
        edge_list = as_edge_list(graph, first_id or 0)
    elif raw:
        refuse_times(name, time_column, "an OGB folder")
        if bipartite or weight_column is not None:
            flag = "--bipartite" if bipartite else "--weight-column"
            raise ValueError(
                f"{edges} is an OGB folder, which says what its edges are; leave out {flag}"
            )
        nodes.ogb = OgbFolder(raw, report)
        edge_list, nodes.files = nodes.ogb.edges(), nodes.ogb.files
    else:
        with Input(edges, encoding=encoding) as input:
            name, edge_list = input.name, read_edges(
                input, text, report, columns=edge_columns, weight=weight_column, first_id=first_id,
                bipartite=bool(bipartite), time=time_column,
            )  # fmt: skip
            nodes.add_edge_file(input)
    if not sum(map(len, edge_list.src)):
        raise ValueError(f"{name} has no edges")
    if bipartite is None:
        check_if_bipartite(name, edge_list)
    number = _number_two_kinds if bipartite else _number_one_kind
    every_node, src, dst, fields = number(name, edge_list, nodes)
    weights, times, fields["edge_names"] = edge_list.weights, edge_list.times, edge_list.names
    if bipartite:
        first, second = edge_list.sides
        fields["kinds"] = Kinds.of(every_node, (second, first) if reverse else (first, second))
        directed = bool(directed)  # Such a list is never symmetric, and needs its reverses.
    del edge_list, nodes  # Their 64-bit ids are the largest thing here.
    if directed is None:
        require_symmetry(name, src, dst, every_node, _AS_OGB if raw else "")
    if reverse:
        src, dst = dst, src
    if keep_listed or times is not None:
        fields["listed"] = ListedEdges(src, dst, times, weights)
    graph = build_graph(
        name, src, dst, weights, len(every_node), undirected=directed is False,
        keep_repeats=bool(keep_repeats),
    )  # fmt: skip
    return GraphData(graph=graph, directed=directed, **fields)


_Numbered = tuple[pa.Array, np.ndarray, np.ndarray, dict[str, Any]]


def _number_one_kind(name: str, edges: EdgeList, nodes: NodeFiles) -> _Numbered:
    """Every node, the edges' ends as node numbers, and the fields of `GraphData` about nodes."""
    edge_nodes = distinct(edges.src, edges.dst, edges.isolated)
    warn_of_odd_ids(name, edge_nodes)
    every_node, fields = nodes.join(name, edge_nodes, edges.nodes)
    nodes.report("Building the graph", 0, None)
    return every_node, positions(edges.src, every_node), positions(edges.dst, every_node), fields


def _number_two_kinds(name: str, edges: EdgeList, nodes: NodeFiles) -> _Numbered:
    edge_nodes, src, dst = number_by_kind(name, edges)
    nodes.roles = replace(nodes.roles, sides=edges.sides)
    every_node, fields = nodes.join(name, edge_nodes, None)
    nodes.report("Building the graph", 0, None)
    if len(every_node) > len(edge_nodes):
        moved = positions([edge_nodes], every_node)
        src, dst = moved[src], moved[dst]
    return every_node, src, dst, fields


def _as_it_was_built(
    name: str, graph: Graph, nodes: NodeFiles, directed: bool | None, keep_listed: bool
) -> GraphData:
    if graph.num_sources != graph.num_destinations:
        raise ValueError(f"{name} holds the bipartite {graph!r}; pass --bipartite")
    ids = declared_nodes(name, graph.num_nodes, nodes.first_id or 0)
    _, fields = nodes.join(name, pa.array(np.arange(ids.start, ids.stop)), ids)
    listed = ListedEdges(*stored_ends(graph), None, graph.weights) if keep_listed else None
    return GraphData(graph=graph, directed=directed, listed=listed, **fields)
