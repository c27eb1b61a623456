"""The column of a table that says which node each row belongs to."""

from collections.abc import Collection, Iterator
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.ambiguity import ROWS_BEYOND_CHANCE, numbered_header_warning, refuse_or_warn
from longtail.io.cells import Chunk, Locator, holds_ids, is_list, is_text
from longtail.io.columns import normalize_name
from longtail.io.node_kinds import with_kind
from longtail.io.node_tables import ID_NAMES, ColumnRoles, is_mostly_words
from longtail.io.nodes import node_ids, positions, refuse_duplicates, unified
from longtail.io.tables import TableReader

_MOSTLY = 0.9  # A file with a few duplicate ids is refused for them, and not read by row.
_ROW_NUMBERS = ("index", "level0", "rownr")  # As pandas and Polars name an index that is reset.


class IdColumnFinder:
    """Where no column is named as the id, those that could be are kept whole, and then judged."""

    def __init__(
        self, reader: TableReader, first: Chunk, roles: ColumnRoles, taken: Collection[int],
        features: Collection[int | None] = (), advice: str | None = None,
    ) -> None:  # fmt: skip
        self._reader, self._roles, self._taken = reader, roles, frozenset(taken)
        self._advice = advice  # What else duplicate ids could mean.
        self._columns = columns = reader.columns
        self.header_warning = numbered_header_warning(reader, first)
        self.position = self._named()
        free = [i for i in range(len(columns)) if i not in taken and i not in features]
        # pandas's index, under the names that it may have been given.
        self.indexes = [i for i in (*columns.index, *columns.row_labels) if i in free]
        self.indexes += takewhile(
            lambda i: (
                normalize_name(columns.names[i]) in _ROW_NUMBERS and _numbers_rows(first.columns[i])
            ),
            [i for i in free if i not in self.indexes],
        )
        self.candidates: dict[int, list[pa.Array]] = {}
        if self.position is None and not roles.by_row and len(columns) > 1:
            kept = (i for i in free if i in (0, *self.indexes) or _is_varied(first.columns[i]))
            self.candidates = {position: [] for position in kept}
        self._ids: list[pa.Array] = []
        self._rows = 0

    def add(self, chunk: Chunk) -> None:
        if (named := self.position) is not None:
            self._ids.append(node_ids(chunk.columns[named], self._reader.place(chunk, named)))
        for position, cells in self.candidates.items():
            cells.append(chunk.columns[position])
        self._rows += chunk.num_rows

    def candidate_chunks(self, position: int) -> Iterator[tuple[pa.Array, Locator]]:
        """A candidate's chunks, whose lines are no longer known; none for another column."""
        file, column, first = self._columns.file, self._columns.describe(position), 0

        def place(first: int) -> Locator:
            return lambda row: f"{file}, row {first + row + 1:,} of the data, {column}"

        for cells in self.candidates.get(position, ()):
            yield cells, place(first)
            first += len(cells)

    def keys(self, nodes: pa.Array) -> pa.Array | None:
        """Each row's id, or None if rows go by number. Empty `nodes` are not known."""
        if self.position is None and self.candidates:
            self.position = self._judge(nodes)
            if self.position is not None:
                self._ids = self._read(self.position)
        if self._roles.by_row:
            return None
        if self.position is None:
            if len(nodes) and any(part.partition for part in self._reader.input.parts):
                raise ValueError(
                    f"{self._columns.file} is partitioned, which reorders rows, and has no column "
                    "of ids; name one with --id-column, or if the order is right, pass --by-row"
                )
            return None
        keys = self._as_nodes(self.position, self._ids, nodes)
        refuse_duplicates(keys, self._columns.file, self.header_warning or self._advice)
        return keys

    def describe(self) -> str:
        if self.position is None or self._roles.by_row:
            return "rows go by number"
        advice = " (if it is not, pass --id-column or --by-row)" if self.candidates else ""
        return f"{self._columns.describe(self.position)} is taken as the node id{advice}"

    def _named(self) -> int | None:
        columns = self._columns
        if (chosen := columns.applicable(self._roles.id_column, "--id-column")) is not None:
            return columns.one(chosen, "--id-column")
        position = columns.find_any(ID_NAMES, "--id-column")
        if position is None and self._is_named_as_id(0) and not columns.index:
            position = 0
        return None if position in self._taken else position

    def _is_named_as_id(self, position: int) -> bool:
        name = self._columns.names[position]
        is_side = self._side(position) is not None
        # A name like paper_id counts too.
        return is_side or (normalize_name(name).endswith("id") and not name.isalpha())

    def _side(self, position: int) -> str | None:
        """The end of a bipartite graph's edges that a column is named as."""
        name, sides = self._columns.names[position], self._roles.sides
        alike = (
            [name]
            if name in sides
            else [s for s in sides if normalize_name(s) == normalize_name(name)]
        )
        return alike[0] if len(alike) == 1 else None

    def _read(self, position: int) -> list[pa.Array]:
        return [node_ids(cells, place) for cells, place in self.candidate_chunks(position)]

    def _as_nodes(self, position: int, ids: list[pa.Array], nodes: pa.Array) -> pa.Array:
        keys = unified(ids)[0].combine_chunks()
        if side := self._side(position):
            forms = [
                with_kind(side, each) for each in (keys, _from_floats(keys)) if each is not None
            ]
            # A column `id` beside an end `Id` may already hold whole names, as `embed` writes them.
            fitting = (each for each in (*forms, keys) if (positions([each], nodes) >= 0).any())
            return next(fitting, forms[0])
        whole = _from_floats(keys) if pa.types.is_integer(nodes.type) else None
        return keys if whole is None else whole

    def _fitting(self, position: int, nodes: pa.Array) -> pa.Array | None:
        """The column's values if they are mostly distinct, and mostly nodes."""
        chunks = self.candidates[position]
        if any(cells.null_count or is_list(cells.type) for cells in chunks):
            return None
        if holds_ids(chunks[0].type):
            try:
                keys = self._as_nodes(position, self._read(position), nodes)
            except (TypeError, ValueError):
                return None
        elif (keys := _from_floats(pa.concat_arrays(chunks))) is None:
            return None
        values = pc.unique(keys)
        matches = np.count_nonzero(positions([values], nodes) >= 0)
        is_known = bool(2 * matches > min(len(keys), len(nodes)))
        if not len(nodes):
            is_known = pa.types.is_integer(keys.type) or self._has_words(position)
        return keys if is_known and len(values) >= _MOSTLY * len(keys) else None

    def _has_words(self, position: int) -> bool:
        return is_mostly_words(self.candidates[position][0])

    def _is_plain(self, position: int) -> bool:
        """Integers or words, and no floats that happen to be whole."""
        head, place = next(self.candidate_chunks(position))
        is_integer = holds_ids(head.type) and pa.types.is_integer(node_ids(head, place).type)
        return is_integer or self._has_words(position) or pa.types.is_date(head.type)

    def _judge(self, nodes: pa.Array) -> int | None:
        columns, indexes = self._columns, self.indexes
        fitting = {at: self._fitting(at, nodes) for at in self.candidates}
        fits = {at: keys for at, keys in fitting.items() if keys is not None}
        if named := [at for at in columns.index if at in fits]:
            if len(named) > 1:
                self._report_rival(named[1], named[0], refuse=True)
            return named[0]
        is_many, row_numbers = self._rows >= ROWS_BEYOND_CHANCE, pa.array(np.arange(self._rows))
        index = next((at for at in indexes if at in fits), None)
        first = next((i for i in range(len(columns)) if i not in (*indexes, *self._taken)), -1)
        if first == 0 and index is None and self._is_first_the_key(0 in fits, nodes):
            # With no header, pandas's index looks like any other column.
            is_index = len(nodes) and 0 in fits and fits[0].equals(row_numbers)
            if is_index and is_many and 1 in fits and not fits[1].equals(row_numbers):
                self._report_rival(1, 0, refuse=not columns.has_header and self._is_plain(1))
            return 0
        is_key = first in fits and (self._seems_an_id(first) or (index is None and is_many))
        if is_key and self._is_plain(first):
            return first
        rivals = [at for at in fits if len(nodes) or at == first]
        if rivals := [at for at in rivals if index is None or not fits[at].equals(fits[index])]:
            is_strong = self._seems_an_id(rivals[0]) or rivals[0] in (first, *indexes)
            self._report_rival(rivals[0], index, refuse=is_many and is_strong)
        if index is None:  # Ids that match no node: joining says so.
            stated = (at for at in indexes if at in columns.index or self._has_words(at))
            return next(stated, None)
        if index and len(nodes) and (positions([nodes], row_numbers) >= 0).all():
            self._check_index_covers(index, nodes.filter(positions([nodes], fits[index]) < 0))
        return index

    def _check_index_covers(self, index: int, lacking: pa.Array) -> None:
        """Where the rows' numbers would serve for every node."""
        if len(lacking):
            raise ValueError(
                f"{self._columns.file}: its index lacks the node {lacking[0].as_py()}. If it holds "
                f"the ids even so, pass --id-column {index + 1}-{index + 1}; if not, --by-row"
            )

    def _seems_an_id(self, position: int) -> bool:
        return self._is_named_as_id(position) or self._has_words(position)

    def _is_first_the_key(self, fits: bool, nodes: pa.Array) -> bool:
        if 0 not in self.candidates:
            return False
        if not self._has_words(0):
            return self._is_named_as_id(0) or (fits and self._is_plain(0))
        # Otherwise it is a category.
        values = pc.unique(pa.chunked_array(self.candidates[0]).cast(pa.large_string())).drop_null()
        return len(values) >= _MOSTLY * self._rows or bool((positions([values], nodes) >= 0).any())

    def _report_rival(self, rival: int, index: int | None, refuse: bool) -> None:
        columns = self._columns
        other = "--by-row" if index is None else f"--id-column {index + 1}-{index + 1}"
        name = columns.names[rival]
        selection = name if name and not name.isdecimal() else f"{rival + 1}-{rival + 1}"
        refuse_or_warn(
            f"{columns.file}: {columns.describe(rival)} holds a different node's id in each row. "
            f"If it says whose row that is, pass --id-column {selection}; if not, {other}",
            refuse=refuse,
        )


def _is_varied(cells: pa.Array) -> bool:
    """Whether the first cells could be ids."""
    head = cells[:100]
    if head.null_count or pa.types.is_nested(head.type):
        return False
    values = head.to_pylist()
    if len(set(values)) < _MOSTLY * len(values):
        return False
    is_fraction = any(isinstance(v, float) or (isinstance(v, str) and "." in v) for v in values)
    return not is_fraction or is_mostly_words(head) or _from_floats(head) is not None


def _numbers_rows(cells: pa.Array) -> bool:
    return _is_varied(cells) and all(str(value).isdecimal() for value in cells[:100].to_pylist())


def _from_floats(cells: pa.Array) -> pa.Array | None:
    """Whole numbers that were saved as floats, as `np.savetxt` saves every column."""
    if is_text(cells.type):
        if not pc.all(pc.match_substring_regex(cells, r"^-?\d+\.\d+(e[-+]\d+)?$")).as_py():
            return None
    elif not pa.types.is_floating(cells.type):
        return None
    values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_exact = (values == np.floor(values)) & (np.abs(values) < 2**53)
    return pa.array(values.astype(np.int64)) if is_exact.all() else None
