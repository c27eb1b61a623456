"""A feature that is the label gives a perfect score, and a useless model."""

import logging
from typing import Any

import numpy as np

from longtail.io.node_rows import Features

logger = logging.getLogger(__name__)

_VALUES_SAMPLED = 1 << 22
_MOST_ROWS = 2000
_LEAST_IN_A_CLASS = 5  # In fewer rows, a rare word would seem to be the label.


def follow_the_label(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each column: whether it varies, but never within a class."""
    _, firsts, classes = np.unique(codes, return_index=True, return_inverse=True)
    values = np.nan_to_num(values)
    return (values == values[firsts][classes]).all(axis=0) & (values != values[:1]).any(axis=0)


def warn_of_leak(features: Features, matrix: Any, codes: np.ndarray) -> None:
    """`matrix` and `codes` have a row for each node. Nodes with no features are left out."""
    nodes = np.flatnonzero(codes >= 0)
    count = min(_MOST_ROWS, _VALUES_SAMPLED // matrix.shape[1], len(nodes))
    nodes = nodes[np.linspace(0, len(nodes) - 1, count, dtype=np.int64)]
    rows = matrix[nodes] if isinstance(matrix, np.ndarray) else matrix[nodes].toarray()
    usable = rows.any(axis=1) | (features.keys is None or features.values.shape[0] >= len(codes))
    codes = codes[nodes]
    usable &= np.bincount(codes, usable)[codes] >= _LEAST_IN_A_CLASS
    if not (found := np.flatnonzero(follow_the_label(rows[usable], codes[usable]))).size:
        return
    what = f"feature {found[0] + 1:,}"
    if features.names and features.widths:
        what = (
            f"column {features.names[np.cumsum(features.widths).searchsorted(found[0], 'right')]!r}"
        )
    logger.warning(
        f"{features.file}: {what} has one value in each class, so it seems to be the label; "
        "leave it out, as with --feature-columns"
    )
