"""Cells as classes."""

import logging
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import first_true, is_list, null_for_na, null_where, trimmed
from longtail.io.header import NOT_AVAILABLE

logger = logging.getLogger(__name__)

OTHER_TASKS = "for several, pass --task multilabel or --task regress"

_LIKE_NO_LABEL = (*NOT_AVAILABLE, "unlabeled", "unlabelled", "unknown", "unk", "missing", "?", "-")


def as_text(cells: pa.Array, file: str) -> pa.Array:
    try:
        return trimmed(cells.cast(pa.string()))
    except pa.ArrowNotImplementedError:
        advice = f"; {OTHER_TASKS}" if is_list(cells.type) else ""
        raise TypeError(
            f"{file} holds {cells.type}; one class for each node is needed{advice}"
        ) from None


def encode_classes(
    file: str, cells: pa.Array | pa.ChunkedArray, missing: str | None
) -> tuple[np.ndarray, list[str]]:
    """Integer classes in numeric order, and text classes in the order of their bytes."""
    if missing is not None:
        is_missing = pc.is_in(cells, pa.array([missing, f"{missing}.0"]))
        if not pc.any(is_missing).as_py():
            logger.warning(f"{file}: no label is {missing!r}, which --missing-label names")
        cells = null_where(cells, is_missing)
    present = null_for_na(cells)
    if pc.all(pc.match_substring_regex(present, r"^-?\d+([.,]\d+)?([eE][-+]?\d+)?$")).as_py():
        # Among numbers, "NA" is no label; and pandas writes 3 as 3.0 once a label is missing.
        values = pc.replace_substring(present, ",", ".").cast(pa.float64())
        inexact = pc.or_(
            pc.not_equal(values, pc.floor(values)), pc.greater(pc.abs(values), 2.0**53)
        )
        if (row := first_true(inexact)) is not None:
            raise ValueError(
                f"{file}: the label {cells[row].as_py()} in row {row + 1:,} of the data is no "
                "class; to predict a number, pass --task regress. Classes are whole numbers or "
                "text, and --label-column chooses their column"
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
