"""A feature that is the label gives a perfect score, and a useless model."""

import logging
from typing import Any

import numpy as np

from longtail.io.node_rows import Features

logger = logging.getLogger(__name__)

_VALUES_SAMPLED = 1 << 22
_MOST_ROWS = 2000
_LEAST_IN_A_CLASS = 5  # In fewer rows, a rare word would seem to be the label.
_MOST_TARGETS = 32
_CORRELATION_OF_A_COPY = 1 - 1e-6


def mirrors_label(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each column: whether it varies, but never within a class."""
    _, firsts, classes = np.unique(codes, return_index=True, return_inverse=True)
    values = np.nan_to_num(values)
    return (values == values[firsts][classes]).all(axis=0) & (values != values[:1]).any(axis=0)


def warn_of_leak(features: Features, matrix: Any, codes: np.ndarray) -> None:
    """`matrix` and `codes` have a row for each node."""
    nodes, rows = _sample(features, matrix, codes >= 0)
    codes = codes[nodes]
    usable = np.bincount(codes)[codes] >= _LEAST_IN_A_CLASS
    if (found := np.flatnonzero(mirrors_label(rows[usable], codes[usable]))).size:
        _warn(features, found[0], "has one value in each class, so it seems to be the label")


def warn_of_target_leak(
    features: Features, matrix: Any, targets: np.ndarray, names: list[str]
) -> None:
    """Of a feature that is a target in other units. `targets` has NaN for a gap."""
    nodes, rows = _sample(features, matrix, ~np.isnan(targets).all(axis=1))
    for name, values in zip(names[:_MOST_TARGETS], targets[nodes].T, strict=False):
        is_known = ~np.isnan(values)
        y = values[is_known].astype(np.float64)
        if len(y) - np.unique(y, return_counts=True)[1].max(initial=0) < _LEAST_IN_A_CLASS:
            continue
        x, y = rows[is_known] - rows[is_known].mean(axis=0, dtype=np.float64), y - y.mean()
        lengths = np.sqrt(np.einsum("ij,ij->j", x, x) * (y @ y))
        if (found := np.flatnonzero(np.abs(y @ x) > _CORRELATION_OF_A_COPY * lengths)).size:
            return _warn(
                features, found[0], f"follows the target {name!r}, so it seems to be a copy"
            )


def _sample(features: Features, matrix: Any, is_labelled: np.ndarray) -> tuple[np.ndarray, Any]:
    """Some labelled nodes, and their dense rows. Nodes with no features are left out."""
    nodes = np.flatnonzero(is_labelled)
    count = min(_MOST_ROWS, _VALUES_SAMPLED // matrix.shape[1], len(nodes))
    nodes = nodes[np.linspace(0, len(nodes) - 1, count, dtype=np.int64)]
    rows = matrix[nodes] if isinstance(matrix, np.ndarray) else matrix[nodes].toarray()
    has_every_row = features.keys is None or features.values.shape[0] >= len(is_labelled)
    usable = rows.any(axis=1) | has_every_row
    return nodes[usable], rows[usable]


def _warn(features: Features, index: int, sign: str) -> None:
    what = f"feature {index + 1:,}"
    if features.names and features.widths:
        what = f"column {features.names[np.cumsum(features.widths).searchsorted(index, 'right')]!r}"
    logger.warning(f"{features.file}: {what} {sign}; leave it out, as with --feature-columns")
