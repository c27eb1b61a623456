"""A table as an edge list: which columns are the ends, and whether it is a list at all."""

import logging
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io import networkx_edges
from longtail.io.ambiguity import ROWS_BEYOND_CHANCE, numbered_header_warning, refuse_or_warn
from longtail.io.cells import (
    Chunk,
    Locator,
    holds_ids,
    is_list,
    is_text,
    numbers,
    warn_of_mangled_ids,
)
from longtail.io.columns import (
    Columns,
    Selection,
    TrainingColumns,
    format_names,
    names_in,
    normalize_name,
)
from longtail.io.nodes import EdgeList, node_ids, positions
from longtail.io.progress import Report
from longtail.io.tables import TableReader
from longtail.io.times import Times

logger = logging.getLogger(__name__)

SOURCE_NAMES, DESTINATION_NAMES = (
    frozenset(stem + ending for stem in stems.split() for ending in ("", "id", "node", "nodeid"))
    for stems in ("src source from head", "dst dest destination target to tail")
)
END_NAMES = SOURCE_NAMES | DESTINATION_NAMES
_NO_END = re.compile(r"index|level0|rownr|(row|edge)(id|index)|weight|ts|time(stamp)?|date")
_AS_A_MATRIX = (
    "as an adjacency matrix does; save that with scipy.sparse.save_npz, or if it lists edges, "
    "pass --edge-columns 1,2"
)
_ROWS_COMPARED = 20_000
_ZERO = r"^(0(\.0*)?(e\+00)?|[Ff]alse)$"


def read_edge_table(
    reader: TableReader, chosen: Selection | None, weight_column: str | int | None,
    time_column: str | int | None, report: Report,
) -> EdgeList:  # fmt: skip
    columns = reader.columns
    weight = _value_column(reader, weight_column, "--weight-column")
    time = _value_column(reader, time_column, "--time-column")
    values = {weight, time} - {None}
    stated = _stated_ends(columns, chosen)
    ends = stated or _first_two(reader, values)
    if time in ends:
        raise ValueError(f"--time-column is {time_column!r}, an end of the edges; choose another")
    times = Times(reader.options.decimal_comma)
    names = [columns.names[end] for end in ends]
    edges, weights, header = EdgeList([], []), [], None
    if columns.has_header and all(names) and names[0] != names[1]:
        edges.names = names[0], names[1]
    elif isinstance(chosen, TrainingColumns) and len(names_in(chosen)) == 2:
        edges.names = chosen[0], chosen[1]
    for count, chunk in enumerate(reader.chunks()):
        if count == 0:
            header = numbered_header_warning(reader, chunk)
            if not stated:
                _check_first_rows(reader, chunk, ends, values)
        for position, ids in zip(ends, (edges.src, edges.dst), strict=True):
            place = reader.place(chunk, position)
            if count == 0:
                warn_of_mangled_ids(chunk.columns[position], place)
            ids.append(node_ids(chunk.columns[position], place))
        if weight is not None:
            cells, place = _values(reader, chunk, weight, weight_column)
            comma, advice = reader.options.decimal_comma, "choose another --weight-column"
            weights.append(numbers(cells, place, decimal_comma=comma, advice=advice))
        if time is not None:
            times.add(*_values(reader, chunk, time, time_column))
        report("Reading edges", reader.share_read(), 1)
    edges.weights = np.concatenate(weights) if weights else None
    edges.times = None if time is None else times.values()
    if edges.src and not stated and not values:
        _check_not_a_matrix(columns, edges)
    if header:
        _check_first_edge(header, edges, reader.delimiter)
    more = f", weighted by {columns.describe(weight)}" if weight is not None else ""
    more += f", at the times in {columns.describe(time)}" if time is not None else ""
    if len(columns) - len(columns.row_labels) > 2 + len(values):
        more += "; --edge-columns and --weight-column choose others"
    source, destination = map(columns.describe, ends)
    logger.info(f"{columns.file}: edges go from {source} to {destination}{more}")
    return edges


def _is_attribute(reader: TableReader, column: str | int | None) -> bool:
    return reader.first.kind == "networkx" and bool(names_in(column))


def _value_column(reader: TableReader, column: str | int | None, flag: str) -> int | None:
    if _is_attribute(reader, column):
        return networkx_edges.ATTRIBUTES
    return None if column is None else reader.columns.one(column, flag)


def _values(
    reader: TableReader, chunk: Chunk, position: int, column: str | int | None
) -> tuple[pa.Array, Locator]:
    cells = chunk.columns[position]
    if _is_attribute(reader, column):
        cells = networkx_edges.attribute(cells, str(column))
    return cells, reader.place(chunk, position)


def _stated_ends(columns: Columns, chosen: Selection | None) -> list[int] | None:
    """By the user, or by their names."""
    if (chosen := columns.applicable(chosen, "--edge-columns")) is not None:
        ends = [column.position for column in columns.select(chosen, "--edge-columns")]
        if len(ends) != 2:
            raise ValueError(f"--edge-columns takes two columns, but {chosen!r} is {len(ends)}")
        return ends
    source, destination = (
        columns.find_any(n, "--edge-columns") for n in (SOURCE_NAMES, DESTINATION_NAMES)
    )
    return None if source is None or destination is None else [source, destination]


def _first_two(reader: TableReader, values: set[int | None]) -> list[int]:
    """pandas shows an index first, but stores it last."""
    columns = reader.columns
    skipped = {*values, *columns.row_labels, *columns.index}
    free = [i for i, name in enumerate(columns.names) if name and i not in skipped]
    if columns.index:
        others = [i for i in free if holds_ids(reader.schema[i].type)]
        if len(others) > 1:
            index = columns.describe_all(columns.index)
            refuse_or_warn(
                f"{columns.file}: its index, {index}, could hold an end of the edges, or only "
                "label them; name the ends with --edge-columns",
                refuse=len(columns.index) > 1,
            )
        free = others if len(others) > 1 else [*columns.index, *others]
    if len(free) < 2:
        raise ValueError(
            f"{columns.file} needs two columns of ids, but has only {format_names(columns.names)}; "
            "if its cells were not told apart, pass --delimiter"
        )
    if len(free) > 2 and (
        odd := [i for i in free[:2] if _NO_END.fullmatch(normalize_name(columns.names[i]))]
    ):
        raise ValueError(
            f"{columns.file}: {columns.describe(odd[0])} is among the first two, but its name "
            "does not suggest a node; name the ends with --edge-columns"
        )
    return free[:2]


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return is_text(cells.type) and bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def _check_first_rows(
    reader: TableReader, chunk: Chunk, ends: list[int], values: set[int | None]
) -> None:
    columns = reader.columns
    source, destination = (chunk.columns[end][:1000] for end in ends)
    if reader.delimiter and not columns.has_header and _all_match(destination, r"^[-+.\de]+$"):
        has_fractions = not _all_match(destination, r"^-?\d+$")
        if _all_match(source, r"^[^ ,]+[ ,]+[^ ,]+$" if has_fractions else r"^\d+ +\d+$"):
            raise ValueError(
                f"{chunk.where(0)}: {source[0].as_py()!r} could be one id or both ends; for both, "
                "pass --delimiter space, and for one, --edge-columns 1,2"
            )
    corner, *across = (cells[0].as_py() for cells in chunk.columns[:5])
    if corner is None and across[2:] and across == source[1 : len(across) + 1].to_pylist():
        raise ValueError(f"{columns.file} names its rows as its columns, {_AS_A_MATRIX}")
    spare = [i for i in range(ends[1] + 1, len(columns)) if i not in values]
    if ends[0] == 0 and spare and chunk.num_rows >= ROWS_BEYOND_CHANCE:
        _check_not_row_numbers(columns, [chunk.columns[at] for at in (*ends, spare[0])])


def _check_not_row_numbers(columns: Columns, cells: list[pa.Array]) -> None:
    """Row numbers, then two columns that draw on the same nodes."""
    if not all(holds_ids(each.type) and not is_list(each.type) for each in cells):
        return
    rows, *ends = ([str(cell) for cell in each[:_ROWS_COMPARED].to_pylist()] for each in cells)
    second, third = map(set, ends)
    strangers = (cell for cell in ends[1] if cell not in second)
    if len(set(rows)) < len(rows) or any("." in cell for cell in islice(strangers, 100)):
        return
    shared, most = len(second & third), max(len(second), len(third))
    counts_rows = not columns.has_header and all(cell == str(i) for i, cell in enumerate(rows))
    is_sure = counts_rows and shared > max(0.75 * most, ROWS_BEYOND_CHANCE)
    if 4 * shared > most or (counts_rows and shared and 4 * len(third) > len(second)):
        refuse_or_warn(
            f"{columns.file}: {columns.describe(0)} differs in every row, so it could number "
            "the edges, with their ends after it; name the ends with --edge-columns",
            refuse=is_sure and 2 * most <= len(rows),
        )


def _check_not_a_matrix(columns: Columns, edges: EdgeList) -> None:
    rows, width = sum(map(len, edges.src)), len(columns) - len(columns.row_labels)
    if rows > 2 and width in (rows, rows + 1):
        cells = pa.chunked_array([each.cast(pa.string()) for each in edges.dst])
        if 2 * pc.sum(pc.match_substring_regex(cells, _ZERO)).as_py() >= rows:
            refuse_or_warn(
                f"{columns.file} holds a square of mostly zeros, {_AS_A_MATRIX}",
                refuse=rows > 3,
            )
    is_numbered = all(name.isdecimal() for name in columns.names[1:])
    if rows in (2, 3) and width > rows and is_numbered:
        refuse_or_warn(
            f"{columns.file} has {rows} rows of {width:,} cells. If each column is an edge, "
            "save it transposed; if each row is, pass --edge-columns 1,2",
            refuse=width >= ROWS_BEYOND_CHANCE,
        )


def _check_first_edge(message: str, edges: EdgeList, delimiter: str | None) -> None:
    """Many true lists start with the edge 0, 1; few of them lack any other edge near it."""
    ends: Sequence[pa.Array] = [edges.src[0][1:], edges.dst[0][1:], *edges.src[1:], *edges.dst[1:]]
    is_apart = not (positions(ends, pa.array([0, 1, 2, 3])) >= 0).any()
    if is_apart or delimiter != " ":
        refuse_or_warn(message, refuse=is_apart and sum(map(len, edges.src)) >= ROWS_BEYOND_CHANCE)
