"""A table of nodes as a matrix of features."""

import logging
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.cells import Chunk
from longtail.io.columns import Columns, Selection, names_in, normalize_name
from longtail.io.feature_column import FeatureColumn
from longtail.io.id_column import IdColumnFinder
from longtail.io.leaks import mirrors_label
from longtail.io.node_rows import Features, Labels
from longtail.io.node_tables import LABEL_NAMES, SPLIT_NAMES, ColumnRoles, is_mostly_words
from longtail.io.nodes import positions
from longtail.io.progress import Report
from longtail.io.tables import TableReader
from longtail.runtime.capacity import check_fits_memory

logger = logging.getLogger(__name__)

_VALUES_FILLED_AT_ONCE = 1 << 20


def read_feature_table(
    reader: TableReader,
    roles: ColumnRoles,
    edge_nodes: pa.Array,
    labels: Labels | None,
    report: Report,
) -> Features:
    columns, chunks = reader.columns, reader.chunks()
    if (first := next(chunks, None)) is None:
        raise ValueError(f"{columns.file} has no rows of features")
    label_columns = _label_columns(columns, roles, first, labels)
    split = columns.find_any(SPLIT_NAMES, "--feature-columns")
    excluded = {position for position in (*label_columns, split) if position is not None}
    selection, chosen = _selection(columns, roles), None
    if selection is not None:
        chosen = [column.position for column in columns.select(selection, "--feature-columns")]
    # A column that is asked for as a feature is no id, unless it is the first or is named as one.
    is_by_place = roles.id_column is None and not columns.has_header
    taken = {*excluded, *(chosen or ())} if is_by_place else excluded
    asked = {columns.find(name) for name in names_in(selection)} - {0}
    finder = IdColumnFinder(reader, first, roles, taken, asked)
    # An index is no feature, unless it is asked for by a name.
    excluded |= {i for i in finder.indexes if chosen is None or not columns.names[i]}
    wanted = [i for i in chosen or range(len(columns)) if i not in (*excluded, finder.position)]
    features = _Collector(reader, roles, wanted, finder)
    for chunk in chain([first], chunks):
        features.add(chunk)
        report("Reading features", reader.share_read(), 1)
    keys = finder.keys(edge_nodes)
    values = features.finish()
    other = labels if roles.label_elsewhere and chosen is None else None
    if other and (at := _copy_of_label(columns, values, keys, other)) is not None:
        label_columns = [at]
        del features.columns[at]
    if not (kept := features.columns):
        raise ValueError(f"{columns.file} has no features beside its id and label")

    role = "are labels" if len(label_columns) > 1 else "is a label"
    notes = [f"{columns.describe_all(label_columns)} {role}"] if label_columns else []
    notes += [] if split is None else [f"{columns.describe(split)} is the split"]
    notes += [
        f"{columns.describe(i)} is an index"
        for i in finder.indexes
        if i not in (*kept, finder.position)
    ]
    logger.info(
        f"{columns.file}: the features are {columns.describe_all(list(kept))}; "
        + "; ".join([finder.describe(), *notes])
    )
    _report_treatment(columns, kept)
    matrix = _matrix(columns.file, list(kept.values()), len(values[next(iter(kept))]))
    return Features(
        columns.file, matrix, keys,
        names=[columns.names[position] for position in kept] if columns.has_header else None,
        encoding=[column.encoding for column in kept.values()],
        widths=[column.width for column in kept.values()],
        header_warning=finder.header_warning,
    )  # fmt: skip


class _Collector:
    """The wanted columns. Those that may prove to be the id wait until that is known."""

    def __init__(
        self, reader: TableReader, roles: ColumnRoles, wanted: list[int], finder: IdColumnFinder
    ) -> None:
        self._reader, self._roles, self._wanted, self._finder = reader, roles, wanted, finder
        self.columns: dict[int, FeatureColumn] = {}
        self._categories = _categories(reader.columns, roles)

    def add(self, chunk: Chunk) -> None:
        self._finder.add(chunk)
        for position in self._wanted:
            if position not in self._finder.candidates:
                place = self._reader.place(chunk, position)
                self._column(position).add(chunk.columns[position], place)

    def finish(self) -> dict[int, np.ndarray]:
        finder = self._finder
        self._wanted = [position for position in self._wanted if position != finder.position]
        self._count_spare(may_be_id=False)
        for position in self._wanted:
            for cells, place in finder.candidate_chunks(position):
                self._column(position).add(cells, place)
        self.columns = {position: self.columns[position] for position in self._wanted}
        return {position: column.finish() for position, column in self.columns.items()}

    def _column(self, position: int) -> FeatureColumn:
        if position not in self.columns:
            columns = self._reader.columns
            self.columns[position] = FeatureColumn(
                f"{columns.file}, {columns.describe(position)}",
                columns.names[position] if columns.has_header else None,
                is_category=position in self._categories,
                decimal_comma=self._reader.options.decimal_comma,
                encoding=self._trained_encoding(position),
            )
        return self.columns[position]

    def _trained_encoding(self, position: int) -> dict[str, Any] | None:
        """Columns are matched in order. A spare first one can only be the id."""
        if (trained := self._roles.feature_encoding) is None:
            return None
        spare = self._count_spare(may_be_id=self._wanted[0] in self._finder.candidates)
        return trained[self._wanted.index(position) - spare]

    def _count_spare(self, *, may_be_id: bool) -> int:
        trained = self._roles.feature_encoding or self._wanted
        if (spare := len(self._wanted) - len(trained)) not in (0, int(may_be_id)):
            raise ValueError(
                f"training took {len(trained):,} columns of features, but "
                f"{self._reader.columns.file} has {len(self._wanted):,}; choose them with "
                "--feature-columns, or name the label with --label-column"
            )
        return spare


def _categories(columns: Columns, roles: ColumnRoles) -> set[int]:
    named = () if roles.categories is None else columns.select(roles.categories, "--categories")
    return {column.position for column in named}


def _selection(columns: Columns, roles: ColumnRoles) -> Selection | None:
    if roles.feature_columns is None and roles.feature_encoding and columns.has_header:
        return [each["name"] for each in roles.feature_encoding if each["name"]] or None
    return roles.feature_columns


def _label_columns(
    columns: Columns, roles: ColumnRoles, first: Chunk, labels: Labels | None
) -> list[int]:
    """Labels that lie among the features, though they may be read from elsewhere."""
    if labels and labels.columns and not roles.label_elsewhere:
        return labels.columns
    if roles.label_column is not None and not roles.label_elsewhere:
        return [each.position for each in columns.select(roles.label_column, "--label-column")]
    if not columns.has_header:
        return [columns.last] if _ends_in_a_label(columns, roles, first) else []
    names = names_in(roles.label_column)
    if labels and labels.values is not None:
        names = list(dict.fromkeys([*names, *labels.names]))
    if named := {at for name in names if (at := columns.find(name)) is not None}:
        return sorted(named)
    # A column named "class" was a feature, if another was the label.
    trained_on = {normalize_name(each["name"] or "") for each in roles.feature_encoding or ()}
    usual = columns.find_any(set(LABEL_NAMES) - trained_on, "--label-column")
    return [] if usual is None else [usual]


def _ends_in_a_label(columns: Columns, roles: ColumnRoles, first: Chunk) -> bool:
    last, trained = columns.last, roles.feature_encoding
    if last in _categories(columns, roles):
        return False
    if trained and "categories" in trained[-1] and len(columns) <= len(trained) + 1:
        return False
    return bool(last) and is_mostly_words(first.columns[last])


def _copy_of_label(
    columns: Columns, values: dict[int, np.ndarray], keys: pa.Array | None, labels: Labels
) -> int | None:
    """The column that has both the name and the values of another file's label."""
    for position, column in values.items():
        if normalize_name(columns.names[position]) in map(normalize_name, labels.names):
            if keys is not None and labels.keys is not None:
                rows = positions([keys], labels.keys)
                codes = np.where(rows >= 0, labels.codes[rows], -1)
            elif len(codes := labels.codes) != len(column):
                return None
            known = codes >= 0
            return (
                position
                if column.ndim == 1 and mirrors_label(column[known, None], codes[known])[0]
                else None
            )
    return None


def _report_treatment(columns: Columns, kept: dict[int, FeatureColumn]) -> None:
    if words := [at for at, column in kept.items() if "categories" in column.encoding]:
        count = sum(kept[position].width for position in words)
        logger.info(
            f"{columns.file}: each of the {count:,} categories of {columns.describe_all(words)} "
            "is a feature of 0 or 1"
        )
    if gapped := [at for at, column in kept.items() if column.gaps and column.encoding["marked"]]:
        count = sum(kept[position].gaps for position in gapped)
        logger.info(
            f"{columns.file}: {count:,} empty cell(s) of {columns.describe_all(gapped)} get the "
            "column's mean, and one more feature for each column marks them"
        )


def _matrix(file: str, columns: list[FeatureColumn], rows: int) -> np.ndarray:
    dtype = np.dtype("f" if all(column.fits_float32() for column in columns) else "d")
    bounds = list(accumulate((column.width for column in columns), initial=0))
    what = f"the {rows:,} × {bounds[-1]:,} features of {file}"
    check_fits_memory(rows * bounds[-1] * dtype.itemsize, what)
    matrix = np.zeros((rows, bounds[-1]), dtype)
    step = max(4096, _VALUES_FILLED_AT_ONCE // max(bounds[-1], 1))
    for start in range(0, rows, step):
        for column, (left, right) in zip(columns, pairwise(bounds), strict=True):
            column.fill(matrix[start : start + step, left:right], slice(start, start + step))
    return matrix
