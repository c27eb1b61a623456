"""Features as a model takes them: float32, and scaled as they were when it was trained."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from longtail.io.options import flag_name
from longtail.workflows.large_arrays import allocate, chunks

logger = logging.getLogger(__name__)

_READING_FLAGS = (
    "id_column", "label_column", "feature_columns", "categories", "by_row", "features_header",
)  # fmt: skip
SCALINGS = ("rows", "columns", "none")
_MOSTLY_ZEROS = 0.25  # The largest share of other values.
_WIDEST_MADE_DENSE = 1000
_VALUES_SAMPLED = 1 << 22


@dataclass(frozen=True)
class Scaling:
    """Each row to length 1, each column to mean 0 and variance 1, or neither."""

    kind: str = "none"
    mean: np.ndarray | None = None  # float64 [width], for "columns"
    deviation: np.ndarray | None = None

    def __call__(self, rows: Any) -> Any:
        """Scaled before the cast, which would lose the low digits of, say, a timestamp."""
        if self.mean is not None:
            rows = as_dense(rows)
            rows = np.subtract(rows, self.mean, dtype=np.result_type(rows, np.float32))
            rows /= self.deviation
        elif self.kind == "rows" and sparse.issparse(rows):
            rows = sparse.csr_array(rows, dtype=np.float64, copy=True)
            lengths = np.sqrt(rows.power(2).sum(axis=1))
            rows.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(rows.indptr))
        elif self.kind == "rows":
            lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
            rows = rows / np.where(lengths > 0, lengths, 1)
        if sparse.issparse(rows):
            return rows.astype(np.float32, copy=False)
        return np.ascontiguousarray(rows, np.float32)


def as_dense(rows: Any) -> Any:
    return rows.toarray() if sparse.issparse(rows) else rows


def fit_scaling(matrix: Any, kind: str) -> Scaling:
    if kind != "columns":
        return Scaling(kind)
    # Sums about the first row: exact for a constant column, and stable for one far from zero.
    origin, sums, squares = None, 0.0, 0.0
    for chunk in chunks(*matrix.shape):
        rows = matrix[chunk].astype(np.float64)
        rows = np.asarray(as_dense(rows))
        origin = rows[0].copy() if origin is None else origin
        rows -= origin
        sums, squares = sums + rows.sum(axis=0), squares + np.einsum("ij,ij->j", rows, rows)
    offset = np.asarray(sums / matrix.shape[0])
    deviation = np.sqrt(np.maximum(squares / matrix.shape[0] - offset**2, 0))
    return Scaling(kind, origin + offset, np.where(deviation > 0, deviation, 1))


def is_mostly_zeros(matrix: Any) -> bool:
    if sparse.issparse(matrix):
        others = int(np.count_nonzero(matrix.data))
    else:
        others = sum(int(np.count_nonzero(matrix[chunk])) for chunk in chunks(*matrix.shape))
    return bool(others <= _MOSTLY_ZEROS * matrix.shape[0] * matrix.shape[1])


def default_scaling(matrix: Any, encoding: list[dict[str, Any]] | None) -> str:
    is_bag = is_mostly_zeros(matrix) and not _has_measurements(matrix, encoding)
    return "rows" if is_bag else "columns"


def _has_measurements(matrix: Any, encoding: list[dict[str, Any]] | None) -> bool:
    """Whether a matrix of mostly zeros is one-hots beside amounts, and so no bag of words.

    Scaling a row to length 1 would erase an amount, which makes up nearly all of that length.
    """
    if any("categories" in column for column in encoding or ()):
        return True
    rows = matrix[:: 1 + matrix.size // _VALUES_SAMPLED]
    rows = sparse.csr_array(rows.astype(np.float64))
    squares = np.bincount(rows.indices, rows.data**2)
    is_amount = np.bincount(rows.indices, (rows.data != 0) & (rows.data != 1)) > rows.shape[0] / 2
    if squares[is_amount].sum() <= squares.sum() / 2:
        return False
    if sparse.issparse(matrix) and matrix.shape[1] > _WIDEST_MADE_DENSE:
        logger.warning(
            f"feature {is_amount.argmax() + 1:,} outweighs the others, and scaling by row may "
            "erase it; scale it yourself, or pass --scale columns, which makes the features dense"
        )
        return False
    return True


class NodeFeatures:
    """`features[rows]` gives scaled float32 rows, dense or CSR.

    A matrix in memory is scaled once. A mapped file is never copied: its rows are scaled as they
    are read, and `is_lazy` says so.
    """

    def __init__(self, matrix: Any, scaling: Scaling) -> None:
        self.shape: tuple[int, int] = matrix.shape
        is_dense = isinstance(matrix, np.ndarray)
        is_ready = is_dense and matrix.dtype == np.float32 and matrix.flags.c_contiguous
        if isinstance(matrix, np.memmap):
            self.is_lazy = not (is_ready and scaling.kind == "none")
        else:
            self.is_lazy = not is_dense and scaling.kind == "columns"  # It would become dense.
            if is_dense and scaling.kind == "rows" and is_mostly_zeros(matrix):
                matrix = sparse.csr_array(matrix.astype(np.result_type(matrix, np.float32)))
        self._matrix = matrix if self.is_lazy else scaling(matrix)
        self._scaling = scaling

    @property
    def nbytes(self) -> int:
        """About what `whole` takes, with a sparse matrix's column numbers."""
        if sparse.issparse(self._matrix) and not self.is_lazy:
            return int(8 * self._matrix.nnz)
        return 4 * self.shape[0] * self.shape[1]

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        return self._scaling(self._matrix[rows]) if self.is_lazy else self._matrix[rows]

    def whole(self, folder: str, *, dense: bool = False) -> Any:
        """Every row at once. If that takes a large copy, it is a file in `folder`."""
        if not self.is_lazy and not (dense and sparse.issparse(self._matrix)):
            return self._matrix
        out = allocate(*self.shape, folder)
        for chunk in chunks(*self.shape):
            out[chunk] = as_dense(self[chunk])
        return out


def passed_feature_flag(flags: Mapping[str, Any], first: str) -> str | None:
    """`first` if it was given, or else a flag that says how to read features, as it is typed."""
    for name in (first, *_READING_FLAGS):
        if (value := flags.get(name)) is not None and (name, value) != ("by_row", False):
            return flag_name(f"no_{name}" if value is False else name)
    return None
