"""Edge lists, with the ids that the file gives."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.arrays import NpzArchive, load_matrix_market, load_npy
from longtail.io.cells import numbers
from longtail.io.columns import Selection, TrainingColumns, format_names, names_in, normalize_name
from longtail.io.edge_table import END_NAMES, read_edge_table
from longtail.io.nodes import EdgeList, array_ids
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.progress import Report
from longtail.io.tables import TableReader
from longtail.io.times import Times
from longtail.io.typed_tables import to_arrow
from longtail.runtime.capacity import check_fits_memory

logger = logging.getLogger(__name__)

_MATRIX_VALUES = ("3", "weight", "value")
_BYTES_PER_NODE = 32


def read_edges(
    input: Input, options: TextOptions, report: Report, *, columns: Selection | None = None,
    weight: str | int | None = None, first_id: int | None = None, bipartite: bool = False,
    time: str | int | None = None,
) -> EdgeList:  # fmt: skip
    source, is_chosen = input.source, not isinstance(columns, TrainingColumns | None)
    if input.kind == "mtx":
        refuse_times(source.name, time, "a matrix")
        first = 1 if first_id is None else first_id
        return _from_matrix(source.name, load_matrix_market(source), weight, first, bipartite)
    if input.kind == "npy":
        array = load_npy(source)
        if array.ndim == 2 and 2 in array.shape and not is_chosen and weight is time is None:
            return _announced(source.name, array, "its array", by_row=array.shape[1] == 2)
    if input.kind == "npz":
        archive = NpzArchive(source)
        if archive.is_sparse_matrix:
            refuse_times(source.name, time, "a matrix")
            matrix = archive.sparse_matrix()
            return _from_matrix(source.name, matrix, weight, first_id or 0, bipartite)
        if not is_chosen and (name := archive.find_any(("edges", "edge_index", "edge_list"))):
            return _from_archive(source.name, archive, name, weight, time)
    options = replace(options, header_is_usual=False, usual_names=END_NAMES)
    reader = TableReader(input, options, expected=names_in(columns, weight, time))
    return read_edge_table(reader, columns, weight, time, report)


def refuse_times(file: str, time: str | int | None, what: str) -> None:
    if time is not None:
        raise ValueError(f"{file} is {what}, whose edges have no times; leave out --time-column")


def declared_nodes(file: str, count: int, first: int = 0) -> range:
    check_fits_memory(count * _BYTES_PER_NODE, f"the {count:,} nodes of {file}")
    return range(first, first + count)


def from_pairs(file: str, array: np.ndarray, *, by_row: bool) -> EdgeList:
    if array.ndim != 2 or array.shape[1 if by_row else 0] != 2:
        raise ValueError(f"{file}: the edges have shape {array.shape}; [n, 2] or [2, n] is needed")
    src, dst = (
        array_ids(ids, lambda row: f"{file}, edge {row + 1:,}")
        for ids in (array.T if by_row else array)
    )
    return EdgeList([src], [dst])


def _announced(file: str, array: np.ndarray, what: str, *, by_row: bool) -> EdgeList:
    edges = from_pairs(file, array, by_row=by_row)
    logger.info(f"{file}: each {'row' if by_row else 'column'} of {what} is an edge")
    return edges


def _from_archive(
    file: str, archive: NpzArchive, name: str, weight: str | int | None, time: str | int | None
) -> EdgeList:
    array = archive[name]
    by_row = name.lower() != "edge_index" if array.shape == (2, 2) else array.shape[:1] != (2,)
    edges = _announced(file, array, f"the array {name!r}", by_row=by_row)

    def values(column: str | int, flag: str) -> np.ndarray:
        if str(column) not in archive or archive[str(column)].shape != (len(edges.src[0]),):
            raise ValueError(
                f"{flag}: {file} has no array {column!r} of one value for each edge; "
                f"its arrays are {format_names(list(archive))}"
            )
        return archive[str(column)]

    if weight is not None:
        edges.weights = _weights(file, values(weight, "--weight-column"))
    if time is not None:
        times = Times()
        times.add(to_arrow(values(time, "--time-column")), lambda row: f"{file}, {time}[{row}]")
        edges.times = times.values()
    return edges


def _from_matrix(
    file: str, matrix: Any, weight: str | int | None, first: int, bipartite: bool
) -> EdgeList:
    """Entry (i, j) is an edge from i to j."""
    from scipy import sparse

    matrix = sparse.coo_array(matrix)
    if matrix.ndim != 2 or (matrix.shape[0] != matrix.shape[1] and not bipartite):
        raise ValueError(
            f"{file} has shape {matrix.shape}; a graph's matrix must be square, unless --bipartite"
        )
    if weight is not None and normalize_name(str(weight)) not in _MATRIX_VALUES:
        raise ValueError(f"{file} is a matrix; for its values, pass --weight-column weight")
    nodes, kept = declared_nodes(file, matrix.shape[0], first), matrix.data != 0
    logger.info(f"{file}: entry (i, j) is an edge from i to j, counting from {first}")
    if zeros := len(kept) - np.count_nonzero(kept):
        logger.warning(f"{file}: skipped {zeros:,} stored zero(s), which are no edges")
    src, dst = (pa.array(ends[kept].astype(np.int64) + first) for ends in (matrix.row, matrix.col))
    weights = None if weight is None else _weights(file, matrix.data[kept])
    return EdgeList([src], [dst], weights, nodes)


def _weights(file: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{file}: the weights are {values.dtype}; real numbers are needed")
    return numbers(
        to_arrow(values),
        lambda row: f"{file}, edge {row + 1:,}",
        decimal_comma=False,
        advice="leave out --weight-column",
    )
