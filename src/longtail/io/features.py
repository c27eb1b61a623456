"""Node features: a dense array, a sparse matrix, a table, or bags of feature ids."""

import json
import logging
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.arrays import Archive, check_fits_memory, load_matrix_market, load_npy
from longtail.io.cells import Chunk, numbers
from longtail.io.columns import listing, named_in
from longtail.io.node_tables import (
    LABEL_NAMES,
    SPLIT_NAMES,
    KeyFinder,
    Roles,
    has_words,
    open_node_table,
)
from longtail.io.nodes import array_ids, node_ids, refuse_duplicates
from longtail.io.options import TextOptions
from longtail.io.progress import Report
from longtail.io.source import Source
from longtail.io.tables import TableReader

logger = logging.getLogger(__name__)

FEATURE_ARRAYS = ("features", "node_features", "node_feat", "feat", "x", "embedding")
MAX_FEATURE_ID = 2**31 - 2

_ADVICE = "choose the features with --feature-columns"
_VALUES_CHECKED_AT_ONCE = 1 << 22


@dataclass
class Features:
    file: str
    values: Any  # [rows, width]: a NumPy array or a SciPy CSR array.
    keys: pa.Array | None = None  # None if rows go by number.
    names: list[str] | None = None


def read_features(
    source: Source, options: TextOptions, roles: Roles, edge_nodes: pa.Array, label: int | None,
    report: Report,
) -> Features:  # fmt: skip
    """`label` is the column that the labels were read from, if that was in this file."""
    if source.kind in ("text", "parquet", "arrow"):
        reader = open_node_table(source, options, roles.id_column, roles.feature_columns)
        return _from_table(reader, roles, edge_nodes, label, report)
    if roles.feature_columns is not None:
        raise ValueError(f"--feature-columns is for tables, and {source.name} is not one")
    if source.kind == "json":
        return _from_bags(source)
    if source.kind == "npz":
        return from_archive(source.name, Archive(source))
    load = load_npy if source.kind == "npy" else load_matrix_market
    return Features(source.name, _checked(source.name, load(source)))


def from_archive(file: str, archive: Archive) -> Features:
    if archive.is_sparse_matrix:
        return Features(file, _checked(file, archive.sparse_matrix()))
    name = next(iter(archive)) if len(archive) == 1 else archive.usual(FEATURE_ARRAYS)
    if name is None:
        raise ValueError(
            f"{file}: none of {listing(list(archive))} is known to be the features; "
            "save them under the name 'features'"
        )
    features = Features(file, _checked(file, archive[name]))
    features.keys = archive_keys(file, archive, len(features.values))
    return features


def archive_keys(file: str, archive: Archive, rows: int) -> pa.Array | None:
    if (name := archive.usual(("id", "ids", "node_id", "node_ids"))) is None:
        return None
    ids = archive[name]
    if ids.shape != (rows,):
        raise ValueError(f"{file}: {name!r} has shape {ids.shape}, but there are {rows:,} rows")
    keys = array_ids(ids, lambda row: f"{file}, {name}[{row}]")
    refuse_duplicates(keys, file)
    return keys


def _checked(file: str, matrix: Any) -> Any:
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


def _from_table(
    reader: TableReader, roles: Roles, edge_nodes: pa.Array, label: int | None, report: Report
) -> Features:
    columns = reader.columns
    chunks = reader.chunks()
    if (first := next(chunks, None)) is None:
        raise ValueError(f"{columns.file} has no rows of features")
    label = _label_column(reader, roles, first) if label is None else label
    excluded = {label, columns.usual(SPLIT_NAMES, "--feature-columns")} - {None}
    if roles.feature_columns is None:
        chosen, taken = list(range(len(columns))), set[int]()
    else:
        chosen = [c.position for c in columns.select(roles.feature_columns, "--feature-columns")]
        taken = set(chosen) if roles.id_column is None and not columns.has_header else set()
    finder = KeyFinder(reader, roles, taken | {i for i in excluded if i is not None})
    # An unnamed first column is pandas's row index: an id or a row number, never a feature.
    chosen = [i for i in chosen if i not in excluded and (i or columns.names[0])]

    parts: dict[int, list[np.ndarray]] = {position: [] for position in chosen}
    for chunk in chain([first], chunks):
        finder.add(chunk)
        if finder.certain and finder.position is not None:
            parts.pop(finder.position, None)
        for position, values in parts.items():
            values.append(_column_values(reader, chunk, position))
        report("Reading features", reader.share_read(), 1)
    keys = finder.keys(edge_nodes)
    if finder.position is not None:
        parts.pop(finder.position, None)
    if not parts:
        raise ValueError(f"{columns.file} has no features beside its id and label")
    matrix = np.concatenate([np.hstack(blocks) for blocks in zip(*parts.values(), strict=True)])
    names = [columns.names[position] for position in parts] if columns.has_header else None
    return Features(columns.file, matrix, None if roles.by_row else keys, names)


def _label_column(reader: TableReader, roles: Roles, first: Chunk) -> int | None:
    """A label that lies among the features, though the labels may be read from elsewhere."""
    columns = reader.columns
    if roles.label_column is not None and not roles.label_elsewhere:
        return columns.one(roles.label_column, "--label-column")
    if columns.has_header:
        named = [columns.find(name) for name in named_in(roles.label_column)]
        position = named[0] if named else None
        position = columns.usual(LABEL_NAMES, "--label-column") if position is None else position
    else:
        position = len(columns) - 1 if len(columns) > 1 and has_words(first.columns[-1]) else None
    if position is not None:
        logger.info(f"{columns.file}: {columns.describe(position)} is taken as a label, no feature")
    return position


def _column_values(reader: TableReader, chunk: Chunk, position: int) -> np.ndarray:
    """[rows, 1], or [rows, length] for a column of lists."""
    cells, place = chunk.columns[position], reader.place(chunk, position)
    width = 1
    if hasattr(cells, "value_lengths"):
        lengths = cells.value_lengths().fill_null(0).to_numpy()
        width = int(lengths[0])
        if not width or (lengths != width).any():
            row = int((lengths != width).argmax())
            raise ValueError(f"{place(row)}: the lists must all have one length, above zero")
        cells = cells.flatten()
    comma = reader.options.decimal_comma
    values = numbers(cells, lambda i: place(i // width), decimal_comma=comma, advice=_ADVICE)
    return values.reshape(-1, width)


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
        raise ValueError(f'{file} must hold one object, such as {{"node id": [3, 17], ...}}')
    for key, bag in pairs:
        if not isinstance(bag, list) or not all(
            type(item) is int and 0 <= item <= MAX_FEATURE_ID for item in bag
        ):
            raise ValueError(
                f"{file}: node {key!r} has {str(bag)[:60]}; a list of integer feature ids "
                f"from 0 to {MAX_FEATURE_ID:,} is needed"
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
