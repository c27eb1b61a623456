"""A link model's vectors, from its own edges together with a file's. The CPU needs no torch."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.graph import Graph
from longtail.io.columns import format_names, normalize_name
from longtail.io.graphs import GraphData, ListedEdges
from longtail.io.node_kinds import DESTINATIONS, SOURCES, Kinds, are_swapped, with_kind
from longtail.io.nodes import as_arrow, distinct, format_ids, positions
from longtail.io.progress import Report, silent
from longtail.runtime.backend import Backend
from longtail.workflows.links import scoring
from longtail.workflows.links.model import LinkModel, load_link_model
from longtail.workflows.links.pairs import Links, PairedEdges, is_undirected, listed_edges
from longtail.workflows.links.settings import refuse_flags_of_features
from longtail.workflows.model_inputs import features_for_model, read_as_trained
from longtail.workflows.node_features import NodeFeatures

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _LinkVectors:
    """Nodes are numbered over the file's and the model's together, and so not as in `data`."""

    data: GraphData
    node_ids: np.ndarray  # Ascending, with the file's names for the kinds.
    kinds: Kinds | None
    in_file: np.ndarray  # The number of each of `data`'s nodes.
    vectors: np.ndarray  # Of length 1, or zeros where `has_vector` is False.
    has_vector: np.ndarray
    links: Links
    temperature: float

    @cached_property
    def queries(self) -> np.ndarray:
        """The score of the edge u -> v is `queries[u] @ items[v]`."""
        return scoring.as_queries(self.vectors, self.temperature)

    @cached_property
    def items(self) -> np.ndarray:
        return scoring.as_items(self.vectors, scoring.prior(self.links))

    @property
    def known(self) -> Graph:
        """Row v lists the destinations that v has an edge to, in the file or in training."""
        return self.links.known


def link_vectors(
    model_path: str, edges: str, read_options: dict[str, Any], report: Report = silent,
    on: Backend | None = None,
) -> _LinkVectors:  # fmt: skip
    """The model settles the `read_options` that are None."""
    model = load_link_model(model_path)
    data = _read(model, edges, read_options, report)
    report("Finding the vectors", 0, None)
    trained_ids, file_ids = _ids_as_in(data, model), as_arrow(data.node_ids)
    ids = distinct([trained_ids], [file_ids])
    trained, in_file = positions([trained_ids], ids), positions([file_ids], ids)
    is_new = np.ones(len(ids), bool)
    is_new[trained] = False

    rows = np.zeros((len(ids), model.rows.shape[1]), np.float32)
    rows[trained] = model.rows
    if model.projection is not None and data.has_features is not None:
        matrix = features_for_model(model.inputs, len(model.projection), data, read_options)
        described = np.flatnonzero(data.has_features & is_new[in_file])
        features = NodeFeatures(matrix, model.scaling)
        rows[in_file[described]] = scoring.project(features, described, model.projection)
    links = _joined(model.links, trained, listed_edges(edges, data), in_file, len(ids), data)
    vectors = scoring.unit_vectors(rows, links.messages(), model.layers, on)
    has_vector = np.asarray(vectors.any(axis=1))
    if not has_vector[in_file].any():
        raise ValueError(
            f"{edges} has no id that the model knows: it has {format_ids(file_ids)}, and the model "
            f"{format_ids(trained_ids)}; choose the right columns with --edge-columns, "
            "or train again"
        )
    if new := np.count_nonzero(is_new & has_vector):
        origin = "neighbours" if data.features is None else "neighbours and features"
        logger.info(f"{new:,} id(s) are new to the model, and get vectors from their {origin}")
    kinds = Kinds.of(ids, data.kinds.names) if data.kinds else None
    node_ids = ids.to_numpy(zero_copy_only=False)
    return _LinkVectors(
        data, node_ids, kinds, in_file, vectors, has_vector, links, model.temperature
    )


def _read(model: LinkModel, edges: str, read_options: dict[str, Any], report: Report) -> GraphData:
    inputs = model.inputs
    if read_options.get("bipartite") not in (None, bool(model.kinds)):
        had, flag = ("two kinds", "--no-bipartite") if model.kinds else ("one kind", "--bipartite")
        raise ValueError(f"the model knows ids of {had}; leave out {flag}")
    if read_options.get("features") is None:  # The model's own nodes need none.
        inputs = replace(inputs, id_column=None, by_row=False, feature_encoding=None)
    elif model.projection is None:
        raise ValueError("the model was trained without features; leave out --features")
    if read_options.get("keep_repeats"):
        raise ValueError("a model of links takes a pair once; leave out --keep-repeats")
    data = read_as_trained(inputs, edges, read_options | {"keep_listed": True}, report)
    if data.features is None:
        refuse_flags_of_features(read_options)
    return data


def _ids_as_in(data: GraphData, model: LinkModel) -> pa.Array:
    """The model's ids, under the names that the file has for the two kinds."""
    if model.kinds is None:
        return model.ids
    if data.kinds is None:
        raise ValueError("the model knows ids of two kinds; pass --bipartite")
    before, now = model.kinds.names, data.kinds.names
    if are_swapped(before, now):
        raise ValueError(
            f"the model's sources and destinations are {format_names(before)}, and these edges are "
            f"read the other way round, as {format_names(now)}; change --edge-columns or --reverse"
        )
    if list(map(normalize_name, before)) != list(map(normalize_name, now)):
        logger.warning(
            f"{format_names(now)} are taken, in that order, as the model's {format_names(before)}"
        )
    ids = model.ids
    for kind in (SOURCES, DESTINATIONS):
        if before[kind] != now[kind]:
            renamed = with_kind(now[kind], pc.utf8_slice_codeunits(ids, len(before[kind]) + 1))
            ids = pc.if_else(model.kinds.of_node == kind, renamed, ids)
    return ids


def _joined(
    learnt: Links, trained: np.ndarray, new: ListedEdges, in_file: np.ndarray, count: int,
    data: GraphData,
) -> Links:  # fmt: skip
    """Where both have a pair, the file's weight stands. A missing one is the mean of the others."""
    old, weights = learnt.edges(), None
    src, dst = np.r_[trained[old.src], in_file[new.src]], np.r_[trained[old.dst], in_file[new.dst]]
    if known_weights := [each.weights for each in (old, new) if each.weights is not None]:
        usual = np.float32(known_weights[0].mean())
        weights = np.concatenate(
            [np.full(len(e.src), usual) if e.weights is None else e.weights for e in (old, new)]
        )
    both = PairedEdges(ListedEdges(src, dst, None, weights), count, is_undirected(data))
    links = both.merged()
    if links.weights is not None:
        stands = (np.arange(len(src)) >= len(old.src))[both.is_listed] ^ (new.weights is None)
        has_file_weight = np.bincount(both.pair[stands], minlength=both.num_pairs) > 0
        links.weights[has_file_weight] = both.merged(stands).weights
    return links
