"""Class labels of nodes, and their split into training, validation and test."""

import logging
import unicodedata
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io import node_tables
from longtail.io.arrays import Archive, load_npy
from longtail.io.cells import Place, first_true, null_where, trimmed
from longtail.io.columns import Columns, listing
from longtail.io.features import archive_keys
from longtail.io.header import NOT_AVAILABLE
from longtail.io.node_tables import KeyFinder, Roles, open_node_table
from longtail.io.options import TextOptions
from longtail.io.source import Source
from longtail.io.tables import TableReader, to_arrow

logger = logging.getLogger(__name__)

LABEL_ARRAYS = ("labels", "node_labels", "node_label", "label", "y")
SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_NO_SPLIT = (*NOT_AVAILABLE, "unlabeled", "unlabelled", "unused", "other")


@dataclass
class Labels:
    file: str
    codes: np.ndarray  # An index into `classes` for each row; -1 where there is no label.
    classes: list[str]
    splits: dict[str, np.ndarray] = field(default_factory=dict)  # Rows of this file.
    keys: pa.Array | None = None  # None if rows go by number.
    column: int | None = None


def read_labels(
    source: Source, options: TextOptions, roles: Roles, edge_nodes: pa.Array, split: int | None
) -> Labels:
    if source.kind == "npz":
        return from_archive(source.name, Archive(source), split)
    if split is not None:
        raise ValueError(f"--split chooses among an .npz file's masks, and {source.name} has none")
    if source.kind == "npy":
        return _from_array(source.name, load_npy(source))
    reader = open_node_table(source, options, roles.id_column, roles.label_column)
    return _from_table(reader, roles, edge_nodes)


def from_archive(file: str, archive: Archive, split: int | None) -> Labels:
    name = next(iter(archive)) if len(archive) == 1 else archive.usual(LABEL_ARRAYS)
    if name is None:
        raise ValueError(
            f"{file}: none of {listing(list(archive))} is known to be the labels; "
            "save them under the name 'labels'"
        )
    labels = _from_array(file, archive[name])
    labels.keys = archive_keys(file, archive, rows := len(labels.codes))
    for part, spellings in SPLITS.items():
        names = tuple(f"{word}_{ending}" for word in spellings for ending in ("mask", "masks"))
        if (mask_name := archive.usual(names)) is None:
            continue
        masks = np.atleast_2d(archive[mask_name])
        masks = masks if masks.shape[-1] == rows else masks.T
        if masks.shape[1:] != (rows,):
            raise ValueError(f"{file}: {mask_name!r} does not have one entry for each of {rows:,}")
        if not 0 <= (split or 0) < len(masks):
            raise ValueError(f"--split is {split}, but {file} has splits 0 to {len(masks) - 1}")
        labels.splits[part] = np.flatnonzero(masks[split or 0])
    return labels


def _from_array(file: str, array: np.ndarray) -> Labels:
    is_class = array.dtype.kind in "biuSU" or array.dtype.char in "efd"  # Arrow has no long double.
    if array.shape[1:] not in ((), (1,)) or not array.ndim or not is_class:
        raise ValueError(
            f"{file} holds {array.dtype} of shape {array.shape}; one class for each node is needed"
        )
    return Labels(file, *_encode(file, _as_text(to_arrow(array.reshape(-1)), file)))


def _from_table(reader: TableReader, roles: Roles, edge_nodes: pa.Array) -> Labels:
    columns = reader.columns
    split = columns.usual(node_tables.SPLIT_NAMES, "a single column named 'split'")
    column = _label_column(columns, roles, split)
    finder = KeyFinder(reader, roles, {column} if split is None else {column, split})
    if roles.id_column is not None and finder.position == column:
        raise ValueError(f"{columns.file}: {columns.describe(column)} is both id and label")
    cells, parts = [], []
    for chunk in reader.chunks():
        finder.add(chunk)
        cells.append(_as_text(chunk.columns[column], columns.file))
        if split is not None:
            text = _as_text(chunk.columns[split], columns.file)
            parts.append(_split_codes(text, reader.place(chunk, split)))
    labels = Labels(columns.file, *_encode(columns.file, pa.chunked_array(cells, pa.string())))
    keys = finder.keys(edge_nodes)
    labels.keys, labels.column = None if roles.by_row else keys, column
    if parts:
        codes = np.concatenate(parts)
        labels.splits = {name: np.flatnonzero(codes == i) for i, name in enumerate(SPLITS)}
    return labels


def _label_column(columns: Columns, roles: Roles, split: int | None) -> int:
    if roles.label_column is not None:
        return columns.one(roles.label_column, "--label-column")
    if not columns.has_header:
        if len(columns) > 2:
            logger.info(f"{columns.file}: the last column is taken as the label (--label-column)")
        return len(columns) - 1
    if (position := columns.usual(node_tables.LABEL_NAMES, "--label-column")) is not None:
        return position
    key = (
        columns.usual(node_tables.ID_NAMES, "--id-column")
        if roles.id_column is None
        else columns.one(roles.id_column, "--id-column")
    )
    free = [index for index in range(len(columns)) if index not in (key, split)]
    if len(free) == 1 or (len(free) == 2 and key is None):
        return free[-1]
    rivals = listing([columns.names[index] for index in free] or columns.names)
    raise ValueError(f"{columns.file}: which of {rivals} is the label? Choose with --label-column")


def _as_text(cells: pa.Array, file: str) -> pa.Array:
    try:
        return trimmed(cells.cast(pa.string()))
    except pa.ArrowNotImplementedError:
        raise TypeError(f"{file} holds {cells.type}; one class for each node is needed") from None


def _encode(file: str, cells: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Integer classes in numeric order, and text classes in the order of their bytes."""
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
