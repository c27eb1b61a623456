"""Node features: a dense array, a sparse matrix, a table, or bags of feature ids."""

import json
import logging
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.arrays import NpzArchive, load_matrix_market, load_npy
from longtail.io.columns import format_names
from longtail.io.feature_table import read_feature_table
from longtail.io.node_rows import Features, Labels
from longtail.io.node_tables import ColumnRoles, open_node_table
from longtail.io.nodes import array_ids, node_ids, refuse_duplicates
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.progress import Report
from longtail.io.source import Source
from longtail.runtime.capacity import check_fits_memory

logger = logging.getLogger(__name__)

FEATURE_ARRAYS = ("features", "node_features", "node_feat", "feat", "x", "embedding")
MATRIX_KINDS = ("npy", "npz", "mtx", "json")  # Any other is a table.
_MAX_FEATURE_ID = 2**31 - 2

_VALUES_CHECKED_AT_ONCE = 1 << 22
_TABLE = "; save a table as JSON lines, CSV or Parquet"


def read_features(
    input: Input, options: TextOptions, roles: ColumnRoles, edge_nodes: pa.Array,
    labels: Labels | None, report: Report,
) -> Features:  # fmt: skip
    if input.kind not in MATRIX_KINDS:
        named = (roles.id_column, roles.feature_columns, roles.categories)
        reader = open_node_table(input, options, *named)
        return read_feature_table(reader, roles, edge_nodes, labels, report)
    source = input.source
    if roles.feature_columns is not None or roles.categories is not None:
        flag = "--categories" if roles.feature_columns is None else "--feature-columns"
        raise ValueError(f"{flag} is for tables, and {source.name} is not one")
    if source.kind == "json":
        features = _from_bags(source)
    elif source.kind == "npz":
        features = _from_archive(source.name, NpzArchive(source))
    else:
        load = load_npy if source.kind == "npy" else load_matrix_market
        features = Features(source.name, checked_matrix(source.name, load(source)))
    logger.info(f"{source.name}: {features.values.shape[1]:,} feature(s) for each node")
    return features


def _from_archive(file: str, archive: NpzArchive) -> Features:
    if archive.is_sparse_matrix:
        return Features(file, checked_matrix(file, archive.sparse_matrix()))
    name = archive.main_array(FEATURE_ARRAYS)
    if name is None:
        raise ValueError(
            f"{file}: none of {format_names(list(archive))} is known to be the features; "
            "save them under the name 'features'"
        )
    features = Features(file, checked_matrix(file, archive[name]))
    features.keys = archive_keys(file, archive, len(features.values))
    return features


def archive_keys(file: str, archive: NpzArchive, rows: int | None) -> pa.Array | None:
    if (name := archive.find_any(("id", "ids", "node_id", "node_ids"))) is None:
        return None
    ids = archive[name]
    if ids.shape != (rows := rows or ids.size,):
        raise ValueError(f"{file}: {name!r} has shape {ids.shape}, but there are {rows:,} rows")
    keys = array_ids(ids, lambda row: f"{file}, {name}[{row}]")
    refuse_duplicates(keys, file)
    return keys


def checked_matrix(file: str, matrix: Any) -> Any:
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{file} holds {matrix.dtype}; features must be real numbers")
    if isinstance(matrix, np.ndarray) and matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"{file} has shape {matrix.shape}; [nodes, features] is needed")
    dense = isinstance(matrix, np.ndarray)
    if not dense:
        check_fits_memory(8 * matrix.shape[0], f"the {matrix.shape[0]:,} rows of {file}")
    values = matrix if dense else matrix.data[:, None]
    step = max(1, _VALUES_CHECKED_AT_ONCE // values.shape[1])
    for start in range(0, len(values) if values.dtype.kind == "f" else 0, step):
        if not (finite := np.isfinite(values[start : start + step])).all():
            i, j = np.argwhere(~finite)[0] + (start, 0)
            row, column = (i, j) if dense else (matrix.row[i], matrix.col[i])
            raise ValueError(
                f"{file}: [{row}, {column}] is {values[i, j]}, which would spread to the node's "
                "neighbours; give it a finite value"
            )
    return matrix if dense else matrix.tocsr()


def _from_bags(source: Source) -> Features:
    """`{id: [feature ids]}` as a multi-hot matrix."""
    from scipy import sparse

    file, text = source.name, b"".join(source.text_blocks())
    try:
        # Pairs, because a dict would hide a duplicate key.
        pairs = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is truncated, or is not UTF-8 JSON: {error}") from None
    if not isinstance(pairs, tuple) or not pairs:
        raise ValueError(f'{file} must hold one object, such as {{"node id": [3, 17]}}{_TABLE}')
    for key, bag in pairs:
        if not isinstance(bag, list) or not all(
            type(item) is int and 0 <= item <= _MAX_FEATURE_ID for item in bag
        ):
            raise ValueError(
                f"{file}: node {key!r} has {str(bag)[:60]}; a list of integer feature ids "
                f"from 0 to {_MAX_FEATURE_ID:,} is needed{_TABLE}"
            )
    try:
        keys = node_ids(pa.array([key.strip(" \t") for key, _ in pairs]), lambda row: file)
    except UnicodeEncodeError as error:
        raise ValueError(f"{file}: the id {error.object!a} has half a character; mend it") from None
    refuse_duplicates(keys, file)
    bags = [sorted(set(bag)) for _, bag in pairs]
    indices = np.fromiter(chain.from_iterable(bags), np.int32)
    if not len(indices):
        raise ValueError(f"{file} has no features: every list is empty")
    indptr = np.cumsum([0, *map(len, bags)])
    shape = (len(bags), int(indices.max()) + 1)
    ones = np.ones(len(indices), np.float32)
    return Features(file, sparse.csr_array((ones, indices, indptr), shape=shape), keys)
