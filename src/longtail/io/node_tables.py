"""What tables of features and of labels share."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from longtail.io.columns import Selection, names_in
from longtail.io.header import NOT_AVAILABLE, NUMBER
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.tables import TableReader

ID_NAMES = ("id", "node", "nodeid", "vertex", "vertexid")
LABEL_NAMES = ("label", "labels", "class", "target")
TARGET_NAMES = (*LABEL_NAMES, "targets", "tags")  # For --task regress and multilabel.
SPLIT_NAMES = ("split",)


@dataclass(frozen=True)
class ColumnRoles:
    """What the user has said about the columns of features and labels."""

    id_column: Selection | None = None
    label_column: str | int | None = None
    feature_columns: Selection | None = None
    by_row: bool = False
    categories: Selection | None = None
    missing_label: str | None = None
    feature_encoding: list[dict[str, Any]] | None = None
    sides: tuple[str, ...] = ()  # Of a bipartite graph: a column of that name holds such nodes.
    label_elsewhere: bool = False  # `label_column` is of another file, and may be absent here.
    task: str = "classify"


def open_node_table(input: Input, options: TextOptions, *named: Selection | None) -> TableReader:
    usual = frozenset(ID_NAMES + LABEL_NAMES)
    options = replace(options, trailing_delimiter=True, usual_names=usual, unnamed_range_index=True)
    return TableReader(input, options, expected=names_in(*named))


def is_mostly_words(cells: pa.Array) -> bool:
    """Whether the first cells are mostly text that is no number."""
    values = [value for value in cells[:100].to_pylist() if value is not None]
    words = [
        value
        for value in values
        if isinstance(value, str)
        and not NUMBER.fullmatch(value)
        and value.lower() not in (*NOT_AVAILABLE, "true", "false")
    ]
    return 2 * len(words) > len(values)
