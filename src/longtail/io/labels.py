"""Class labels of nodes, and their split into training, validation and test."""

import logging
import unicodedata
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io import node_tables
from longtail.io.arrays import Archive, load_npy
from longtail.io.cells import Place, first_true, null_where, trimmed
from longtail.io.columns import Columns, listing
from longtail.io.features import archive_keys
from longtail.io.header import NOT_AVAILABLE
from longtail.io.node_keys import KeyFinder
from longtail.io.node_rows import Labels
from longtail.io.node_tables import Roles, open_node_table
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.tables import TableReader
from longtail.io.typed_tables import to_arrow

logger = logging.getLogger(__name__)

LABEL_ARRAYS = ("labels", "node_labels", "node_label", "label", "y")
SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_NO_SPLIT = (*NOT_AVAILABLE, "unlabeled", "unlabelled", "unused", "other")
_LIKE_NO_LABEL = (*NOT_AVAILABLE, "unlabeled", "unlabelled", "unknown", "unk", "missing", "?", "-")


def read_labels(
    input: Input, options: TextOptions, roles: Roles, edge_nodes: pa.Array, split: int | None
) -> Labels:
    """`split` chooses among an .npz file's masks."""
    if input.kind == "npz":
        return _from_archive(input.name, Archive(input.source), split, roles.missing_label)
    if input.kind == "npy":
        return labels_of(input.name, load_npy(input.source), roles.missing_label)
    reader = open_node_table(input, options, roles.id_column, roles.label_column)
    return _from_table(reader, roles, edge_nodes)


def _from_archive(file: str, archive: Archive, split: int | None, missing: str | None) -> Labels:
    name = next(iter(archive)) if len(archive) == 1 else archive.usual(LABEL_ARRAYS)
    if name is None:
        raise ValueError(
            f"{file}: none of {listing(list(archive))} is known to be the labels; "
            "save them under the name 'labels'"
        )
    labels = labels_of(file, archive[name], missing)
    labels.keys = archive_keys(file, archive, len(labels.codes))
    labels.splits = masked_rows(file, archive, split, len(labels.codes))
    masks = f", and its masks give split {split or 0}" if labels.splits else ""
    logger.info(f"{file}: the labels are the array {name!r}{masks}")
    return labels


def masked_rows(
    file: str, archive: Archive, split: int | None, rows: int | None
) -> dict[str, np.ndarray]:
    """The rows in each part of the split, from masks such as `train_mask`."""
    splits = {}
    for part, spellings in SPLITS.items():
        names = tuple(f"{word}_{ending}" for word in spellings for ending in ("mask", "masks"))
        if (mask_name := archive.usual(names)) is None:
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


def labels_of(file: str, array: np.ndarray, missing: str | None) -> Labels:
    is_class = array.dtype.kind in "biuSU" or array.dtype.char in "efd"  # Arrow has no long double.
    if array.shape[1:] not in ((), (1,)) or not array.ndim or not is_class:
        raise ValueError(
            f"{file} holds {array.dtype} of shape {array.shape}; one class for each node is needed"
        )
    return Labels(file, *_encode(file, _as_text(to_arrow(array.reshape(-1)), file), missing))


def _from_table(reader: TableReader, roles: Roles, edge_nodes: pa.Array) -> Labels:
    columns = reader.columns
    split = columns.usual(node_tables.SPLIT_NAMES, "a single column named 'split'")
    column = _label_column(columns, roles, split)
    if (first := next(chunks := reader.chunks(), None)) is None:
        raise ValueError(f"{columns.file} has no labels")
    finder = KeyFinder(reader, first, roles, {column} if split is None else {column, split})
    if roles.id_column is not None and finder.position == column:
        raise ValueError(f"{columns.file}: {columns.describe(column)} is both id and label")
    cells, parts = [], []
    for chunk in chain([first], chunks):
        finder.add(chunk)
        cells.append(_as_text(chunk.columns[column], columns.file))
        if split is not None:
            text = _as_text(chunk.columns[split], columns.file)
            parts.append(_split_codes(text, reader.place(chunk, split)))
    text = pa.chunked_array(cells, pa.string())
    labels = Labels(columns.file, *_encode(columns.file, text, roles.missing_label))
    labels.keys, labels.column = finder.keys(edge_nodes), column
    labels.header_doubt = finder.header_doubt
    labels.name = columns.names[column] if columns.has_header else None
    of_split = "" if split is None else f"; the split is {columns.describe(split)}"
    logger.info(
        f"{columns.file}: the label is {columns.describe(column)}, with {len(labels.classes):,} "
        f"class(es); {finder.describe()}{of_split}"
    )
    if parts:
        codes = np.concatenate(parts)
        labels.splits = {name: np.flatnonzero(codes == i) for i, name in enumerate(SPLITS)}
    return labels


def _label_column(columns: Columns, roles: Roles, split: int | None) -> int:
    if roles.label_column is not None:
        return columns.one(roles.label_column, "--label-column")
    if not columns.has_header:
        return columns.last
    if (position := columns.usual(node_tables.LABEL_NAMES, "--label-column")) is not None:
        return position
    key = (
        columns.usual(node_tables.ID_NAMES, "--id-column")
        if roles.id_column is None
        else columns.one(roles.id_column, "--id-column")
    )
    indexes = (*columns.index, *columns.row_labels)
    free = [index for index in range(len(columns)) if index not in (key, split, *indexes)]
    if len(free) == 1 or (len(free) == 2 and key is None and not columns.index):
        return free[-1]
    rivals = listing([columns.names[index] for index in free] or columns.names)
    raise ValueError(f"{columns.file}: which of {rivals} is the label? Choose with --label-column")


def _as_text(cells: pa.Array, file: str) -> pa.Array:
    try:
        return trimmed(cells.cast(pa.string()))
    except pa.ArrowNotImplementedError:
        raise TypeError(f"{file} holds {cells.type}; one class for each node is needed") from None


def _encode(
    file: str, cells: pa.Array | pa.ChunkedArray, missing: str | None
) -> tuple[np.ndarray, list[str]]:
    """Integer classes in numeric order, and text classes in the order of their bytes."""
    if missing is not None:
        is_missing = pc.is_in(cells, pa.array([missing, f"{missing}.0"]))
        if not pc.any(is_missing).as_py():
            logger.warning(f"{file}: no label is {missing!r}, which --missing-label names")
        cells = null_where(cells, is_missing)
    absent = pc.is_in(pc.ascii_lower(cells), pa.array(NOT_AVAILABLE))
    present = null_where(cells, absent)
    if pc.all(pc.match_substring_regex(present, r"^-?\d+([.,]\d+)?([eE][-+]?\d+)?$")).as_py():
        # Among numbers, "NA" is no label; and pandas writes 3 as 3.0 once a label is missing.
        values = pc.replace_substring(present, ",", ".").cast(pa.float64())
        inexact = pc.or_(
            pc.not_equal(values, pc.floor(values)), pc.greater(pc.abs(values), 2.0**53)
        )
        if (row := first_true(inexact)) is not None:
            raise ValueError(
                f"{file}: the label {cells[row].as_py()} in row {row + 1:,} of the data is no "
                "class; labels are whole numbers or text, and --label-column chooses their column"
            )
        cells = values.cast(pa.int64())
        if -1 in (found := set(pc.unique(cells).drop_null().to_pylist())) and found != {-1, 1}:
            logger.info(f"{file}: the label -1 is taken to mean that a node has none")
            cells = null_where(cells, pc.equal(cells, -1))
    else:
        # "é" is one class, however it was typed.
        spellings = pc.unique(cells).drop_null()
        names = [unicodedata.normalize("NFC", name) for name in spellings.to_pylist()]
        cells = pa.array(names, pa.string()).take(pc.index_in(cells, spellings))
        _warn_of_lookalikes(file, names)
        for name in (name for name in names if name.lower() in _LIKE_NO_LABEL and missing is None):
            logger.warning(
                f"{file}: the label {name!r} is taken as a class; if it means that a node has "
                f"none, pass --missing-label {name!r}"
            )
    classes = pc.unique(cells).drop_null().sort()
    if not len(classes):
        raise ValueError(f"{file} has no labels")
    codes = np.asarray(pc.index_in(cells, classes).fill_null(-1), np.int64)
    return codes, [str(name) for name in classes.to_pylist()]


def _warn_of_lookalikes(file: str, classes: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(" ."), name)
        if twin != name:
            logger.warning(f"{file}: the labels {twin!r} and {name!r} are taken as two classes")
            return


def _split_codes(cells: pa.Array, place: Place) -> np.ndarray:
    meanings = {word: code for code, words in enumerate(SPLITS.values()) for word in words}
    meanings |= dict.fromkeys(_NO_SPLIT, -1)
    index = pc.index_in(pc.ascii_lower(cells.fill_null("none")), pa.array(list(meanings)))
    if (row := first_true(index.is_null())) is not None:
        raise ValueError(
            f"{place(row)}: {cells[row].as_py()!r} is no split; write train, val, test or nothing"
        )
    return np.array(list(meanings.values()), np.int8)[index.to_numpy()]
