"""`longtail similar`: each node's nearest nodes, by a model's vectors or by those in a file."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.columns import format_names, normalize_name
from longtail.io.node_kinds import DESTINATIONS, Kinds, kinds_named_in, likely_destinations
from longtail.io.node_tables import ColumnRoles
from longtail.io.node_vectors import read_node_vectors
from longtail.io.nodes import as_arrow
from longtail.io.options import TextOptions, flag_name
from longtail.io.saved_graphs import is_safetensors
from longtail.workflows.inference import embed_nodes
from longtail.workflows.large_arrays import chunks, spill_folder
from longtail.workflows.links.model import is_link_model
from longtail.workflows.links.serving import link_vectors
from longtail.workflows.model_inputs import read_for_model
from longtail.workflows.node_model import load_node_model
from longtail.workflows.ranking.groups import NO_VECTOR, NodeGroup
from longtail.workflows.ranking.search import Request, Search, write_best

logger = logging.getLogger(__name__)

_ZEROS = "have a vector of zeros"
_TEXT_FLAGS = ("header", "delimiter", "encoding", "skip_rows", "quotes", "decimal_comma")
_COLUMN_FLAGS = ("id_column", "feature_columns", "by_row")
# Those that are None unless they are given, so that False is a flag too.
_OPPOSITES = {
    "directed": "--undirected",
    "reverse": "--no-reverse",
    "keep_repeats": "--merge-repeats",
    "features_header": "--no-features-header",
}


class _Nodes(NamedTuple):
    group: NodeGroup  # Those that are compared.
    vectors: np.ndarray
    files: list[str]
    in_file: np.ndarray | None = None  # For a model of links, which has nodes of its own too.


def similar(
    input: str, model: str | None, read_options: dict[str, Any], kind: str | None, metric: str,
    request: Request,
) -> None:  # fmt: skip
    """`input` holds edges if there is a `model`, and otherwise vectors."""
    request.check(input, read_options["features"], model)
    if model is None:
        nodes = _from_file(input, read_options, kind, request)
    elif is_link_model(model):
        nodes = _from_link_model(model, input, read_options, kind, request)
    else:
        nodes = _from_node_model(model, input, read_options, kind, request)
    sources = destinations = nodes.group
    if request.sources is not None:
        sources = sources.chosen(request.sources, read_options["encoding"])
    elif nodes.in_file is not None:
        sources = sources.within(nodes.in_file)
    is_zero = _check_vectors(nodes.group, nodes.vectors)
    # Zeros have a dot product, but no direction. From a model of links they stand for no vector.
    if metric == "dot" and nodes.in_file is None:
        sources = sources.without(is_zero, f"{_ZEROS}, so they get no rows")
    else:
        why = _ZEROS if nodes.in_file is None else NO_VECTOR
        destinations = destinations.without(is_zero, f"{why}, so they are left out")
        sources = sources.where(~is_zero[sources.nodes])
    search = Search(sources, destinations, nodes.vectors, nodes.vectors, metric)
    write_best(search, request, nodes.files)


def _from_file(
    path: str, read_options: dict[str, Any], kind: str | None, request: Request
) -> _Nodes:
    for name, value in read_options.items():
        if value is not None and name not in (*_TEXT_FLAGS, *_COLUMN_FLAGS, "bipartite"):
            flag = _OPPOSITES[name] if value is False else flag_name(name)
            raise ValueError(
                f"{flag} is for edges, and with no --model {path} is read as vectors; "
                f"leave out {flag}, or pass a --model"
            )
    if is_safetensors(path):
        raise ValueError(
            f"{path} is a saved graph or model, and no file of vectors; "
            "run longtail similar EDGES --model MODEL"
        )
    text = TextOptions(**{name: read_options[name] for name in _TEXT_FLAGS})
    roles = ColumnRoles(**{name: read_options[name] for name in _COLUMN_FLAGS})
    ids, vectors, files = read_node_vectors(path, text, roles, request.report)
    if (kind := _kind_in_file(path, ids, kind, read_options["bipartite"])) is None:
        return _Nodes(NodeGroup.of(ids, np.arange(len(ids)), None), vectors, files)
    nodes = np.flatnonzero(pc.starts_with(ids, f"{kind}:"))
    return _Nodes(NodeGroup.of(ids, nodes, kind), vectors, files)


def _kind_in_file(path: str, ids: pa.Array, kind: str | None, bipartite: bool | None) -> str | None:
    """The file has each id's kind, but not which kind were the destinations."""
    names = [] if bipartite is False else kinds_named_in(ids)
    if kind is None and len(names) != 2:
        if bipartite:
            raise ValueError(
                f"--bipartite needs ids of two kinds, such as 'user:1' and 'item:1', and {path} "
                f"has {len(names):,}; leave it out, or choose one with --kind"
            )
        return None
    if kind is None and (kind := likely_destinations(names)) is None:
        raise ValueError(
            f"{path} has ids of two kinds, {format_names(names)}; choose one with --kind, or pass "
            "--no-bipartite to compare all the ids as they are written"
        )
    return _chosen_kind(kind, names)


def _chosen_kind(kind: str, names: list[str]) -> str:
    found = (
        [kind]
        if kind in names
        else [name for name in names if normalize_name(name) == normalize_name(kind)]
    )
    if len(found) != 1:
        way_out = f"choose one of {format_names(names)}" if names else "the nodes are of one kind"
        raise ValueError(f"--kind is {kind!r}; {way_out}")
    others = " or ".join(name for name in names[:5] if name != found[0])
    advice = f"; --kind {others} chooses other nodes" if others else ""
    logger.info(f"Comparing the nodes of the kind {found[0]!r}{advice}")
    return found[0]


def _from_link_model(
    path: str, edges: str, read_options: dict[str, Any], kind: str | None, request: Request
) -> _Nodes:
    found = link_vectors(path, edges, read_options, request.report, request.on)
    group = _group_of(found.node_ids, found.kinds, kind)
    return _Nodes(group, found.vectors, [*found.data.files, path], found.in_file)


def _from_node_model(
    path: str, edges: str, read_options: dict[str, Any], kind: str | None, request: Request
) -> _Nodes:
    model, report = load_node_model(path), request.report
    data, features = read_for_model(model, edges, read_options, report)
    group = _group_of(data.node_ids, data.kinds, kind)
    folder = spill_folder(request.output)
    vectors = embed_nodes(model.encoder, data.graph, features, folder, report, request.on)
    return _Nodes(group, vectors, [*data.files, path])


def _group_of(node_ids: np.ndarray, kinds: Kinds | None, kind: str | None) -> NodeGroup:
    names, end = list(kinds.names if kinds else ()), DESTINATIONS
    if kind is not None or names:
        end = names.index(_chosen_kind(names[end] if kind is None else kind, names))
    return NodeGroup.among(as_arrow(node_ids), kinds, end)


def _check_vectors(group: NodeGroup, vectors: np.ndarray) -> np.ndarray:
    """Refuses those of the group that are not finite. Gives whether each node's is zero."""
    is_zero, is_finite = np.empty((2, len(vectors)), bool)
    for rows in chunks(*vectors.shape):
        is_zero[rows] = ~vectors[rows].any(axis=1)
        is_finite[rows] = np.isfinite(vectors[rows]).all(axis=1)
    if len(wrong := group.where(~is_finite[group.nodes])):
        raise ValueError(
            f"{wrong.describe()} have a vector with an empty cell, NaN or a value beyond float32, "
            "which cannot be compared; correct those vectors or remove them"
        )
    return is_zero
