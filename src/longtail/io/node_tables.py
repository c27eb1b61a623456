"""What features and labels share: rows that belong to nodes, and the column that says which."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import Chunk, canonical_integers, first_true, is_text
from longtail.io.columns import Columns, Selection, loosely, named_in
from longtail.io.header import NOT_AVAILABLE, NUMBER
from longtail.io.nodes import node_ids, positions, refuse_duplicates, unified
from longtail.io.options import TextOptions
from longtail.io.source import Source
from longtail.io.tables import TableReader

logger = logging.getLogger(__name__)

ID_NAMES = ("id", "node", "nodeid", "vertex", "vertexid")
LABEL_NAMES = ("label", "labels", "class", "target")
SPLIT_NAMES = ("split",)


@dataclass(frozen=True)
class Roles:
    """What the user has said about the columns of features and labels."""

    id_column: str | int | None = None
    label_column: str | int | None = None
    feature_columns: Selection | None = None
    by_row: bool = False
    label_elsewhere: bool = False  # `label_column` is of another file, and may be absent here.


def open_node_table(source: Source, options: TextOptions, *named: Selection | None) -> TableReader:
    return TableReader(source, replace(options, trailing_delimiter=True), expected=named_in(*named))


def has_words(cells: pa.Array) -> bool:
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


class KeyFinder:
    """Gathers a table's id column. Where none is named, the whole first column is judged."""

    def __init__(self, reader: TableReader, roles: Roles, taken: set[int]) -> None:
        self._reader, self._chunks = reader, list[pa.Array]()
        self.position = _named_key(reader.columns, roles, taken)
        self.certain = self.position is not None or roles.by_row
        if not self.certain and len(reader.columns) > 1 and 0 not in taken:
            self.position = 0

    def add(self, chunk: Chunk) -> None:
        if self.position is None:
            return
        cells = chunk.columns[self.position]
        if not self.certain and not self._chunks:
            self.certain = has_words(cells)
            if self.certain:
                self._announce()
        if self.certain or _could_be_integer_ids(cells):
            self._chunks.append(node_ids(cells, self._reader.place(chunk, self.position)))
        else:
            self.position, self._chunks = None, []

    def keys(self, edge_nodes: pa.Array) -> pa.Array | None:
        """The id of each row, or None if rows go by number."""
        if self.position is None:
            return None
        keys = unified(self._chunks)[0].combine_chunks()
        if not self.certain:
            values = pc.unique(keys)
            matches = np.count_nonzero(positions([values], edge_nodes) >= 0)
            if len(values) < 0.9 * len(keys) or 2 * matches <= min(len(keys), len(edge_nodes)):
                self.position = None
                return None
            self._announce()
        refuse_duplicates(keys, self._reader.source.name)
        return keys

    def _announce(self) -> None:
        columns = self._reader.columns
        logger.info(
            f"{columns.file}: {columns.describe(0)} is taken as the node id; "
            "if it is not, pass --id-column or --by-row"
        )


def _named_key(columns: Columns, roles: Roles, taken: set[int]) -> int | None:
    if roles.id_column is not None:
        return columns.one(roles.id_column, "--id-column")
    position = columns.usual(ID_NAMES, "--id-column")
    first = columns.names[0]
    if position is None and (loosely(first).endswith("id") and not first.isalpha()):
        position = 0  # Such as "paper_id".
    return None if position in taken else position


def _could_be_integer_ids(cells: pa.Array) -> bool:
    if not (is_text(cells.type) or pa.types.is_integer(cells.type)):
        return False
    return first_true(cells.is_null()) is None and canonical_integers(cells) is not None
