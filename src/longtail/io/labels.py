"""Labels of nodes, and their split into training, validation and test."""

import logging
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io import node_tables
from longtail.io.arrays import NpzArchive, load_matrix_market, load_npy
from longtail.io.cells import Locator, first_true
from longtail.io.classes import OTHER_TASKS, as_text, encode_classes
from longtail.io.columns import Columns, format_names
from longtail.io.features import archive_keys
from longtail.io.header import NOT_AVAILABLE
from longtail.io.id_column import IdColumnFinder
from longtail.io.node_rows import Labels
from longtail.io.node_tables import ColumnRoles, open_node_table
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.tables import TableReader
from longtail.io.targets import TargetReader
from longtail.io.typed_tables import to_arrow
from longtail.runtime.capacity import check_fits_memory

logger = logging.getLogger(__name__)

LABEL_ARRAYS = ("labels", "node_labels", "node_label", "label", "y")
SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_KINDS = {"classify": "class(es)", "regress": "target(s)", "multilabel": "label(s) of 0 or 1"}
_NO_SPLIT = (*NOT_AVAILABLE, "unlabeled", "unlabelled", "unused", "other")


def read_labels(
    input: Input, options: TextOptions, roles: ColumnRoles, edge_nodes: pa.Array, split: int | None
) -> Labels:
    """`split` chooses among an .npz file's masks."""
    if input.kind == "npz":
        return _from_archive(input.name, NpzArchive(input.source), split, roles)
    if input.kind == "npy":
        return labels_of(input.name, load_npy(input.source), roles)
    if input.kind == "mtx" and roles.task != "classify":
        return labels_of(input.name, load_matrix_market(input.source), roles)
    reader = open_node_table(input, options, roles.id_column, roles.label_column)
    return _from_table(reader, roles, edge_nodes)


def _from_archive(file: str, archive: NpzArchive, split: int | None, roles: ColumnRoles) -> Labels:
    if archive.is_sparse_matrix:
        return labels_of(file, archive.sparse_matrix(), roles)
    name = archive.main_array(LABEL_ARRAYS)
    if name is None:
        raise ValueError(
            f"{file}: none of {format_names(list(archive))} is known to be the labels; "
            "save them under the name 'labels'"
        )
    labels = labels_of(file, archive[name], roles)
    labels.keys = archive_keys(file, archive, len(labels.codes))
    labels.splits = masked_rows(file, archive, split, len(labels.codes))
    masks = f", and its masks give split {split or 0}" if labels.splits else ""
    logger.info(f"{file}: the labels are the array {name!r}{masks}")
    return labels


def masked_rows(
    file: str, archive: NpzArchive, split: int | None, rows: int | None
) -> dict[str, np.ndarray]:
    """The rows in each part of the split, from masks such as `train_mask`."""
    splits = {}
    for part, spellings in SPLITS.items():
        names = tuple(f"{word}_{ending}" for word in spellings for ending in ("mask", "masks"))
        if (mask_name := archive.find_any(names)) is None:
            continue
        masks = np.atleast_2d(archive[mask_name])
        rows = rows or max(masks.shape)
        masks = masks if masks.shape[-1] == rows else masks.T
        if masks.shape[1:] != (rows,):
            raise ValueError(f"{file}: {mask_name!r} does not have one entry for each of {rows:,}")
        if not 0 <= (split or 0) < len(masks):
            raise ValueError(f"--split is {split}, but {file} has splits 0 to {len(masks) - 1}")
        splits[part] = np.flatnonzero(masks[split or 0])
    return splits


def labels_of(file: str, array: Any, roles: ColumnRoles) -> Labels:
    """From a NumPy array or a SciPy matrix, with a row for each node."""
    if not isinstance(array, np.ndarray):
        check_fits_memory(16 * array.shape[0] * array.shape[-1], f"the labels of {file}")
        array = array.toarray()
    if roles.task != "classify":
        return _targets_of(file, array, roles)
    is_class = _has_arrow_type(array)
    if array.shape[1:] not in ((), (1,)) or not array.ndim or not is_class:
        raise ValueError(
            f"{file} holds {array.dtype} of shape {array.shape}; one class for each node is needed"
            + (f"; {OTHER_TASKS}" if is_class and array.ndim == 2 else "")
        )
    text = as_text(to_arrow(array.reshape(-1)), file)
    return Labels(file, *encode_classes(file, text, roles.missing_label))


def _targets_of(file: str, array: np.ndarray, roles: ColumnRoles) -> Labels:
    if array.ndim not in (1, 2) or not array.size or not _has_arrow_type(array):
        raise ValueError(
            f"{file} holds {array.dtype} of shape {array.shape}; --task {roles.task} needs a row "
            "of numbers for each node"
        )
    array = array.reshape(len(array), -1)
    columns = Columns(file, [str(i + 1) for i in range(array.shape[1])], has_header=False)
    chosen = list(range(len(columns)))
    if roles.label_column is not None and len(columns) > 1:
        chosen = [each.position for each in columns.select(roles.label_column, "--label-column")]
    targets = TargetReader(file, [columns.names[i] for i in chosen], roles, decimal_comma=False)
    for index, position in enumerate(chosen):
        targets.add(index, to_arrow(array[:, position]), _place_in_array(file, position))
    return targets.finish()


def _place_in_array(file: str, column: int) -> Locator:
    return lambda row: f"{file}, [{row}, {column}]"


def _has_arrow_type(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuSU" or array.dtype.char in "efd"  # Arrow has no long double.


def _from_table(reader: TableReader, roles: ColumnRoles, edge_nodes: pa.Array) -> Labels:
    columns = reader.columns
    split = columns.find_any(node_tables.SPLIT_NAMES, "a single column named 'split'")
    chosen = _label_columns(columns, roles, split)
    if (first := next(chunks := reader.chunks(), None)) is None:
        raise ValueError(f"{columns.file} has no labels")
    finder = IdColumnFinder(reader, first, roles, chosen if split is None else {*chosen, split})
    if roles.id_column is not None and (key := finder.position) is not None and key in chosen:
        raise ValueError(f"{columns.file}: {columns.describe(key)} is both id and label")
    names, targets = [columns.names[i] or str(i + 1) for i in chosen], None
    if roles.task != "classify":
        targets = TargetReader(columns.file, names, roles, reader.options.decimal_comma)
    cells, parts = [], []
    for chunk in chain([first], chunks):
        finder.add(chunk)
        for index, position in enumerate(chosen):
            if targets:
                targets.add(index, chunk.columns[position], reader.place(chunk, position))
            else:
                cells.append(as_text(chunk.columns[position], columns.file))
        if split is not None:
            text = as_text(chunk.columns[split], columns.file)
            parts.append(_split_codes(text, reader.place(chunk, split)))
    if targets:
        labels = targets.finish()
    else:
        text = pa.chunked_array(cells, pa.string())
        labels = Labels(columns.file, *encode_classes(columns.file, text, roles.missing_label))
    labels.keys, labels.columns = finder.keys(edge_nodes), chosen
    labels.header_warning, labels.names = finder.header_warning, names if columns.has_header else []
    if targets and roles.label_column is None and not _named_column(columns, roles):
        _require_no_rival(columns, _free(columns, finder.position, split), roles)
    of_split = "" if split is None else f"; the split is {columns.describe(split)}"
    logger.info(
        f"{columns.file}: the label is {columns.describe_all(chosen)}, with "
        f"{len(labels.classes):,} {_KINDS[roles.task]}; {finder.describe()}{of_split}"
    )
    if parts:
        codes = np.concatenate(parts)
        labels.splits = {name: np.flatnonzero(codes == i) for i, name in enumerate(SPLITS)}
    return labels


def _label_columns(columns: Columns, roles: ColumnRoles, split: int | None) -> list[int]:
    if roles.label_column is not None:
        chosen = columns.select(roles.label_column, "--label-column")
        if len(chosen) > 1 and roles.task == "classify":
            raise ValueError(
                f"--label-column takes one column, but {roles.label_column!r} is {len(chosen)}; "
                + OTHER_TASKS
            )
        return [column.position for column in chosen]
    if not columns.has_header:
        return [columns.last]
    if named := _named_column(columns, roles):
        return named
    key = (
        columns.find_any(node_tables.ID_NAMES, "--id-column")
        if roles.id_column is None
        else columns.one(roles.id_column, "--id-column")
    )
    free = _free(columns, key, split)
    if len(free) == 2 and key is None and not columns.index:
        return free[-1:]
    _require_no_rival(columns, free, roles)
    return free


def _named_column(columns: Columns, roles: ColumnRoles) -> list[int]:
    usual = node_tables.LABEL_NAMES if roles.task == "classify" else node_tables.TARGET_NAMES
    position = columns.find_any(usual, "--label-column")
    return [] if position is None else [position]


def _free(columns: Columns, key: int | None, split: int | None) -> list[int]:
    taken = (key, split, *columns.index, *columns.row_labels)
    return [index for index in range(len(columns)) if index not in taken]


def _require_no_rival(columns: Columns, free: list[int], roles: ColumnRoles) -> None:
    if len(free) == 1:
        return
    names = [columns.names[index] for index in free] or columns.names
    may_be_all = free and roles.task != "classify"
    several = f", which takes several, as in {names[0]}-{names[-1]}" if may_be_all else ""
    raise ValueError(
        f"{columns.file}: which of {format_names(names)} is the label? Choose with --label-column"
        + several
    )


def _split_codes(cells: pa.Array, place: Locator) -> np.ndarray:
    meanings = {word: code for code, words in enumerate(SPLITS.values()) for word in words}
    meanings |= dict.fromkeys(_NO_SPLIT, -1)
    index = pc.index_in(pc.ascii_lower(cells.fill_null("none")), pa.array(list(meanings)))
    if (row := first_true(index.is_null())) is not None:
        raise ValueError(
            f"{place(row)}: {cells[row].as_py()!r} is no split; write train, val, test or nothing"
        )
    return np.array(list(meanings.values()), np.int8)[index.to_numpy()]
