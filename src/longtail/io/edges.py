"""Edge lists, with the ids that the file gives."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.arrays import Archive, check_fits_memory, load_matrix_market, load_npy
from longtail.io.cells import numbers, warn_of_mangled_ids
from longtail.io.columns import Columns, Selection, listing, loosely, named_in
from longtail.io.nodes import array_ids, node_ids
from longtail.io.options import TextOptions
from longtail.io.progress import Report
from longtail.io.source import Source
from longtail.io.tables import TableReader, to_arrow

logger = logging.getLogger(__name__)

_SOURCES = ("src", "source", "from", "head")
_DESTINATIONS = ("dst", "dest", "destination", "target", "to", "tail")
_ENDINGS = ("", "id", "node", "nodeid")
_MATRIX_VALUES = ("3", "weight", "value")
_BYTES_PER_NODE = 32


@dataclass
class EdgeList:
    src: list[pa.Array]
    dst: list[pa.Array]
    weights: np.ndarray | None = None
    nodes: range | None = None  # Every node's id, where the file states them.


def read_edges(
    source: Source, options: TextOptions, columns: Selection | None,
    weight_column: str | int | None, first_id: int | None, report: Report,
) -> EdgeList:  # fmt: skip
    if source.kind == "mtx":
        first = 1 if first_id is None else first_id
        return _from_matrix(source.name, load_matrix_market(source), weight_column, first)
    if source.kind == "npy":
        array = load_npy(source)
        if array.ndim == 2 and 2 in array.shape and columns is None and weight_column is None:
            return _from_pairs(source.name, array, by_row=array.shape[1] == 2)
    if source.kind == "npz":
        archive = Archive(source)
        if archive.is_sparse_matrix:
            return _from_matrix(source.name, archive.sparse_matrix(), weight_column, first_id or 0)
        if columns is None and (name := archive.usual(("edges", "edge_index", "edge_list"))):
            return _from_archive(source.name, archive, name, weight_column)
    expected = named_in(columns, weight_column)
    reader = TableReader(source, replace(options, header_is_usual=False), expected=expected)
    return _from_table(reader, columns, weight_column, report)


def declared_nodes(file: str, count: int, first: int = 0) -> range:
    check_fits_memory(count * _BYTES_PER_NODE, f"the {count:,} nodes of {file}")
    return range(first, first + count)


def _from_table(
    reader: TableReader, columns: Selection | None, weight_column: str | int | None, report: Report
) -> EdgeList:
    weight = None if weight_column is None else reader.columns.one(weight_column, "--weight-column")
    ends = _end_columns(reader.columns, columns, weight)
    edges, weights = EdgeList([], []), []
    for chunk in reader.chunks():
        for position, ids in zip(ends, (edges.src, edges.dst), strict=True):
            place = reader.place(chunk, position)
            if not ids:
                warn_of_mangled_ids(chunk.columns[position], place)
            ids.append(node_ids(chunk.columns[position], place))
        if weight is not None:
            comma, advice = reader.options.decimal_comma, "choose another --weight-column"
            place = reader.place(chunk, weight)
            weights.append(
                numbers(chunk.columns[weight], place, decimal_comma=comma, advice=advice)
            )
        report("Reading edges", reader.share_read(), 1)
    edges.weights = np.concatenate(weights) if weights else None
    return edges


def _end_columns(columns: Columns, chosen: Selection | None, weight: int | None) -> list[int]:
    if chosen is not None:
        ends = [column.position for column in columns.select(chosen, "--edge-columns")]
        if len(ends) != 2:
            raise ValueError(f"--edge-columns takes two columns, but {chosen!r} is {len(ends)}")
        return ends
    source, destination = (
        columns.usual({stem + ending for stem in stems for ending in _ENDINGS}, "--edge-columns")
        for stems in (_SOURCES, _DESTINATIONS)
    )
    # The unnamed first column of a pandas export only numbers the rows.
    free = [i for i, name in enumerate(columns.names) if name and i != weight]
    if len(free) < 2:
        raise ValueError(
            f"{columns.file} needs two columns of ids, but has only {listing(columns.names)}; "
            "if its cells were not told apart, pass --delimiter"
        )
    ends = free[:2] if source is None or destination is None else [source, destination]
    if len(free) > 2:
        logger.info(
            f"{columns.file}: edges go from {columns.describe(ends[0])} to "
            f"{columns.describe(ends[1])}; --edge-columns and --weight-column choose others"
        )
    return ends


def _from_pairs(file: str, array: np.ndarray, *, by_row: bool) -> EdgeList:
    if array.ndim != 2 or array.shape[1 if by_row else 0] != 2:
        raise ValueError(f"{file}: the edges have shape {array.shape}; [n, 2] or [2, n] is needed")
    src, dst = (
        array_ids(ids, lambda row: f"{file}, edge {row + 1:,}")
        for ids in (array.T if by_row else array)
    )
    return EdgeList([src], [dst])


def _from_archive(file: str, archive: Archive, name: str, weight: str | int | None) -> EdgeList:
    array = archive[name]
    by_row = name.lower() != "edge_index" if array.shape == (2, 2) else array.shape[:1] != (2,)
    edges = _from_pairs(file, array, by_row=by_row)
    if weight is not None:
        if str(weight) not in archive or archive[str(weight)].shape != (len(edges.src[0]),):
            raise ValueError(
                f"--weight-column: {file} has no array {weight!r} of one value for each edge; "
                f"its arrays are {listing(list(archive))}"
            )
        edges.weights = _weights(file, archive[str(weight)])
    return edges


def _from_matrix(file: str, matrix: Any, weight: str | int | None, first: int) -> EdgeList:
    """Entry (i, j) is an edge from i to j."""
    from scipy import sparse

    matrix = sparse.coo_array(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{file} has shape {matrix.shape}; a graph's matrix must be square")
    if weight is not None and loosely(str(weight)) not in _MATRIX_VALUES:
        raise ValueError(f"{file} is a matrix; for its values, pass --weight-column weight")
    nodes = declared_nodes(file, matrix.shape[0], first)
    src, dst = (pa.array(index.astype(np.int64) + first) for index in (matrix.row, matrix.col))
    return EdgeList([src], [dst], None if weight is None else _weights(file, matrix.data), nodes)


def _weights(file: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{file}: the weights are {values.dtype}; real numbers are needed")
    return numbers(
        to_arrow(values),
        lambda row: f"{file}, edge {row + 1:,}",
        decimal_comma=False,
        advice="leave out --weight-column",
    )
