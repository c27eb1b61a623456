"""From what was read to what is trained on. Nothing here needs torch."""

import json
import logging
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from longtail.graph import Graph
from longtail.io.columns import listing
from longtail.io.graphs import GraphData
from longtail.runtime.backend import Backend
from longtail.runtime.dispatch import host
from longtail.workflows.embed import id_features
from longtail.workflows.large_arrays import chunks
from longtail.workflows.node_features import (
    NodeFeatures,
    Scaling,
    fit_scaling,
    has_measurements,
    is_mostly_zeros,
)
from longtail.workflows.train.footprint import check_training_fits
from longtail.workflows.train.settings import Settings
from longtail.workflows.train.splits import SPLIT_STREAM, choose_splits

logger = logging.getLogger(__name__)

# The edition of the defaults, which a resumed run keeps. In 1, a drawn split used the seed's own
# random stream, a table was always float32, and any matrix of mostly zeros was scaled by row.
RULES = 2


@dataclass(frozen=True)
class Problem:
    graph: Graph
    features: NodeFeatures
    scaling: Scaling
    labels: np.ndarray
    classes: list[str]
    splits: dict[str, np.ndarray]
    settings: Settings  # With every default settled.
    identity: dict[str, Any]  # Whatever steers training: a run resumes only if this is equal.
    on: Backend = field(default_factory=host)  # No part of the identity: a run may move.


def pose_problem(
    data: GraphData, settings: Settings, rules: int = RULES, on: Backend | None = None
) -> Problem:
    on = on or host()
    if data.labels is None:
        raise ValueError("there are no labels to learn; name them with --labels or --label-column")
    if settings.model == "gat" and data.graph.weights is not None:
        logger.warning("the edges have weights, which --model gat does not use")
    splits = choose_splits(
        data.labels,
        data.splits,
        settings.val_share,
        settings.test_share,
        settings.seed,
        stream=() if rules == 1 else SPLIT_STREAM,
    )
    _check_classes(data.labels[splits["train"]], data.classes)
    matrix = data.features
    if rules == 1 and data.feature_encoding:
        matrix = matrix.astype(np.float32, copy=False)
    if matrix is None:
        matrix = id_features(data.node_ids)
        logger.info(f"No features were given: using {matrix.shape[1]} from each id's hash")
        settings = replace(settings, scale=settings.scale or "none")
    check_training_fits(on, settings, data.graph, matrix, len(data.classes), splits["train"].size)
    is_bag = is_mostly_zeros(matrix) if settings.scale is None else False
    is_bag = is_bag and (rules == 1 or not has_measurements(matrix, data.feature_encoding))
    scaling = fit_scaling(matrix, settings.scale or ("rows" if is_bag else "columns"))
    stored = matrix.size if scaling.kind != "columns" else matrix.shape[0] * matrix.shape[1]
    settings = settings.for_graph(data.graph, stored, scaling.kind, splits["train"].size)
    if settings.aggr == "sum" and set(settings.fanouts or ()) - {-1}:
        logger.warning(
            "--aggr sum learns from sums over sampled neighbours, but the saved model sums them "
            "all; use --aggr mean, --model gin or --full-batch"
        )
    identity = _identity(data, matrix, splits, settings) | ({} if rules == 1 else {"rules": rules})
    features = NodeFeatures(matrix, scaling)
    return Problem(
        data.graph, features, scaling, data.labels, data.classes, splits, settings, identity, on
    )


def _check_classes(taught: np.ndarray, classes: list[str]) -> None:
    counts = np.bincount(taught, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise ValueError(
            f"every training node has the label {classes[taught[0]]!r}, and two classes are "
            "needed; --label-column chooses the column"
        )
    if len(classes) > 100 and np.count_nonzero(counts == 1) > 0.9 * taught.size:
        raise ValueError(
            f"nearly every node has a label of its own ({listing(classes[:3])}, ...), so there is "
            "nothing to learn; choose the column of classes with --label-column"
        )
    if unseen := [name for name, count in zip(classes, counts, strict=True) if not count]:
        logger.warning(f"no training node has the label {listing(unseen)}")


def _identity(
    data: GraphData, matrix: Any, splits: dict[str, np.ndarray], settings: Settings
) -> dict[str, Any]:
    # These two only say when to stop, so they may change between runs.
    flags = asdict(replace(settings, epochs=None, patience=None))
    identity = {f"--{name.replace('_', '-')}": value for name, value in flags.items()}
    graph, is_sparse = data.graph, sparse.issparse(matrix)
    values = (matrix.indptr, matrix.indices, matrix.data) if is_sparse else (matrix,)
    identity["the edges"] = _checksum(graph.indptr, graph.indices, graph.weights)
    identity["the features"] = matrix.shape, _checksum(*values)
    identity["the labels"] = len(data.classes), _checksum(data.labels)
    identity["the split"] = [_checksum(nodes) for nodes in splits.values()]
    return json.loads(json.dumps(identity))


def _checksum(*arrays: np.ndarray | None) -> int:
    checksum = 0
    for values in arrays:
        for chunk in () if values is None else chunks(len(values), values[:1].size):
            checksum = zlib.crc32(np.ascontiguousarray(values[chunk]).data, checksum)  # type: ignore[index]
    return checksum
