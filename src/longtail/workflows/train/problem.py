"""From what was read to what is trained on. Nothing here needs torch."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from longtail.graph import Graph
from longtail.io.graphs import GraphData
from longtail.runtime.backend import Backend
from longtail.runtime.dispatch import host
from longtail.workflows.embed import id_features
from longtail.workflows.node_features import (
    NodeFeatures,
    Scaling,
    default_scaling,
    fit_scaling,
    is_mostly_zeros,
)
from longtail.workflows.train.footprint import check_training_fits
from longtail.workflows.train.objectives.classification import Classification
from longtail.workflows.train.objectives.multilabel import Multilabel
from longtail.workflows.train.objectives.objective import Objective
from longtail.workflows.train.objectives.regression import Regression
from longtail.workflows.train.settings import Settings
from longtail.workflows.train.splits import SPLIT_STREAM, choose_splits
from longtail.workflows.train.task import checksum, identity_of

logger = logging.getLogger(__name__)

# A resumed run keeps the defaults that it began with. In 1, a drawn split used the seed's own
# random stream, a table was always float32, and any matrix of mostly zeros was scaled by row.
DEFAULTS_VERSION = 2

_OBJECTIVES: dict[str, type[Objective]] = {
    "classify": Classification,
    "regress": Regression,
    "multilabel": Multilabel,
}


@dataclass(frozen=True)
class Problem:
    graph: Graph
    features: NodeFeatures
    scaling: Scaling
    objective: Objective
    splits: dict[str, np.ndarray]
    settings: Settings  # With every default settled.
    identity: dict[str, Any]  # Whatever steers training: a run resumes only if this is equal.
    on: Backend = field(default_factory=host)  # No part of the identity: a run may move.


def build_problem(
    data: GraphData,
    settings: Settings,
    defaults_version: int = DEFAULTS_VERSION,
    on: Backend | None = None,
) -> Problem:
    on = on or host()
    if data.labels is None:
        raise ValueError(
            "there are no labels to learn; name their file with --labels, even if it is the "
            "features' too. --task links needs none"
        )
    if settings.model == "gat" and data.graph.weights is not None:
        logger.warning("the edges have weights, which --model gat does not use")
    kind = _OBJECTIVES[settings.task]
    splits = choose_splits(
        kind.strata(data.labels),
        data.splits,
        settings.val_share,
        settings.test_share,
        settings.seed,
        stream=() if defaults_version == 1 else SPLIT_STREAM,
    )
    objective = kind(data.labels, data.classes, splits, settings)
    matrix = data.features
    if defaults_version == 1 and data.feature_encoding:
        matrix = matrix.astype(np.float32, copy=False)
    if matrix is None:
        matrix = id_features(data.node_ids)
        logger.info(f"No features were given: using {matrix.shape[1]} from each id's hash")
        settings = replace(settings, scale=settings.scale or "none")
    check_training_fits(on, settings, data.graph, matrix, len(data.classes), splits["train"].size)
    scale = settings.scale or (
        "rows" if defaults_version == 1 and is_mostly_zeros(matrix) else None
    )
    scaling = fit_scaling(matrix, scale or default_scaling(matrix, data.feature_encoding))
    stored = matrix.size if scaling.kind != "columns" else matrix.shape[0] * matrix.shape[1]
    settings = settings.for_graph(data.graph, stored, scaling.kind, splits["train"].size)
    if settings.aggr == "sum" and set(settings.fanouts or ()) - {-1}:
        logger.warning(
            "--aggr sum learns from sums over sampled neighbours, but the saved model sums them "
            "all; use --aggr mean, --model gin or --full-batch"
        )
    identity = _identity(data, matrix, splits, settings) | (
        {} if defaults_version == 1 else {"rules": defaults_version}
    )
    features = NodeFeatures(matrix, scaling)
    return Problem(data.graph, features, scaling, objective, splits, settings, identity, on)


def _identity(
    data: GraphData, matrix: Any, splits: dict[str, np.ndarray], settings: Settings
) -> dict[str, Any]:
    graph = data.graph
    facts = {
        "the edges": checksum(graph.indptr, graph.indices, graph.weights),
        "the features": (matrix.shape, checksum(matrix)),
        "the labels": (len(data.classes), checksum(data.labels)),
        "the split": [checksum(nodes) for nodes in splits.values()],
    }
    return identity_of(settings, facts)
